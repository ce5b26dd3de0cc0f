"""An unfinished command line, as the words that a shell would make of it. Nothing in it is ever run."""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# A quote or a substitution may still be open at the end of the line.
_PART = re.compile(
    r"""(?P<space>(?:\s|\\\n)+)
    | (?P<redirection>(?:(?<!\S)\d|&)?[<>]+(?!\()(?:&[\d-]?|\|)?)
    | '(?P<literal>[^']*)'?
    | "(?P<quoted>(?:\\.|[^"\\])*)\\?"?
    | \\(?P<escaped>.?)
    | (?P<substitution>[$<>]?\((?:[^()]|\([^()]*\))*\)?|`[^`]*`?)
    | (?P<plain>(?:[^\s'"\\<>(`$]|\$(?!\())+|.)""",
    re.VERBOSE | re.DOTALL,
)
_VARIABLE = re.compile(r"\\([$`\"\\])|\$(\w+)|\$\{(\w+)\}")


def split_line(line: str, environment: Mapping[str, str]) -> list[str] | None:
    """The last word is the one being typed, and may be empty. None if it names a redirection's file."""
    words: list[str] = []
    word: str | None = None
    redirected = False
    for part in _PART.finditer(line):
        kind = part.lastgroup or ""
        if kind not in ("space", "redirection"):
            word = (word or "") + _meaning(kind, part[kind], word is None, environment)
            continue
        if word is not None:
            words += [] if redirected else [word]
            word, redirected = None, False
        if kind == "redirection":
            redirected = not re.search(r"&[\d-]$", part[kind])
    return None if redirected else [*words, word or ""]


def _meaning(kind: str, text: str, starts_word: bool, environment: Mapping[str, str]) -> str:
    if kind not in ("plain", "quoted"):
        return text
    if kind == "plain" and starts_word:
        text = os.path.expanduser(text)
    # A variable that is not exported is unknown here, and stays as typed.
    return _VARIABLE.sub(lambda found: found[1] or environment.get(found[2] or found[3], found[0]), text)
