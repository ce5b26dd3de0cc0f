"""Validation of names and ids. It does without `re`, whose import costs more than an append."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.jsontext import dumps
from activegraph_cli.log.model import RESERVED, TYPE_IDS

_LOWER = "abcdefghijklmnopqrstuvwxyz"
_DIGITS = "0123456789"
_HEX = _DIGITS + "abcdef"
_WORD = _LOWER + _DIGITS + "_"
_KEY = _WORD + _LOWER.upper() + ".-"
_WRITABLE = TYPE_IDS.keys() - RESERVED
# These name a run too. With its key after it, the second is also that run's tag.
LAST, KEY_PREFIX = "last", "key:"


def _fits(text: str, first: str, rest: str, longest: int) -> bool:
    return 0 < len(text) <= longest and text[0] in first and not text.strip(rest)


def refuse(field: str, expected: str, value: object, hint: str | None = None) -> InvalidError:
    if value is None:
        return InvalidError(f"{field} is missing; it must be {expected}", hint=hint)
    shown = quoted(value) if type(value) is str else quoted(dumps(value))[1:-1]
    return InvalidError(f"{field} must be {expected}, not {shown}", hint=hint)


def run_id(value: str, field: str = "run") -> str:
    seconds, _, tail = value[1:].partition("-")
    if value[:1] == "r" and len(seconds) >= 9 and _fits(seconds, _DIGITS, _DIGITS, 13):
        if len(tail) == 4 and not tail.strip(_HEX):
            return value
    raise refuse(field, "a run id such as r1700000000-ab12", value, "`active-graph runs` lists the runs")


def run_name(value: str, field: str = "run") -> str:
    """A run's id, or one of the names that stand for one."""
    if value == LAST or (value.startswith(KEY_PREFIX) and value != KEY_PREFIX and is_text(value)):
        return value
    try:
        return run_id(value, field)
    except InvalidError as error:
        raise refuse(field, "a run id such as r1700000000-ab12, last, or key:KEY", value, error.hint) from None


def event_type(value: object, field: str = "type") -> str:
    """A built-in type or a well-formed custom one."""
    if type(value) is str and (value in TYPE_IDS or (value[:2] == "x." and _fits(value[2:], _LOWER, _WORD + ".", 63))):
        return value
    raise refuse(field, "a built-in type, or x. and a lower-case name", value, "see `active-graph help event-types`")


def writable_type(value: object) -> str:
    if type(value) is str and value in _WRITABLE:
        return value
    name = event_type(value)
    if name in RESERVED:
        raise InvalidError(f"type {name} is reserved for the runtime", hint="see `active-graph help event-types`")
    return name


def actor(value: object, field: str = "actor") -> str:
    if type(value) is str and _fits(value, _LOWER, _WORD + ":.-", 64):
        return value
    raise refuse(field, "a lower-case name of up to 64 characters from a-z 0-9 _ : . -", value)


def word(value: object, field: str) -> str:
    """An object kind or a behaviour's name."""
    if type(value) is str and 0 < len(value) <= 32 and value[0] in _LOWER and not value.strip(_WORD):
        return value
    raise refuse(field, "a lower-case name of up to 32 characters from a-z 0-9 _", value)


def key(value: object, field: str) -> str:
    """An idem key, or a line's name in a batch."""
    if type(value) is str and _fits(value, _KEY, _KEY, 64):
        return value
    raise refuse(field, "1 to 64 characters from A-Z a-z 0-9 . _ -", value)


def digest(value: object, field: str) -> bytes:
    if type(value) is str and len(value) == 64 and not value.lower().strip(_HEX):
        return bytes.fromhex(value)
    raise refuse(field, "64 hex digits", value)


def frame_id(value: str, field: str = "frame") -> str:
    if value[:1] == "f" and _fits(value[1:], _DIGITS, _DIGITS, 18):
        return value
    raise refuse(field, "a frame id such as f1", value)


def is_text(value: object) -> bool:
    """A string that SQLite can hold and compare: no NUL, no half of a surrogate pair."""
    if type(value) is not str or "\0" in value:
        return False
    return value.isascii() or value.encode(errors="ignore").decode() == value


def text(value: object, field: str, within: str = "") -> str:
    if type(value) is str and value and (value.isprintable() or is_text(value)):
        return value
    raise refuse(within + field, "a string that is not empty", value)


def is_object_id(value: object) -> bool:
    kind, _, rest = str(value).partition("#")
    return is_text(value) and bool(rest) and _fits(kind, _LOWER, _WORD, 32)


def ordinal(object_id: str) -> tuple[str, int] | None:
    """(kind, n) for an id of the minted form `kind#n`."""
    kind, _, n = object_id.partition("#")
    return (kind, int(n)) if kind and _fits(n, _DIGITS[1:], _DIGITS, 18) else None
