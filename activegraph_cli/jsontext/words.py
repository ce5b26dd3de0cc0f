"""The words that differ between two texts, with a little context, marked as `git diff --word-diff` does."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from typing import TYPE_CHECKING

from activegraph_cli.errors import shortened
from activegraph_cli.jsontext import dumps, quote
from activegraph_cli.jsontext.compare import MISSING
from activegraph_cli.jsontext.masks import readable

if TYPE_CHECKING:
    from collections.abc import Sequence

# Scripts that are written without spaces are compared character by character.
_WORD = re.compile(r"[^\W\u0e00-\u0eff\u2e80-\ud7ff]{1,40}(?:[-.'’]\w{1,20}){0,6}|\s+|.", re.DOTALL)  # noqa: RUF001
_CONTEXT_WORDS = 8
_MAX_CHANGES = 4
_MAX_CHANGE_CHARS = 120
# Comparing takes time by the square of this.
_MAX_COMPARED_WORDS = 3000


def changed_words(old: object, new: object) -> str:
    """One line, such as `... within [-thirty-]{+sixty+} days.` Values that are not strings are compared as JSON."""
    both_are_text = type(old) is str and type(new) is str
    one, other = (_WORD.findall(_text(value, both_are_text)) for value in (old, new))
    skipped = max(common_start(one, other) - _CONTEXT_WORDS, 0)
    ending = min(common_start(one[::-1], other[::-1]), min(len(one), len(other)) - skipped - _CONTEXT_WORDS)
    dropped = max(ending - _CONTEXT_WORDS, 0)
    one, other = (words[skipped : len(words) - dropped] for words in (one, other))
    is_cut = bool(dropped) or max(len(one), len(other)) > _MAX_COMPARED_WORDS
    one, other = one[:_MAX_COMPARED_WORDS], other[:_MAX_COMPARED_WORDS]
    changes, line, reached = _changes(one, other), "... " * bool(skipped), 0
    for n, (start, end, new_start, new_end) in enumerate(changes[:_MAX_CHANGES]):
        line += _context(one[reached:start], before=n > 0, after=True)
        line += _marked("[-", one[start:end], "-]") + _marked("{+", other[new_start:new_end], "+}")
        reached = end
    if len(changes) > _MAX_CHANGES:
        return f"{line} ... and {len(changes) - _MAX_CHANGES} more changes"
    tail = _context(one[reached:], before=True, after=False)
    return line + tail + " ..." * (is_cut and not tail.endswith("..."))


def replaced_whole(old: str, new: str) -> str:
    """The same marks for two texts that have nothing to do with each other, whatever words they share."""
    one, other = (_WORD.findall(readable(text.strip())[: 2 * _MAX_CHANGE_CHARS]) for text in (old, new))
    return _marked("[-", one, "-]") + _marked("{+", other, "+}")


def common_start(one: Sequence[object], other: Sequence[object]) -> int:
    """How many items two lists begin with alike."""
    return next(
        (n for n, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), min(len(one), len(other))
    )


def _text(value: object, as_it_is: bool) -> str:
    return (
        readable(str(value))
        if as_it_is
        else ""
        if value is MISSING
        else readable(dumps(value).replace("\\u0000", "\0"))
    )


def _changes(one: list[str], other: list[str]) -> list[tuple[int, int, int, int]]:
    """The ranges that differ. Two with only a space between them are one."""
    changes: list[tuple[int, int, int, int]] = []
    for kind, start, end, new_start, new_end in SequenceMatcher(str.isspace, one, other, autojunk=False).get_opcodes():
        if kind == "equal":
            continue
        if changes and "".join(one[changes[-1][1] : start]).isspace():
            start, _, new_start, _ = changes.pop()  # noqa: PLW2901
        changes.append((start, end, new_start, new_end))
    return changes


def _context(words: list[str], before: bool, after: bool) -> str:
    """Unchanged words, cut to those near the change that comes before them or after them."""
    if len(words) <= _CONTEXT_WORDS * (before + after):
        return _one_line(words)
    start, end = _one_line(words[:_CONTEXT_WORDS] * before), _one_line(words[-_CONTEXT_WORDS:] * after)
    return f"{start.rstrip()} ... {end.lstrip()}".removeprefix(" " * (not before)).removesuffix(" " * (not after))


def _marked(opening: str, words: list[str], closing: str) -> str:
    return opening + shortened(_one_line(words), _MAX_CHANGE_CHARS) + closing if words else ""


def _one_line(words: list[str]) -> str:
    return "".join(word if word.isprintable() else quote(word)[1:-1] for word in words)


def likeness(one: str, other: str) -> float:
    """The share of their words that two texts have in common, from 0 to 1."""
    ones, others = (set(_WORD.findall(text)) for text in (one, other))
    return len(ones & others) / (len(ones | others) or 1)
