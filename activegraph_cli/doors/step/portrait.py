"""A step's `self` and closure, as its request holds them.

Unlike an argument, these may hold anything. So nothing is refused: what is no data counts by its type, and so does what
is new at each run, such as a start time. Secrets do not count, so that a run can go on under another key.
"""

from __future__ import annotations

import datetime
import enum
import functools
import inspect
import json
import math
import os
import re
import types
from collections.abc import Collection
from typing import Any

from activegraph_cli.doors.step import bytecode, credentials
from activegraph_cli.doors.step.edits import is_same
from activegraph_cli.doors.step.parts import ATOMS, FUNCTIONS, Parts, Variable, is_record_class, items, wrapped_by
from activegraph_cli.doors.step.values import is_model
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Raw
from activegraph_cli.jsontext.native import encoded

# Attributes, by class and name, that a step has changed in a way that a resume cannot. They differ from then on.
unrepeatable: set[tuple[type, str]] = set()

_MAX_VALUES, _MAX_DEPTH, _MAX_CHARS, _MAX_TOTAL_CHARS = 2000, 12, 4096, 32768
_MAX_PLAIN_VALUES, _SAMPLED_ITEMS, _MAX_BYTES = 50_000, 100, 1 << 20
_PLAIN = {str, int, float, bool, type(None), list, dict}
_TIME = "<time>"
_CLOCK_NAME = re.compile(r"start|began|begin|time|since|last|deadline|elapsed|duration|latency|clock|_at$|^_?t0?$")
_CLOCK_TEXT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.(?!0{6})\d{6}")
_CLOCK_NUMBER = re.compile(r"\b(?:1[7-9]|[23]\d)\d{8}\.\d+")
_SHOWN_AS_TEXT = {"decimal", "fractions", "uuid", "pathlib", "ipaddress", "zoneinfo", "datetime", "yarl", "httpx.URL"}
_SHOWN_AS_TEXT |= {"builtins.complex", "builtins.range", "pydantic.networks", "pathlib._local", "re.Pattern"}
_FOLDER = os.getcwd()


def portrait(
    parts: Parts, members: dict[str, Any], holder: object = None, drawn: Collection[str] = ()
) -> dict[str, Raw]:
    """The JSON of each of these attributes of `holder`, or variables. A long one is a digest.

    `drawn` are the variables that the script takes from a clock or from chance.
    """
    found, room = {}, _MAX_TOTAL_CHARS
    for name, value in sorted(counted(parts, holder, members, drawn).items()):
        try:
            text = encoded(_Painter(parts, holder).of(value, name, credentials.names_a_secret(name), 0))
        except Exception:  # a class can make even looking at its objects fail
            text = encoded(_by_type(value))
        if len(text) > min(_MAX_CHARS, max(room, 40)):
            text = encoded(_digest(text))
        found[name], room = Raw(text), room - len(text)
    return found


def fingerprint(parts: Parts, value: object) -> str:
    """A short word that is the same for the same value in every run."""
    return sha3(portrait(parts, {"it": value})["it"].encode()).hex()[:12]


def counted(parts: Parts, holder: object, members: dict[str, Any], drawn: Collection[str] = ()) -> dict[str, Any]:
    """The members that count, with the values of variables, and with its type for one that was drawn by chance."""
    kind = holder if isinstance(holder, type) else type(holder)
    drawn_by_class, named = _names_of(parts, kind)
    given = holder.__pydantic_fields_set__ if is_model(type(holder)) else ()  # type: ignore[attr-defined]
    found = {}
    for name, member in members.items():
        is_variable = type(member) is Variable
        if (Variable if is_variable else kind, name) in unrepeatable:
            continue
        if named is not None and name[:1] == "_" and name not in named:
            continue
        if name in (defaults := _library_defaults(parts, kind)) and _says_nothing(member, defaults[name]):
            continue
        found[name] = value = (parts.attributes(member) or {}).get(name) if is_variable else member
        if (name in drawn or name in drawn_by_class) and name not in given:
            if value is not None and items(value) is None and parts.attributes(value) is None:
                found[name] = _by_type(value)
    return found


@functools.lru_cache(1024)
def _names_of(parts: Parts, kind: type) -> tuple[Collection[str], Collection[str] | None]:
    """The attributes that a class takes from a clock or from chance, and the private ones that count, if not all do.

    A library's base class, such as `Thread`, keeps its own affairs in private attributes.
    """
    codes = [method.__code__ for _, method in bytecode.methods_of(parts, kind)]
    fields = {**getattr(kind, "__pydantic_fields__", {}), **getattr(kind, "__private_attributes__", {})}
    drawn = set(bytecode.drawn_by(codes, [name for name in fields if is_model(kind) and fields[name].default_factory]))
    for name, field in getattr(kind, "__dataclass_fields__", {}).items():
        # A dataclass does not say whether a field was given, and an id that was given must count.
        is_made = callable(field.default_factory) and not field.init and field.default_factory not in (str, int, float)
        if is_made or getattr(field.default_factory, "__name__", "") in bytecode.CLOCKS:
            drawn.add(name)
    bases = [base for base in kind.__mro__ if base.__module__ not in ("builtins", "abc", "typing", "pydantic.main")]
    return drawn, None if all(map(parts.is_own_class, bases)) else bytecode.uses_of(codes).named


@functools.lru_cache(1024)
def _library_defaults(parts: Parts, kind: type) -> dict[str, object]:
    """The default of each field that a library has declared for a model or a dataclass."""
    own = {name for base in filter(parts.is_own_class, kind.__mro__) for name in inspect.get_annotations(base)}
    fields = {**getattr(kind, "__pydantic_fields__", {}), **getattr(kind, "__dataclass_fields__", {})}
    return {name: field.default for name, field in fields.items() if name not in own}


def _says_nothing(value: object, default: object) -> bool:
    """Whether a library's field is as the library has set it. Its next version may have other such fields."""
    is_empty = type(value) in (list, dict) and not value
    return value is None or is_empty or is_same(value, default)


class _Painter:
    """Makes JSON's own values of one member, from a bounded number of its parts."""

    def __init__(self, parts: Parts, holder: object) -> None:
        self._parts = parts
        self._left = _MAX_VALUES
        self._plain_left = _MAX_PLAIN_VALUES
        self._around = {id(holder)}

    def of(self, value: Any, name: str, is_secret: bool, depth: int) -> object:
        self._left -= 1
        kind = type(value)
        if kind in ATOMS:
            return _atom(value, name, is_secret)
        if id(value) in self._around or depth > _MAX_DEPTH or self._left < 0:
            return _by_type(value)
        self._around.add(id(value))
        try:
            return self._of_object(value, name, is_secret, depth + 1)
        finally:
            self._around.remove(id(value))

    def _of_object(self, value: Any, name: str, is_secret: bool, depth: int) -> object:
        kind = type(value)
        if kind is list or kind is dict:
            return self._of_items(value.copy(), name, is_secret, depth)
        if issubclass(kind, enum.Enum):
            return f"{kind.__name__}.{value._name_}"
        for base in (str, int, float, bytes):
            if issubclass(kind, base):
                return _atom(base.__getnewargs__(value)[0], name, is_secret)
        if kind is bytearray:
            return _atom(bytes(value), name, is_secret)
        attributes, held = self._parts.attributes(value), items(value)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            attributes, held = dict(zip(kind._fields, value, strict=True)), None
        if attributes is None:
            return _single(value, name, is_secret) if held is None else self._of_items(held, name, is_secret, depth)
        if hasattr(kind, "bind_tools"):  # LangChain's models note its version and what it knows of them
            attributes = {name: each for name, each in attributes.items() if name not in ("metadata", "profile")}
        if kind not in FUNCTIONS:
            attributes = counted(self._parts, value, attributes)
        elif kind is types.FunctionType:
            attributes = counted(self._parts, None, attributes)
        # Each attribute of a record such as `credentials` says for itself whether it is the secret or the user's name.
        members = self._of_items(attributes, name, is_secret and not is_record_class(kind), depth)
        if not members and held is None:
            return _by_type(value)
        more = [] if held is None else [self._of_items(held, name, is_secret, depth)]
        return {_by_type(value): [members, *more] if more else members}

    def _of_items(self, held: Any, name: str, is_secret: bool, depth: int) -> object:
        if len(held) > _SAMPLED_ITEMS:
            if not is_secret and (digest := self._of_plain(held)):
                return digest
            if len(held) > self._left:
                return self._of_sample(held, name, is_secret, depth)
        if type(held) is list:
            if len(held) == 2 and type(held[0]) is str and credentials.names_a_secret(held[0]):  # as a header is
                return [held[0], self.of(held[1], name, True, depth)]
            # From the end, since that is where two conversations differ.
            return [self.of(item, name, is_secret, depth) for item in reversed(held)][::-1]
        if type(held) is set:
            return sorted(self._each_alike(held, name, is_secret, depth))
        if type(path := held.get("PATH")) is str and path == os.environ.get("PATH"):  # a copy of the environment
            held = {key: member for key, member in held.items() if os.environ.get(str(key)) != member}
        if all(type(key) is str for key in held):
            keys = [credentials.without_credentials(key) for key in held]
        else:
            keys = self._each_alike(held, "", False, depth)
        found: dict[str, object] = {}
        for key, member in sorted(zip(keys, held.values(), strict=True), key=lambda pair: pair[0]):
            shown = self.of(member, key, is_secret or credentials.names_a_secret(key), depth)
            found[key] = sorted([found[key], shown], key=encoded) if key in found else shown
        return found

    def _each_alike(self, values: Collection[Any], name: str, is_secret: bool, depth: int) -> list[str]:
        """The JSON of each. They get equal shares of what is left, since their order may be chance."""
        left, texts = self._left, []
        for value in values:
            self._left = left // (2 * len(values)) + 1
            texts.append(encoded(self.of(value, name, is_secret, depth)))
        self._left = left - max(len(values), left // 2)
        return texts

    def _of_plain(self, held: Any) -> str:
        """A digest of all of a container, if it has only JSON's own types and is not huge. Those are quick to read."""
        level = [list(held) if type(held) is set else held]
        while level:
            self._plain_left -= sum(map(len, level))
            if self._plain_left < 0:
                return ""
            members = [member for each in level for member in (each.values() if type(each) is dict else each)]
            if not set(map(type, members)) <= _PLAIN or (type(held) is dict and "PATH" in held):
                return ""
            level = [member for member in members if type(member) is list or type(member) is dict]
        try:
            text = json.dumps(sorted(map(repr, held)) if type(held) is set else held, sort_keys=True)
        except (TypeError, ValueError, RuntimeError):  # its keys are of several types, or it is being changed
            return ""
        return _digest(_CLOCK_NUMBER.sub(_TIME, _CLOCK_TEXT.sub(_TIME, text)))

    def _of_sample(self, held: Any, name: str, is_secret: bool, depth: int) -> str:
        """A digest of the length of a large container, and of items from all over it."""
        if type(held) is set:
            return f"<set of {len(held)}>"
        every = list(held.items()) if type(held) is dict else held
        sample = every[:: -(len(every) // _SAMPLED_ITEMS + 1)]
        return _digest(encoded([len(held), self._each_alike(sample, name, is_secret, depth)]))


def _atom(value: Any, name: str, is_secret: bool) -> object:
    kind = type(value)
    if kind is str or kind is bytes:
        if is_secret:
            return credentials.HIDDEN
        return _long_text(value) if len(value) > _MAX_CHARS else _short_text(value, name)
    if kind is float:
        if not math.isfinite(value):
            return repr(value)
        # A clock's reading has more decimals than what a person gives.
        is_since_1970 = (1.7e9 < value < 4e9 and value % 1) or 1.7e12 < value < 4e12
        return _TIME if is_since_1970 or (round(value, 3) != value and _CLOCK_NAME.search(name)) else value
    return hex(value) if kind is int and value.bit_length() > 256 else value


@functools.lru_cache(4096)
def _short_text(value: str | bytes, name: str) -> str:
    return _text(value, name)


def _text(value: str | bytes, name: str) -> str:
    text = value if isinstance(value, str) else value.decode(errors="backslashreplace")
    if len(text) < 8:
        return text
    text = credentials.without_credentials(text)
    return _digest(text) if credentials.may_be_key(name, text) else _CLOCK_TEXT.sub(_TIME, text)


@functools.lru_cache(32)
def _long_text(value: str | bytes) -> str:
    ends = [value] if len(value) <= _MAX_BYTES else [value[: _MAX_BYTES // 2], value[-_MAX_BYTES // 2 :]]
    size = "" if len(ends) == 1 else str(len(value))
    return _digest(size + "".join(_text(end, "") for end in ends))


def _single(value: Any, name: str, is_secret: bool) -> object:
    """A library's object: its text if it is a value, such as a date or a path, and otherwise its type."""
    kind: Any = type(value)
    if kind is datetime.datetime and value.microsecond:
        return _TIME
    if kind is datetime.timedelta and value.microseconds:
        return _TIME
    if kind.__module__ in _SHOWN_AS_TEXT or f"{kind.__module__}.{kind.__name__}" in _SHOWN_AS_TEXT:
        return _atom(str(value), name, is_secret) if kind.__str__ is not object.__str__ else _of_repr(value)
    if (data := array_bytes(value)) is not None and not is_secret:
        return f"<{kind.__name__} {sha3(data).hex()[:32]}>"
    return _by_type(value)


def _of_repr(value: Any) -> str:
    """A range or a pattern shows what it is, and other objects show their address."""
    return repr(value) if type(value) in (range, complex, re.Pattern) else _by_type(value)


def array_bytes(value: Any) -> bytes | None:
    """The shape and the first bytes of an array of numbers, or None for anything else."""
    kind = type(value)
    if kind.__module__ == "array":
        return bytes(value[: _MAX_BYTES // 8])
    if kind.__module__ == "numpy" and hasattr(kind, "flat") and not value.dtype.hasobject:
        return ascii(value.shape).encode() + bytes(value.reshape(-1)[: _MAX_BYTES // 8].tobytes())
    return None


def _by_type(value: Any) -> str:
    kind = type(value)
    if kind is types.MethodType:
        return f"<method {getattr(value.__func__, '__name__', '')}>"
    if kind is types.FunctionType:
        return f"<function {getattr(wrapped_by(value)[0], '__qualname__', '')}>"
    if issubclass(kind, (type, types.BuiltinFunctionType, types.ModuleType)):
        return f"<{kind.__name__} {value.__name__}>"
    return f"<{kind.__name__}>"


def _digest(text: str) -> str:
    """The folder is left out here, since nothing can be masked in a digest."""
    text = text.replace(_FOLDER, ".") if len(_FOLDER) > 1 else text
    return f"<digest {sha3(text.encode(errors='backslashreplace')).hex()[:32]}>"
