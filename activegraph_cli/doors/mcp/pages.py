"""Answers that fit in a model's context: a page of items, each cut down if it is large."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from activegraph_cli.jsontext import Pairs, Raw, dumps, items, parse, raw_members

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

T = TypeVar("T")

MAX_PAGE_CHARS = 24_000
_MAX_ITEM_CHARS = 8_000


def page_of_list(name: str, lines: Iterable[str], cursor: int, limit: int) -> dict[str, object]:
    kept, more = _take(((name, line) for line in lines), cursor, limit)
    return {name: [text for _, text in kept], "next_cursor": cursor + len(kept) if more else None}


def page_of_object(result: dict[str, object], cursor: int, limit: int) -> dict[str, object]:
    """One page of a result that is an object. It keeps its shape, and its lists, one after another, are paged."""
    lists: list[tuple[list[Raw], str]] = []
    shell = _emptied(dumps(result), lists, depth=2)
    assert isinstance(shell, dict)
    kept, more = _take(((into, item) for into, text in lists for item in items(text)), cursor, limit)
    for into, text in kept:
        into.append(text)
    return shell | ({"next_cursor": cursor + len(kept)} if more else {})


def _emptied(text: str, lists: list[tuple[list[Raw], str]], depth: int) -> object:
    if text[0] == "[":
        lists.append(([], text))
        return lists[-1][0]
    if text[0] == "{" and depth:
        # An object's own data is one value, whatever is in it.
        return {k: _fitted(v) if k == "data" else _emptied(v, lists, depth - 1) for k, v in raw_members(text).items()}
    return _fitted(text)


def _take(tagged: Iterator[tuple[T, str]], cursor: int, limit: int) -> tuple[list[tuple[T, Raw]], bool]:
    kept: list[tuple[T, Raw]] = []
    size = 0
    for tag, text in islice(tagged, cursor, None):
        fitted = _fitted(text)
        size += len(fitted) + 1
        if len(kept) == limit or size > MAX_PAGE_CHARS:
            return kept, True
        kept.append((tag, fitted))
    return kept, False


def _fitted(text: str) -> Raw:
    if len(text) <= _MAX_ITEM_CHARS:
        return Raw(text)
    value = parse(text)
    for chars, width, depth in ((4000, 100, 12), (1000, 30, 8), (200, 12, 5), (80, 12, 2), (80, 12, 1)):
        if len(text := dumps(_cut(value, chars, width, depth))) <= _MAX_ITEM_CHARS:
            break
    return Raw(text)


def _cut(value: object, chars: int, width: int, depth: int) -> object:
    if isinstance(value, str):
        return value if len(value) <= chars else f"{value[:chars]}… [truncated: {len(value) - chars} more characters]"
    if not isinstance(value, (Pairs, list)):
        return value
    shown = width if depth else 0
    note = [f"… [truncated: {len(value) - shown} more]"] if len(value) > shown else []
    if isinstance(value, list):
        return [_cut(item, chars, width, depth - 1) for item in value[:shown]] + note
    return {key[:chars]: _cut(item, chars, width, depth - 1) for key, item in value[:shown]} | dict.fromkeys(note)
