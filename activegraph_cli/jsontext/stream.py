"""A stream of JSON values in bounded memory: NDJSON, pretty-printed values, or top-level arrays of them."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import MAX_DEPTH, WHITE_SPACE, JsonError, check_depth, check_length, scan, value_at
from activegraph_cli.jsontext.decode import EncodingError, text_chunks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.jsontext.decode import Read

# Joined files bring their BOMs along, `jq --seq` writes record separators, and DOS ends a file with Ctrl-Z.
_BETWEEN_VALUES = WHITE_SPACE + "\ufeff\x1e\x1a"
# No token but a string is longer than this when the scanner trips over its cut-off end.
_LONGEST_CUT_TOKEN = 16
_SHORT_VALUE_CHARS = 1 << 16
PAGE_VALUES = 128


class ValueStream:
    """A reader of JSON values, which yields them in pages of (line, value, text).

    It reads no input while it holds a page. The items of a top-level array count as values. A fault is an error that
    names its line, raised once the values before it have been yielded.
    """

    def __init__(self, read: Read, max_chars: int, max_depth: int = MAX_DEPTH + 1) -> None:
        self.max_chars = max_chars
        # Whether to read on in a long value before trying it again. A follower of live input answers no when idle.
        self.may_read_ahead: Callable[[], bool] = lambda: True
        self._chunks = text_chunks(read)
        self._max_depth = max_depth
        self._text = ""
        self._at = 0
        self._line = 1
        self._undecodable = ""

    def __iter__(self) -> Iterator[list[tuple[int, object, str]]]:
        while mark := self._next_mark():
            if mark == "[":
                yield from ([item] for item in self._items())
            else:
                yield self._with_next_lines([self._value()])

    def _with_next_lines(self, page: list[tuple[int, object, str]]) -> list[tuple[int, object, str]]:
        """Add to a page the lines already read that are one object each. Anything else is left to `_value`."""
        text, at, line = self._text, self._at, self._line
        longest = min(self.max_chars, 2 * self._max_depth)  # too short to be too deep
        try:
            while len(page) < PAGE_VALUES and text.startswith(("\n{", "\r\n{"), at):
                start = at + 1 if text[at] == "\n" else at + 2
                value, end = scan(text, start)
                found = text[start:end]
                if "\n" in found or (end - at > longest and not self._is_within_limits(value, found)):
                    break
                at, line = end, line + 1
                page.append((line, value, found))
        except (ValueError, StopIteration, RecursionError, SystemError):
            pass
        self._at, self._line = at, line
        return page

    def _is_within_limits(self, value: object, text: str) -> bool:
        check_depth(value, text, self._max_depth)
        return len(text) <= self.max_chars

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
            if blanks > self.max_chars:
                raise self._fault(f"more than {self.max_chars} blanks")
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
                if not (self._may_be_cut(fault) and self._read_on()):
                    raise self._syntax_fault(fault) from None
        if len(text) > self.max_chars:
            self._check_length(text)
        line = self._line
        self._line += text.count("\n")
        self._at = end
        return line, value, text

    def _may_be_cut(self, fault: JsonError) -> bool:
        # No token spans lines, so a fault with a line end behind it is real.
        if fault.position is None or self._text.find("\n", fault.position) >= 0:
            return False
        return fault.reason == "unterminated string" or len(self._text) - fault.position < _LONGEST_CUT_TOKEN

    def _read_on(self) -> bool:
        """Read more of a value that is cut off.

        A long one is doubled, or scanning it again would take quadratic time.
        """
        self._check_length(self._text[self._at :])
        scanned = len(self._text) - self._at
        if not self._read_more():
            return False
        while _SHORT_VALUE_CHARS < len(self._text) < 2 * scanned and not self._undecodable:
            if not (self.may_read_ahead() and self._read_more()):
                break
        return True

    def _read_more(self) -> bool:
        if self._undecodable:
            self._line += self._text.count("\n", self._at)
            raise self._fault(self._undecodable)
        try:
            chunk = next(self._chunks, None)
        except EncodingError as fault:  # reported once the values before it have been yielded
            self._undecodable, chunk = str(fault), ""
        if chunk is None:
            return False
        self._text, self._at = self._text[self._at :] + chunk, 0
        return True

    def _syntax_fault(self, fault: JsonError) -> InvalidError:
        # A value cut short is only noticed on a later line, and a typo in a long one lies there: name both.
        below = self._text.count("\n", self._at, fault.position or self._at)
        return self._fault(f"invalid JSON: {fault.reason}" + (f" on line {self._line + below}" if below else ""))

    def _check_length(self, text: str) -> None:
        try:
            check_length(text, self.max_chars)
        except InvalidError as error:
            raise error.on_line(self._line) from None

    def _fault(self, reason: str) -> InvalidError:
        return InvalidError(f"line {self._line}: {reason}")
