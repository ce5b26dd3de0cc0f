"""A conversation as a chain of lines, so that two requests which begin alike are known to by one hash."""

from __future__ import annotations

from itertools import groupby, takewhile
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Pairs
from activegraph_cli.llm.message import TOOL_CALL, TOOL_RESULT
from activegraph_cli.loops.ambient import ANY_DATE, timeless

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping

    from activegraph_cli.llm.api import Api
    from activegraph_cli.llm.message import Message, Part

_INSTRUCTING = ("system", "developer")
_REMINDER = "<system-reminder>"


class Line:
    """One `turn` of a request, which is read as `message`. It is the `count`th, and follows `before`.

    `digest` covers it and all before it, less instructions, which a handoff changes, and ids, which are not stored.
    `opened_by` is the last line before the conversation's first answer, if it has had one.
    """

    __slots__ = ("before", "count", "digest", "message", "opened_by", "turn")

    def __init__(self, before: Line | None, turn: object, message: Message, said: str) -> None:
        self.before = before
        self.turn = turn
        self.message = message
        self.count: int = before.count + 1 if before else 1
        self.opened_by: Line | None = before and (before.opened_by or (before if self.is_answer else None))
        self.digest: bytes = sha3((before.digest if before else b"") + said.encode(errors="replace"))

    @property
    def is_answer(self) -> bool:
        return self.message.role == "assistant"

    @property
    def is_instruction(self) -> bool:
        return self.message.role in _INSTRUCTING

    @property
    def is_prompt(self) -> bool:
        return not (self.is_answer or self.message.of_type(TOOL_RESULT))

    @property
    def goes_with_results(self) -> bool:
        """Whether it holds results, or is a reminder that an agent adds to them by itself."""
        return not self.is_answer and (
            not self.is_prompt or self.is_instruction or str(self.message).startswith(_REMINDER)
        )


class Stretch(NamedTuple):
    """The lines of one answer, and those that follow it up to the next."""

    answer: list[Line]
    rest: list[Line]

    @property
    def lines(self) -> list[Line]:
        return [*self.answer, *self.rest]

    @property
    def calls(self) -> list[Part]:
        return parts_of(self.answer, TOOL_CALL)

    @property
    def results(self) -> list[Part]:
        return parts_of(self.rest, TOOL_RESULT)


def extended(
    line: Line | None, turns: Iterable[object], api: Api, masked: Callable[[str], object] = str
) -> Line | None:
    """The last line of a conversation that has these turns after `line`."""
    for turn in turns:
        message = api.turn_in(turn)
        said = "" if message.role in _INSTRUCTING else str(masked(str(message)))
        line = Line(line, turn, message, timeless(said, ANY_DATE) if message.role == "user" else said)
    return line


def backwards(line: Line | None) -> Iterator[Line]:
    while line:
        yield line
        line = line.before


def lines_to(last: Line | None, after: int = 0) -> list[Line]:
    """A conversation's lines in their order, but for the first `after`."""
    return list(takewhile(lambda line: line.count > after, backwards(last)))[::-1]


def stretches(lines: list[Line]) -> list[Stretch]:
    """The lines, cut before each answer. The first stretch has no answer, and may be empty."""
    found = [Stretch([], [])]
    for is_answer, alike in groupby(lines, key=lambda line: line.is_answer):
        if is_answer:
            found.append(Stretch(list(alike), []))
        else:
            found[-1].rest.extend(alike)
    return found


def last_stretch(last: Line | None) -> Stretch:
    rest = list(takewhile(lambda line: not line.is_answer, backwards(last)))[::-1]
    answer = takewhile(lambda line: line.is_answer, backwards(rest[0].before if rest else last))
    return Stretch(list(answer)[::-1], rest)


def parts_of(lines: Iterable[Line], type: str) -> list[Part]:
    return [part for line in lines for part in line.message.of_type(type)]


def turns_in(api: Api, fields: Mapping[str, object]) -> list[object]:
    """The turns of a request's body. A bare text is one."""
    turns = fields.get(api.turn_fields[0])
    return turns if isinstance(turns, list) else [Pairs([("role", "user"), ("content", turns)])] if turns else []


def system_messages_in(api: Api, fields: Mapping[str, object]) -> list[Message]:
    """The system prompts that a request has in fields of their own."""
    return [api.turn_in(Pairs([("role", "system"), ("content", fields.get(name))])) for name in api.system_fields]


def instructions_in(api: Api, fields: Mapping[str, object], last: Line | None) -> str:
    """A request's system prompt, be it in its fields or in its lines before the first answer."""
    opening = lines_to(last and (last.opened_by or last))
    messages = [*system_messages_in(api, fields), *(line.message for line in opening if line.is_instruction)]
    return "\n".join(timeless(str(message), ANY_DATE) for message in messages)
