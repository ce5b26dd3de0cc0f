"""Having a request say what the recorded one did, where they differ only in the date, git's status or their spelling.

The model then goes on with the very conversation that it had, and the log holds one.
"""

from __future__ import annotations

from collections import defaultdict, deque
from typing import TYPE_CHECKING, Any

from activegraph_cli.jsontext import Pairs
from activegraph_cli.jsontext.access import items_at, member
from activegraph_cli.loops.ambient import timeless
from activegraph_cli.loops.lines import lines_to, system_messages_in
from activegraph_cli.steps.redraft import renamed

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping

    from activegraph_cli.llm.api import Api
    from activegraph_cli.loops.chat import Chat
    from activegraph_cli.loops.lines import Line
    from activegraph_cli.loops.recorded import Exchange


class Prompts:
    """Compares the prompts of one attempt with the recorded ones. A check is less lenient than a resume."""

    def __init__(self, masked: Callable[[str], str], is_check: bool) -> None:
        self._mask = masked
        self._leniency = 0 if is_check else 1

    def swaps(self, chat: Chat, exchange: Exchange) -> dict[str, str]:
        """For each text of the request that differs from the exchange's only in that way, the stored one."""
        recorded: dict[str, deque[str]] = defaultdict(deque)
        own = lines_to(exchange.last, exchange.before.size if exchange.before and chat.is_linked else 0)
        for text, is_instruction in _texts(exchange.api, exchange.fields, own):
            recorded[self._timeless(text, is_instruction)].append(text)
        found = {}
        for text, is_instruction in _texts(
            chat.api, chat.fields, (line for _, rest in chat.stretches for line in rest)
        ):
            if alike := recorded[self._timeless(text, is_instruction)]:
                if self._mask(stored := alike.popleft()) != self._mask(text):
                    found[text] = stored
        return found

    def _timeless(self, text: str, is_instruction: bool) -> str:
        return timeless(self._mask(text), self._leniency + is_instruction)


def swap(chat: Chat, swaps: dict[str, str]) -> None:
    if swaps:
        chat.fields |= {
            name: renamed(chat.fields[name], swaps) for name in chat.api.system_fields if name in chat.fields
        }
        chat.turns = [renamed(turn, swaps) for turn in chat.turns]


def respell(chat: Chat, exchange: Exchange) -> None:
    """Have each text of a request bare or in a block, as the exchange has it.

    Agents put the last one into a block, to mark it for the cache. So which is the last depends on what was skipped.
    """
    if not chat.is_linked:
        chat.turns = _spelled_like(chat.turns, [line.turn for line in lines_to(exchange.last)])


def _spelled_like(value: object, recorded: object) -> Any:
    if isinstance(value, Pairs):
        like = member(recorded, "content")
        return Pairs((key, _spelled_like(own, like) if key == "content" else own) for key, own in value)
    if type(value) is str and _only_text(recorded) is not None:
        return [Pairs([("type", "text"), ("text", value)])]
    if type(recorded) is str and (text := _only_text(value)) is not None:
        return text
    if isinstance(value, list) and isinstance(recorded, list):
        return [*map(_spelled_like, value, recorded), *value[len(recorded) :]]
    return value


def _only_text(content: object) -> object:
    is_one_block = isinstance(content, list) and len(content) == 1 and member(content[0], "type") == "text"
    return member(items_at(content)[0], "text") if is_one_block else None


def _texts(api: Api, fields: Mapping[str, object], lines: Iterable[Line]) -> Iterator[tuple[str, bool]]:
    """The texts of the prompts, each with whether it is an instruction."""
    for message in system_messages_in(api, fields):
        for part in message.parts:
            yield part.text, True
    for line in lines:
        if line.is_prompt:
            for part in line.message.parts:
                yield part.text, line.is_instruction
