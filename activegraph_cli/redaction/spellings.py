"""A secret as JSON and URLs spell it. A marker says which spelling it stands for, so that this can be put back."""

from __future__ import annotations

import json
import re
from functools import lru_cache, partial
from itertools import product
from typing import TYPE_CHECKING
from urllib.parse import quote, quote_plus

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f", '"': '"', "/": "/", "\\": ""}
# JSON within a string within JSON, and so on: each level doubles the backslashes.
_BACKSLASHES = r"\\{1,8}"
_WAYS: dict[str, Callable[[str], str]] = {
    "json": lambda text: json.dumps(text)[1:-1],
    "utf8": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "url": partial(quote, safe="", errors="surrogateescape"),
    "path": partial(quote, errors="surrogateescape"),
    "form": partial(quote_plus, errors="surrogateescape"),
}
MAX_LEVELS = 3


def spelled_in(text: str, secret: str) -> Iterator[tuple[int, int, str]]:
    """Where a text has a secret with escapes, and the ways of that spelling, each after a colon."""
    for found in _pattern_of(secret).finditer(text):
        if found[0] != secret:
            yield found.start(), found.end(), _ways_of(secret, found[0])


def spelled(secret: str, ways: list[str]) -> str:
    for way in ways:
        secret = _WAYS.get(way, str)(secret)
    return secret


@lru_cache(256)
def _ways_of(secret: str, spelling: str) -> str:
    for levels in range(1, MAX_LEVELS + 1):
        for ways in product(_WAYS, repeat=levels):
            if spelled(secret, list(ways)).lower() == spelling.lower():
                return ":" + ":".join(ways)
    # Its writer escapes other characters than ours do, but a reader makes the same of both.
    return ":json" if spelling.count("\\") > secret.count("\\") else ":url"


@lru_cache(256)
def _pattern_of(secret: str) -> re.Pattern[str]:
    return re.compile("".join(map(_pattern_of_character, secret)))


def _pattern_of_character(mark: str) -> str:
    digits = mark.encode("utf-16-be", "surrogatepass").hex()
    coded = "".join(f"{_BACKSLASHES}u(?i:{digits[n : n + 4]})" for n in range(0, len(digits), 4))
    short = [_BACKSLASHES + _SHORT_ESCAPES[mark]] if mark in _SHORT_ESCAPES else []
    # As in a URL or a form, and in a URL within a URL.
    percent = "".join(f"%(?:25)?(?i:{byte:02x})" for byte in mark.encode(errors="surrogatepass"))
    percent += r"|\+" * (mark == " ")
    return f"(?:{'|'.join([coded, *short, percent, re.escape(mark)])})"
