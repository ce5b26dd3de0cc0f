"""Leaving parts out of a JSON value, by paths such as $.data.items[*].time, and hashing what is left."""

from __future__ import annotations

import re
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any

from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Number, Pairs, parse

if TYPE_CHECKING:
    from collections.abc import Sequence

    # A key, an index, or None for any.
    Path = tuple[str | int | None, ...]

_STEP = re.compile(r'\.(?:("(?:[^"\\]|\\.)*")|([^.\[\]"]+))|\[(?:([0-9]{1,9})|("(?:[^"\\]|\\.)*")|\*)\]')


def parse_path(text: str) -> Path:
    rest = text.removeprefix("$")
    rest = rest if rest[:1] in (".", "[") else f".{rest}"
    steps = list(_STEP.finditer(rest))
    if "".join(step[0] for step in steps) != rest:
        raise ValueError("a path such as $.data.time or $.items[*].id")
    return tuple(
        parse(quoted or bracketed) if quoted or bracketed else int(index) if index else None if name == "*" else name
        for quoted, name, index, bracketed in (step.groups() for step in steps)
    )


def without(value: object, paths: Sequence[Path]) -> object:
    """A value less what the paths name.

    A member is dropped, and an item becomes null, so later items keep their places.
    """
    if not paths or not isinstance(value, (Pairs, list)):
        return value
    kept: list[tuple[Any, object]] = []
    for step, member in value if isinstance(value, Pairs) else enumerate(value):
        below = [path[1:] for path in paths if path[0] in (None, step)]
        if () not in below:
            kept.append((step, without(member, below)))
        elif isinstance(value, list):
            kept.append((step, None))
    return Pairs(kept) if isinstance(value, Pairs) else [member for _, member in kept]


def fingerprint(value: object) -> bytes:
    """A hash that is the same for equal values, whatever their key order and spelling."""
    return sha3(_canonical(value).encode())


def _canonical(value: object) -> str:
    if isinstance(value, Pairs):
        return "{" + ",".join([f"{key!a}:{_canonical(member)}" for key, member in sorted(dict(value).items())]) + "}"
    if isinstance(value, list):
        return "[" + ",".join([_canonical(item) for item in value]) + "]"
    if not isinstance(value, Number):
        return ascii(value)
    if value.isdigit():
        return f"{significant}e{len(value) - len(significant)}" if (significant := value.rstrip("0")) else "0"
    try:
        sign, digits, exponent = Decimal(value).as_tuple()
    except InvalidOperation:
        return value
    significant = "".join(map(str, digits)).rstrip("0")
    return f"{'-' * sign}{significant}e{int(exponent) + len(digits) - len(significant)}" if significant else "0"
