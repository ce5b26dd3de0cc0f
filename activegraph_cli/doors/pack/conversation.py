"""A conversation in which a model uses tools until it has an answer."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from activegraph_cli.doors.pack.tool_protocols import Offer
from activegraph_cli.errors import Error, InvalidError, UnauthorizedError, quoted
from activegraph_cli.packformat.table import did_you_mean

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from activegraph_cli.doors.pack.tool_protocols import Protocol, Use
    from activegraph_cli.packformat.model import Pack

# A failure, a bad input and a refusal. The model can do nothing about any other error, so those end the firing.
_TOLD_TO_THE_MODEL = (Error, InvalidError, UnauthorizedError)


class Conversation:
    """What `Context.conversation` returns. `use` is given a tool's name and input, and returns its output."""

    def __init__(self, protocol: Protocol, use: Callable[[str, Any], str], max_turns: int) -> None:
        self._protocol = protocol
        self._use = use
        self._max_turns = self._turns_left = max_turns

    def ask(self, text: str) -> Any:
        """Say something, and return the model's next answer. It is parsed if there is a schema."""
        self._protocol.say(text)
        fault = ""
        while self._turns_left > 0:
            self._turns_left -= 1
            turn = self._protocol.next_turn()
            if fault := turn.fault:
                self._protocol.say(f"error: {fault}")
            elif turn.uses:
                self._protocol.add_results([self._result(use) for use in turn.uses])
            else:
                return turn.answer
        raise Error(f"the model had not answered after {self._max_turns} turns (max_turns): {fault}".removesuffix(": "))

    def _result(self, use: Use) -> tuple[str, bool]:
        if use.fault:
            return f"error: {use.fault}", True
        try:
            return self._use(use.tool, use.input).strip(), False
        except Error as error:
            if type(error) not in _TOLD_TO_THE_MODEL:
                raise
            return f"error: {error}", True


def offers_of(names: Sequence[str], packs: list[Pack], call: Callable[[str], str]) -> list[Offer]:
    """The tools of these names, and all those of each server that is named. `call` asks a server for its tools."""
    known = {name: [Offer(name, tool.description, tool.input)] for pack in packs for name, tool in pack.tools.items()}
    for server in (server for pack in packs for server in pack.servers):
        if not known.keys() >= set(names):
            listed = json.loads(call(server))
            known[server] = [Offer(tool["name"], tool["description"], json.dumps(tool["input"])) for tool in listed]
            known = {offer.name: [offer] for offer in known[server]} | known
    if unknown := next((name for name in names if name not in known), None):
        raise InvalidError(f"no pack of the run has the tool {quoted(unknown)}", hint=did_you_mean(unknown, known))
    return list({offer.name: offer for name in names for offer in known[name]}.values())
