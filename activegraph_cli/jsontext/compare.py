"""Comparing JSON by value: key order and spelling do not count, and every digit does."""

from __future__ import annotations

from activegraph_cli.jsontext import Number, Pairs, parse, quote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MISSING = object()


def same_value(left: str, right: str) -> bool:
    return left == right or next(differences(parse(left), parse(right)), None) is None


def differences(left: object, right: object) -> Iterator[tuple[str, object, object]]:
    """Each (path, left, right) at which two parsed values differ, in the left one's order."""
    pending = [("$", left, right)]
    while pending:
        path, one, other = pending.pop()
        if isinstance(one, Pairs) and isinstance(other, Pairs):
            ones, others = dict(one), dict(other)
            pending += [
                (path + _step(key), ones.get(key, MISSING), others.get(key, MISSING)) for key in reversed(ones | others)
            ]
        elif isinstance(one, list) and isinstance(other, list):
            indexes = reversed(range(max(len(one), len(other))))
            pending += [(f"{path}[{n}]", _item(one, n), _item(other, n)) for n in indexes]
        elif not _same_scalar(one, other):
            yield path, one, other


def _step(key: str) -> str:
    return "." + (key if key.isidentifier() else quote(key))


def _item(items: list[object], index: int) -> object:
    return items[index] if index < len(items) else MISSING


def _same_scalar(one: object, other: object) -> bool:
    if type(one) is not type(other):
        return False
    if one == other or not isinstance(one, Number):
        return one == other
    if float(one) != float(str(other)):  # which spares most comparisons the import
        return False
    from decimal import Decimal, InvalidOperation

    try:
        return Decimal(one) == Decimal(str(other))
    except InvalidOperation:  # an exponent of more than 18 digits
        return False
