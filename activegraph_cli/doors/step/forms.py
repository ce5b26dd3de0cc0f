"""A value that a step has put into one of the script's objects, as JSON that keeps its types, and back.

A list, and a dict whose keys are strings, stand for themselves. Any other value is an object whose "@" says what it is.
A class is looked for among those that the script has loaded, and only if it holds data. No constructor of it is run.
"""

from __future__ import annotations

import datetime
import enum
import functools
import math
import pathlib
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

from activegraph_cli.doors.step import credentials
from activegraph_cli.doors.step.parts import Parts, is_record_class, items, put_attribute
from activegraph_cli.doors.step.values import is_model
from activegraph_cli.jsontext.native import encoded

# Where an object is: "self", "class", "args" or "closure", then the name of each attribute, and each key or index in a
# list of its own. Or "new", and its number among the objects that the step has put there.
Path = list[Any]

_MAX_DEPTH = 30
_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str, Counter, deque)}
_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter, defaultdict, set, deque)}
_CONTAINERS["bytearray"] = bytearray
# Values that are built from their text, by module and name.
_FROM_TEXT = {"decimal.Decimal", "fractions.Fraction", "uuid.UUID", "builtins.complex", "zoneinfo.ZoneInfo"}
_TIMES: dict[str, Any] = {kind.__name__: kind for kind in (datetime.datetime, datetime.date, datetime.time)}


class UnrepeatableError(Exception):
    """A value cannot be recorded or built, or its place is not there."""


class Writer:
    """Writes the values of one step's changes. `path_of` says where an object was before, if anywhere.

    `made` are the lists, dicts and other objects that it has written out, in the order in which they will be built.
    Each has the items and the attributes that were written.
    """

    def __init__(self, parts: Parts, path_of: Callable[[Any], Path | None]) -> None:
        self.made: list[tuple[Any, Any, Any]] = []
        self._parts = parts
        self._path_of = path_of
        self._numbers: dict[int, int] = {}

    def forget_since(self, count: int) -> None:
        """Take back what was written after so many objects."""
        for value, *_ in self.made[count:]:
            del self._numbers[id(value)]
        del self.made[count:]

    def form(self, value: Any, name: str = "", is_secret: bool = False, depth: int = 0) -> Any:
        """`name` is that of the nearest attribute or key, and `is_secret` whether one above it names a credential."""
        kind = type(value)
        if kind is str or kind is bytes:
            text = value if kind is str else value.decode(errors="surrogateescape")
            if text and (is_secret or credentials.may_be_key(name, text) or credentials.is_credential(text)):
                raise UnrepeatableError
            return text if kind is str else {"@": "bytes", "of": text}
        if value is None or kind is bool or kind is int or (kind is float and math.isfinite(value)):
            return value
        if depth > _MAX_DEPTH:
            raise UnrepeatableError
        inner = functools.partial(self.form, name=name, is_secret=is_secret, depth=depth + 1)
        if (single := self._of_fixed(value, inner)) is not None:
            return single
        if id(value) in self._numbers:
            return {"@": "same", "of": ["new", self._numbers[id(value)]]}
        if (path := self._path_of(value)) is not None:
            return {"@": "same", "of": path}
        return self._of_new(value, inner, is_secret, depth)

    def continued(self, value: list[Any], held: list[Any], old: Path, count: int, name: str, is_secret: bool) -> Any:
        """A new list that begins with the `count` items of the one at `old`."""
        self._note(value, held, None)
        return {"@": "list", "after": old, "of": [self.form(item, name, is_secret) for item in held[count:]]}

    def _note(self, value: Any, held: Any, attributes: Any) -> None:
        self._numbers[id(value)] = len(self.made)
        self.made.append((value, held, attributes))

    def _of_fixed(self, value: Any, inner: Callable[[Any], Any]) -> dict[str, Any] | None:
        """The form of a value that cannot change, or None for any other."""
        kind = type(value)
        if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
            named = {} if kind is tuple else {"class": _name_of(kind)}
            if len(value) == 2 and type(value[0]) is str and credentials.names_a_secret(value[0]):
                self.form(value[1] if type(value[1]) is str else None, is_secret=True)
            for field, item in zip(getattr(kind, "_fields", ()), value, strict=False):
                self.form(item if type(item) is str else None, field, credentials.names_a_secret(field))
            return {"@": "tuple", **named, "of": list(map(inner, value))}
        if kind is frozenset:
            return {"@": "frozenset", "of": self.of_set(value, inner)}
        if issubclass(kind, enum.Enum):
            return {"@": "enum", "class": _name_of(kind), "of": inner(value._value_)}
        if kind is float:
            return {"@": "float", "of": repr(value)}
        if kind in _TIMES.values():
            zone = getattr(value, "tzinfo", None)
            named = {"zone": inner(zone)} if type(zone).__name__ == "ZoneInfo" else {}
            return {"@": kind.__name__, "of": value.isoformat(), **named}
        if kind is datetime.timedelta:
            return {"@": "timedelta", "of": [value.days, value.seconds, value.microseconds]}
        if kind is type(pathlib.Path()):
            return {"@": "path", "of": inner(str(value))}
        if f"{kind.__module__}.{kind.__name__}" in _FROM_TEXT:
            return {"@": "text", "class": _name_of(kind), "of": inner(str(value))}
        return None

    def of_set(self, values: Any, inner: Callable[[Any], Any]) -> list[Any]:
        """The forms of a set's members, in an order that is the same in every process."""
        count, order = len(self.made), []
        for value in values:
            order.append((encoded(inner(value)), value))
            self.forget_since(count)
        return [inner(value) for _, value in sorted(order, key=lambda pair: pair[0])]

    def _of_new(self, value: Any, inner: Callable[[Any], Any], is_secret: bool, depth: int) -> Any:
        kind: Any = type(value)
        form: dict[str, Any]

        def member(key: Any, item: Any) -> Any:
            name = key if type(key) is str else ""
            return self.form(item, name, is_secret or credentials.names_a_secret(name), depth + 1)

        if kind is not list and kind not in _CONTAINERS.values():
            if not _holds_data(self._parts, kind):
                raise UnrepeatableError
            self._note(value, None, attributes := self._parts.any_attributes(value))
            form = {"@": "object", "class": _name_of(kind), "of": {n: member(n, v) for n, v in attributes.items()}}
            return form | ({"given": sorted(value.__pydantic_fields_set__)} if is_model(kind) else {})
        held: Any = items(value)
        self._note(value, held, None)
        if kind is list:
            return list(map(inner, held))
        if kind is dict and "@" not in held and all(type(key) is str for key in held):
            return {self.form(key): member(key, item) for key, item in held.items()}
        form = {"@": kind.__name__}
        if kind is deque:
            form["most"] = value.maxlen
        if kind is defaultdict:
            form["factory"] = getattr(value.default_factory, "__name__", "")
            if _FACTORIES.get(form["factory"]) is not value.default_factory:
                raise UnrepeatableError
        if type(held) is dict:
            return form | {"of": [[self.form(key, depth=depth + 1), member(key, item)] for key, item in held.items()]}
        return form | {"of": self.of_set(held, inner) if kind is set else list(map(inner, held))}


class Builder:
    """Builds the values of one step's changes. `found_at` gives the object at a path."""

    def __init__(self, parts: Parts, found_at: Callable[[Path], Any]) -> None:
        self.made: list[Any] = []
        self._parts = parts
        self._found_at = found_at

    def value(self, form: Any) -> Any:
        if type(form) is list:
            form = {"@": "list", "of": form}
        elif type(form) is not dict:
            return form
        elif "@" not in form:
            form = {"@": "dict", "of": form.items()}
        tag, content = form["@"], form["of"]
        if tag == "same":
            return self._found_at(content)
        if tag == "object":
            return self._object(self._class(form, object), form)
        if tag != "list" and tag not in _CONTAINERS:
            return self._fixed(tag, content, form)
        built: Any
        if tag == "list":
            built = list(self._found_at(form["after"])) if "after" in form else []
        elif tag == "defaultdict":
            built = defaultdict(_FACTORIES.get(form["factory"]))
        else:
            built = deque(maxlen=form["most"]) if tag == "deque" else _CONTAINERS[tag]()
        self.made.append(built)
        if isinstance(built, dict):
            for key, member in content:
                built_key = self.value(key)
                built[built_key] = self.value(member)
        else:
            (built.update if tag == "set" else built.extend)([self.value(item) for item in content])
        return built

    def _fixed(self, tag: str, content: Any, form: dict[str, Any]) -> Any:
        if tag == "tuple":
            return tuple.__new__(self._class(form, tuple) if "class" in form else tuple, map(self.value, content))
        if tag == "frozenset":
            return frozenset(map(self.value, content))
        if tag == "enum":
            return self._class(form, enum.Enum)(self.value(content))
        if tag == "text" and form["class"].replace(":", ".") in _FROM_TEXT:
            module, _, name = form["class"].partition(":")
            return getattr(__import__(module), name)(content)
        if tag in _TIMES:
            moment = _TIMES[tag].fromisoformat(content)
            return moment.astimezone(self.value(form["zone"])) if "zone" in form else moment
        if tag == "timedelta":
            return datetime.timedelta(*content)
        if tag == "bytes":
            return content.encode(errors="surrogateescape")
        return {"float": float, "path": pathlib.Path}[tag](content)

    def _object(self, kind: Any, form: dict[str, Any]) -> Any:
        if not _holds_data(self._parts, kind):
            raise UnrepeatableError
        self.made.append(built := kind() if kind is types.SimpleNamespace else object.__new__(kind))
        if is_model(kind):
            object.__setattr__(built, "__pydantic_fields_set__", set())
            object.__setattr__(built, "__pydantic_extra__", {} if kind.model_config.get("extra") == "allow" else None)
            object.__setattr__(built, "__pydantic_private__", {} if kind.__private_attributes__ else None)
        for name, member in form["of"].items():
            put_attribute(built, name, self.value(member))
        if is_model(kind):
            object.__setattr__(built, "__pydantic_fields_set__", set(form["given"]))
        return built

    def _class(self, form: dict[str, Any], base: type) -> Any:
        if not issubclass(kind := _loaded_class(form["class"]), base):
            raise UnrepeatableError
        return kind


@functools.lru_cache(1024)
def _holds_data(parts: Parts, kind: Any) -> bool:
    """Whether an object of it is no more than its attributes, and does nothing of itself once it is built."""
    if kind is types.SimpleNamespace:
        return True
    if not parts.is_open(kind) or hasattr(kind, "__del__") or kind.__new__ is not object.__new__:
        return False
    bases = [base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
    return is_record_class(kind) or all(map(parts.is_own_class, bases))


def _name_of(kind: type) -> str:
    return f"{'__main__' if kind.__module__ == '__mp_main__' else kind.__module__}:{kind.__qualname__}"


def _loaded_class(name: str) -> type:
    """The newest class of that name. `dataclass(slots=True)` leaves an older one behind."""
    if name in _classes and "<locals>" not in name:
        return _classes[name]
    seen, pending, last = {id(object)}, [object], name.rpartition(":")[2]
    while pending:
        for kind in type.__subclasses__(pending.pop()):
            if id(kind) not in seen:
                seen.add(id(kind))
                pending.append(kind)
                if kind.__qualname__ == last and _name_of(kind) == name:
                    _classes[name] = kind
    if name not in _classes:
        raise UnrepeatableError
    return _classes[name]


_classes: dict[str, type] = {}
