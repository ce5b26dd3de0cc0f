"""The JSON of a request, read only as far as it is new.

Each request of a conversation repeats the turns before it. If it begins with the very text of an earlier request, up to
that one's last turn, those turns are stored already. They are then not parsed, searched for secrets or packed again.
"""

from __future__ import annotations

import re
from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.jsontext import WHITE_SPACE, JsonError, Pairs, Raw, check_depth, parse, value_at
from activegraph_cli.log.packing import MAX_DEPTH

if TYPE_CHECKING:
    from collections.abc import Collection

_SPACE = f"[{WHITE_SPACE}]*"
_FIRST_KEY, _NEXT_KEY = (re.compile(f'{_SPACE}{before}{_SPACE}(?=")') for before in (r"\{", ","))
_COLON, _END = re.compile(f"{_SPACE}:{_SPACE}"), re.compile(rf"{_SPACE}\}}{_SPACE}")
_AFTER_A_TURN = re.compile(rf"{_SPACE}(?:,(?={_SPACE}\{{)|(?=\]))")
# As many conversations as may go on side by side, and the longest of which a copy is kept.
_MAX_BEGINNINGS, _MAX_BEGINNING_CHARS = 32, 4 << 20
_BOUNDARY = re.compile(r'multipart/.*boundary="?([^";]+)')


class Beginning(NamedTuple):
    """An earlier request's `text` up to the end of its last turn. The list of turns opens at `start`.

    `name` is that of the value which holds the turns, and `call_numbers` are the numbers that their tool calls were
    given. Both hold only for a request with the same `context`: its path and its secrets.
    """

    context: object
    text: str
    start: int
    name: str
    call_numbers: dict[str, str]


class Beginnings:
    """The beginnings of the latest conversations."""

    def __init__(self) -> None:
        self._latest: deque[Beginning] = deque(maxlen=_MAX_BEGINNINGS)

    def of(self, text: str, context: object) -> Beginning | None:
        """The newest with which a request begins, if any."""
        for beginning in self._latest:
            if text.startswith(beginning.text) and beginning.context == context:
                return beginning
        return None

    def add(self, beginning: Beginning, replaced: Beginning | None) -> None:
        if replaced and replaced in self._latest:
            self._latest.remove(replaced)
        if len(beginning.text) <= _MAX_BEGINNING_CHARS:
            self._latest.appendleft(beginning)


class JsonBody:
    """The text of a request or a response, with its `value` if that is a JSON object or array that can be packed.

    `field` is the first of `turn_fields` that holds a list. If the body has a `beginning`, the list holds only the
    turns that come after it.
    """

    def __init__(self, text: str, turn_fields: Collection[str], beginning: Beginning | None = None) -> None:
        self.beginning = beginning
        self.field = ""
        self._text = text
        self._start = self._end = 0
        if not (beginning and self._read_after(beginning, turn_fields)):
            self.beginning = None
            self.value = self._read(text, turn_fields)

    @property
    def whole(self) -> object:
        """The value with all of its turns, which are left as text."""
        if not (self.field and isinstance(self.value, Pairs)):
            return self.value
        turns = Raw(self._text[self._start : self._end])
        return Pairs((key, turns if key == self.field else member) for key, member in self.value)

    def as_beginning(self, context: object, name: str, call_numbers: dict[str, str]) -> Beginning:
        """Itself as the beginning of the next request, now that its turns are stored under this name."""
        return Beginning(context, self._text[: self._end - 1].rstrip(WHITE_SPACE), self._start, name, call_numbers)

    def _read_after(self, beginning: Beginning, turn_fields: Collection[str]) -> bool:
        """Read the text without the beginning's turns. Returns False if it has to be read whole."""
        text, after = self._text, _AFTER_A_TURN.match(self._text, len(beginning.text))
        if not after:
            return False
        rest = text[: beginning.start + 1] + text[after.end() :]
        self.value = self._read(rest, turn_fields)
        self._end += len(text) - len(rest)
        return bool(self.field) and self._start == beginning.start

    def _read(self, text: str, turn_fields: Collection[str]) -> object:
        self.field = ""
        try:
            value, places = _members_in(text) or (parse(text), {})
            check_depth(value, text, MAX_DEPTH - 2)
        except JsonError:
            return None
        if places and len(places) == len(value):  # no key is there twice
            self.field = next((key for key, member in value if key in turn_fields and isinstance(member, list)), "")
            self._start, self._end = places.get(self.field, (0, 0)) if self.field else (0, 0)
        return value if isinstance(value, (Pairs, list)) else None


def with_fixed_boundary(content: bytes, content_type: str) -> bytes:
    """Content without the random word that its client has put between its parts, if it has any."""
    found = _BOUNDARY.match(content_type)
    return content.replace(found[1].encode("latin-1"), b"boundary") if found else content


def decoded(content: bytes) -> str:
    """Content as text, or nothing if it is not UTF-8."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return ""


def _members_in(text: str) -> tuple[Pairs, dict[str, tuple[int, int]]] | None:
    """An object that has members, parsed, with where each one's value starts and ends. None for any other text."""
    members: list[tuple[str, object]] = []
    places, end = {}, 0
    while before := (_NEXT_KEY if members else _FIRST_KEY).match(text, end):
        key, end = value_at(text, before.end())
        if not (colon := _COLON.match(text, end)):
            return None
        value, end = value_at(text, colon.end())
        members.append((key, value))
        places[key] = (colon.end(), end)
    return (Pairs(members), places) if members and _END.fullmatch(text, end) else None
