"""Having a request's prompts say what the recorded ones did, where the two differ only in the date or in git's status.

The model then goes on with the very conversation that it had, and the log holds one.
"""

from __future__ import annotations

from collections import defaultdict, deque
from typing import TYPE_CHECKING, Any

from activegraph_cli.jsontext import Pairs
from activegraph_cli.loops.ambient import timeless
from activegraph_cli.loops.lines import extended, lines_to

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from activegraph_cli.llm.api import Api
    from activegraph_cli.loops.chat import Chat
    from activegraph_cli.loops.lines import Line
    from activegraph_cli.loops.recorded import Exchange
    from activegraph_cli.steps.identity import Identity


class Prompts:
    """Compares the prompts of one attempt with the recorded ones. A check is less lenient than a resume."""

    def __init__(self, identity: Identity, is_check: bool) -> None:
        self._identity = identity
        self._leniency = 0 if is_check else 1
        self._masked: dict[str, str] = {}

    def swaps(self, chat: Chat, exchange: Exchange) -> dict[str, str]:
        """For each text of the request that differs from the exchange's only in that way, the stored one."""
        recorded: dict[str, deque[str]] = defaultdict(deque)
        own = lines_to(exchange.last, exchange.before.size if exchange.before and chat.is_linked else 0)
        for text, is_instruction in _texts(exchange.api, exchange.fields, own):
            recorded[self._timeless(text, is_instruction)].append(text)
        found = {}
        for text, is_instruction in _texts(chat.api, chat.fields, lines_to(extended(None, chat.turns, chat.api))):
            if alike := recorded[self._timeless(text, is_instruction)]:
                if self._mask(stored := alike.popleft()) != self._mask(text):
                    found[text] = stored
        return found

    def _timeless(self, text: str, is_instruction: bool) -> str:
        return timeless(self._mask(text), self._leniency + is_instruction)

    def _mask(self, text: str) -> str:
        if text not in self._masked:
            self._masked[text] = str(self._identity.masked(text))
        return self._masked[text]


def swap(chat: Chat, swaps: Mapping[str, str]) -> None:
    if swaps:
        chat.fields |= {
            name: _swapped(chat.fields[name], swaps) for name in chat.api.system_fields if name in chat.fields
        }
        chat.turns = _swapped(chat.turns, swaps)


def _swapped(value: object, swaps: Mapping[str, str]) -> Any:
    if isinstance(value, Pairs):
        return Pairs((key, _swapped(member, swaps)) for key, member in value)
    if isinstance(value, list):
        return [_swapped(item, swaps) for item in value]
    return swaps.get(value, value) if type(value) is str else value


def _texts(api: Api, fields: Mapping[str, object], lines: Iterable[Line]) -> Iterator[tuple[str, bool]]:
    """The texts of the prompts, each with whether it is an instruction."""
    for name in api.system_fields:
        for part in api.turn_in(Pairs([("role", "system"), ("content", fields.get(name))])).parts:
            yield part.text, True
    for line in lines:
        if line.is_prompt:
            for part in line.message.parts:
                yield part.text, line.is_instruction
