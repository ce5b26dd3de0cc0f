"""A stream of JSON values in bounded memory: NDJSON, pretty-printed values, or top-level arrays of them."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import MAX_DEPTH, WHITE_SPACE, JsonError, check_depth, value_at
from activegraph_cli.jsontext.decode import EncodingError, text_chunks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.jsontext.decode import Read

# Joined files bring their BOMs along, `jq --seq` writes record separators, and DOS ends a file with Ctrl-Z.
_BETWEEN_VALUES = WHITE_SPACE + "\ufeff\x1e\x1a"
# No token but a string is longer than this when the scanner trips over its cut-off end.
_LONGEST_CUT_TOKEN = 16


class ValueStream:
    """Yields (line, value, text). Array items count as values; a fault is an error that names its line."""

    def __init__(self, read: Read, max_chars: int, max_depth: int = MAX_DEPTH + 1) -> None:
        self._chunks = text_chunks(read)
        self._max_chars = max_chars
        self._max_depth = max_depth
        self._text = ""
        self._at = 0
        self._line = 1

    def __iter__(self) -> Iterator[tuple[int, object, str]]:
        while mark := self._next_mark():
            if mark == "[":
                yield from self._items()
            else:
                yield self._value()

    def _items(self) -> Iterator[tuple[int, object, str]]:
        opened_on = self._line
        self._at += 1
        mark = self._next_mark()
        while mark and mark != "]":
            yield self._value()
            mark = self._next_mark()
            if mark == ",":
                self._at += 1
                mark = self._next_mark()
                if mark == "]":
                    raise self._fault("invalid JSON: a comma before the closing bracket")
            elif mark and mark != "]":
                raise self._fault("invalid JSON: expecting ',' or ']'")
        if not mark:
            raise self._fault(f"invalid JSON: the input ends inside the array that line {opened_on} opens")
        self._at += 1

    def _next_mark(self) -> str:
        """Move to the next character that means something, or return "" at the end."""
        blanks = 0
        while True:
            text, at = self._text, self._at
            while at < len(text):
                if (mark := text[at]) not in _BETWEEN_VALUES:
                    self._at = at
                    return mark
                at += 1
                blanks += 1
                if mark == "\n":
                    self._line += 1
                    blanks = 0
            self._at = at
            if blanks > self._max_chars:
                raise self._too_long()
            if not self._read_more():
                return ""

    def _value(self) -> tuple[int, object, str]:
        while True:
            try:
                value, end = value_at(self._text, self._at)
                text = self._text[self._at : end]
                check_depth(value, text, self._max_depth)
                break
            except JsonError as fault:
                if not (self._may_be_cut(fault) and self._read_more()):
                    raise self._syntax_fault(fault) from None
        if len(text) > self._max_chars:
            raise self._too_long()
        line = self._line
        self._line += text.count("\n")
        self._at = end
        return line, value, text

    def _may_be_cut(self, fault: JsonError) -> bool:
        # No token spans lines, so a fault with a line end behind it is real.
        if fault.position is None or self._text.find("\n", fault.position) >= 0:
            return False
        return fault.reason == "unterminated string" or len(self._text) - fault.position < _LONGEST_CUT_TOKEN

    def _read_more(self) -> bool:
        if len(self._text) - self._at > self._max_chars:
            raise self._too_long()
        try:
            chunk = next(self._chunks, None)
        except EncodingError as fault:
            self._line += self._text.count("\n", self._at)
            raise self._fault(str(fault)) from None
        if chunk is None:
            return False
        self._text, self._at = self._text[self._at :] + chunk, 0
        return True

    def _syntax_fault(self, fault: JsonError) -> InvalidError:
        # A value cut short is only noticed on a later line, and a typo in a long one lies there: name both.
        below = self._text.count("\n", self._at, fault.position or self._at)
        return self._fault(f"invalid JSON: {fault.reason}" + (f" on line {self._line + below}" if below else ""))

    def _too_long(self) -> InvalidError:
        return self._fault(f"longer than {self._max_chars} characters", hint="AG_MAX_PAYLOAD sets the limit")

    def _fault(self, reason: str, hint: str | None = None) -> InvalidError:
        return InvalidError(f"line {self._line}: {reason}", hint=hint)
