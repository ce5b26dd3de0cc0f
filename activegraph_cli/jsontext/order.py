"""Putting keys in order, so that two texts which differ in nothing else become the same."""

from __future__ import annotations

from activegraph_cli.jsontext import WHITE_SPACE, JsonError, check_depth, parse, scan
from activegraph_cli.jsontext.scanner import scanstring

_MAX_SORTED_DEPTH = 64
_BETWEEN = WHITE_SPACE + ",:"


def with_sorted_keys(text: str) -> str:
    """Sort each object's keys, and change no other character. Text that is no JSON object or array stays as it is."""
    start = len(text) - len(text.lstrip(WHITE_SPACE))
    if text[start : start + 1] not in ("{", "["):
        return text
    try:
        check_depth(parse(text), text, _MAX_SORTED_DEPTH)
    except JsonError:
        return text
    ordered, end = _value(text, start)
    return text[:start] + ordered + text[end:]


def _value(text: str, start: int) -> tuple[str, int]:
    if text[start] not in "{[":
        end = scan(text, start)[1]
        return text[start:end], end
    gaps, members, end = [], [], start + 1
    while text[at := _past_gap(text, end)] not in "}]":
        gaps.append(text[end:at])
        key, colon = scanstring(text, at + 1) if text[start] == "{" else ("", at)
        value_start = _past_gap(text, colon)
        value, end = _value(text, value_start)
        members.append((key, text[at:value_start] + value))
    members.sort(key=lambda member: member[0])
    inside = "".join([gap + member for gap, (_, member) in zip(gaps, members, strict=True)])
    return text[start] + inside + text[end : at + 1], at + 1


def _past_gap(text: str, at: int) -> int:
    while text[at] in _BETWEEN:
        at += 1
    return at
