"""Python's own values as JSON text, and back."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import MAX_DEPTH

# Not orjson, which spells some floats otherwise, and so would change the hashes of recorded requests.
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=dict, check_circular=False).encode
_ATOMS = frozenset({str, int, bool, type(None)})
_PLAIN_LEVELS = 64
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_PAST_64_BITS = b"0" * 19


def from_json(text: str) -> Any:
    """Valid JSON text as Python's values.

    orjson would round an integer past 64 bits, and refuses half a surrogate pair and a float past the largest.
    """
    import orjson

    try:
        if _PAST_64_BITS not in (data := text.encode()).translate(_DIGITS_AS_ZEROS):
            return orjson.loads(data)
    except ValueError:
        pass
    return json.loads(text)


def to_json(value: object, field: str) -> str:
    """Compact JSON for a Python value. What JSON cannot hold is refused, with its path, and never converted."""
    if not is_plain(value):
        _check(value, field)
    return encoded(value)


def is_plain(value: Any, levels: int = _PLAIN_LEVELS) -> bool:
    """Whether a value is made of JSON's own types alone, with no subclass or tuple, and is not deeply nested."""
    kind = type(value)
    if kind in _ATOMS:
        return True
    if kind is float:
        return math.isfinite(value)
    if kind is dict:
        for key in value:
            if type(key) is not str:
                return False
        value = value.values()
    elif kind is not list:
        return False
    for item in value:  # noqa: SIM110 (a generator would be slower)
        if type(item) not in _ATOMS and not (levels and is_plain(item, levels - 1)):
            return False
    return True


def encoded(value: object) -> str:
    """Compact JSON for a value that is known to have some."""
    if type(value) is int:
        return repr(value)
    text = "null" if value is None else _encode(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _check(value: object, field: str) -> None:
    pending = [(value, field, 0)]
    while pending:
        item, path, depth = pending.pop()
        if depth > MAX_DEPTH + 2:
            raise InvalidError(f"{field} is nested more than {MAX_DEPTH} levels deep, or holds itself")
        if isinstance(item, (dict, Mapping)):
            for key, member in item.items():
                if not isinstance(key, str):
                    raise InvalidError(f"{path} has the key {key!r}, and JSON's keys are strings")
                if type(member) not in (str, int):
                    pending.append((member, f"{path}.{key}", depth + 1))
        elif isinstance(item, (list, tuple)):
            pending += [(member, f"{path}[{n}]", depth + 1) for n, member in enumerate(item)]
        elif isinstance(item, float) and not math.isfinite(item):
            raise InvalidError(f"{path} is {'NaN' if math.isnan(item) else 'infinite'}, which JSON cannot hold")
        elif item is not None and not isinstance(item, (str, int, float)):
            raise InvalidError(f"{path} is a {type(item).__name__}, which JSON cannot hold")
