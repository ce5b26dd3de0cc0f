"""Users' text in the page, within a size limit.

JSON is embedded as a string, so that a browser never rounds a number.
"""

from __future__ import annotations

from hashlib import sha256

from activegraph_cli.errors import shortened
from activegraph_cli.jsontext import byte_length, dumps
from activegraph_cli.pictures import labels

_BUDGET_BYTES = 16 << 20
MAX_TEXT_CHARS = 1 << 16
_MAX_NAME_CHARS = 80


def embedded(value: object) -> str:
    """JSON that cannot end the script element that holds it, nor open a comment there."""
    return labels.visible(dumps(value)).replace("<", "\\u003c")


def name(text: str) -> str:
    """An id or a kind, of bounded length. Two long ones with the same start stay distinct."""
    if len(text) <= _MAX_NAME_CHARS:
        return text
    return shortened(text, _MAX_NAME_CHARS, "…" + sha256(text.encode(errors="replace")).hexdigest()[:12])


class Texts:
    """A numbered list of texts.

    Whenever they outgrow the limit, the longest are cut further, so short ones stay whole.
    """

    def __init__(self) -> None:
        self.max_chars = MAX_TEXT_CHARS
        self._kept: list[str] = []
        self._full_chars: list[int] = []
        self._bytes = 0

    def add(self, text: str) -> int:
        self._kept.append(text[: self.max_chars])
        self._full_chars.append(len(text))
        self._bytes += _size(self._kept[-1])
        while self._bytes > _BUDGET_BYTES:
            self._tighten()
        return len(self._kept) - 1

    def whole(self, number: int) -> str | None:
        """A text by its number, or None if it has been cut."""
        return self._kept[number] if self._full_chars[number] <= self.max_chars else None

    def count_cut(self) -> int:
        return sum(chars > self.max_chars for chars in self._full_chars)

    def listed(self) -> list[object]:
        """The texts for the page. One that was cut is a pair: its start, and how many characters are missing."""
        pairs = zip(self._kept, self._full_chars, strict=True)
        return [text if chars == len(text) else (text, chars - len(text)) for text, chars in pairs]

    def _tighten(self) -> None:
        self.max_chars //= 2
        for number, text in enumerate(self._kept):
            if len(text) > self.max_chars:
                self._kept[number] = text[: self.max_chars]
                self._bytes -= _size(text) - _size(self._kept[number])


def _size(text: str) -> int:
    return byte_length(embedded(text))
