"""The keywords of JSON Schema that the validator checks at a cost without a bound, done so that they have one."""

from __future__ import annotations

import time
from contextvars import ContextVar
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from jsonschema import ValidationError, validators

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterator

PATTERN_TIMEOUT_S = 1
_FREE_S = 0.0001
# For all the matches of one value.
time_left = ContextVar[float]("time_left")


class SlowPatternError(Exception):
    """Its argument is the pattern."""


@cache
def bounded(draft: Any) -> Any:
    own: dict[str, Any] = {"pattern": _pattern, "uniqueItems": _unique_items, "patternProperties": _pattern_properties}
    for name in {"additionalProperties", "unevaluatedProperties"} & draft.VALIDATORS.keys():
        own[name] = partial(_with_patterns_matched, draft.VALIDATORS[name])
    return validators.extend(draft, own)  # type: ignore[no-untyped-call]


def _matches(pattern: str, text: str) -> bool:
    """Python's own `re` has no time limit, and keeps every other thread and each signal waiting."""
    import regex

    began, left = time.thread_time(), time_left.get()
    try:
        return bool(regex.search(pattern, text, timeout=max(left, 0), concurrent=True))
    except (TimeoutError, MemoryError):
        raise SlowPatternError(pattern) from None
    finally:
        # Each match is allowed a moment of its own, so that a long list of plain strings passes.
        time_left.set(left - max(time.thread_time() - began - _FREE_S, 0))


def _pattern(validator: Any, pattern: str, value: object, _: object) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, schemas: dict[str, Any], value: object, _: object) -> Iterator[ValidationError]:
    for key, member in value.items() if isinstance(value, dict) else ():
        for pattern in (pattern for pattern in schemas if _matches(pattern, key)):
            yield from validator.descend(member, schemas[pattern], path=key, schema_path=pattern)


def _with_patterns_matched(check: Callable[..., Any], validator: Any, given: object, value: object, schema: Any) -> Any:
    """These keywords would match the patterns of `patternProperties` again."""
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        matched = {key: True for key in value if any(_matches(pattern, key) for pattern in patterns)}
        schema = {key: part for key, part in schema.items() if key != "patternProperties"}
        schema["properties"] = matched | schema.get("properties", {})
    return check(validator, given, value, schema)


def _unique_items(validator: Any, is_asked: bool, value: object, _: object) -> Iterator[ValidationError]:
    if is_asked and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _hashable(value: Any) -> Hashable:
    """Equal for two values if JSON Schema takes them to be. A number's own hash is too easy to make collide."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(member)) for key, member in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    if isinstance(value, str) or value is None:
        return value
    return f"{value if isinstance(value, int) else value.normalize()}".encode()
