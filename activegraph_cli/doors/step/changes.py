"""What a step has changed in the objects of its picture, as JSON, and the same changes made again.

A list, and a dict whose keys are strings, stand for themselves. Any other value is an object whose "@" says what it is.
A class is looked for among those that the script has loaded, and only if it holds data. No constructor of it is run.
"""

from __future__ import annotations

import datetime
import decimal
import enum
import math
import operator
import pathlib
import types
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from activegraph_cli.doors.step import picture as pictures
from activegraph_cli.doors.step.picture import ATOMS, Copy, Picture, attributes_of, items_of
from activegraph_cli.doors.step.values import is_model
from activegraph_cli.redaction.names import may_be_key
from activegraph_cli.steps import credentials

_MISSING: Any = object()
_CONTAINERS: dict[str, Any] = {
    kind.__name__: kind for kind in (list, dict, set, tuple, frozenset, OrderedDict, Counter, defaultdict, deque)
}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}
_TIMES: tuple[Any, ...] = (datetime.datetime, datetime.date, datetime.time)
_TEXTS = (float, decimal.Decimal, uuid.UUID, type(pathlib.Path()))
_FROM_TEXT = {kind.__name__: kind for kind in _TEXTS} | {kind.__name__: kind.fromisoformat for kind in _TIMES}
_classes: dict[str, Any] = {}


class UnrepeatableError(Exception):
    """A change cannot be recorded, or cannot be made again."""


def differences(picture: Picture) -> Iterator[tuple[Copy, str, Any, Any]]:
    """Each change since the picture: its object, its way, the attribute or key if any, and what is there now."""
    for copy in picture.copies.values():
        if copy.seal is not None and pictures.seal_of(copy, picture.package) != copy.seal:
            yield copy, "within", None, None
        if copy.attributes is not None and type(copy.value) is not types.FunctionType:
            for name, value in _changed_keys(copy.attributes, attributes_of(copy.value, picture.package), False):
                yield copy, "attribute", name, value
        if (old := copy.items) is None:
            continue
        new = items_of(copy.value)
        if type(old) is dict:
            for key, value in _changed_keys(old, new, True):
                yield copy, "key", key, value
        elif old != new if type(old) is set else not _are_same(old, new):
            yield copy, "items", None, new


def _changed_keys(old: dict[Any, Any], new: dict[Any, Any], is_ordered: bool) -> list[tuple[Any, Any]]:
    """The keys to delete and to set. One that has moved is deleted and then set, which puts it last."""
    if _are_same(old, new) and _are_same(old.values(), new.values()):
        return []
    found, remaining = [(key, _MISSING) for key in old if key not in new], iter(old)
    for key, value in new.items():
        if is_ordered and key not in remaining and key in old:
            found += [(key, _MISSING), (key, value)]
        elif not _is_same(old.get(key, _MISSING), value):
            found.append((key, value))
    return found


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in ATOMS and old == new)


def _are_same(old: Any, new: Any) -> bool:
    return len(old) == len(new) and (all(map(operator.is_, old, new)) or all(map(_is_same, old, new)))


class Writer:
    """Writes the changes of one call. An object that was there before, or is written already, goes by its path."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self._paths = {key: copy.path for key, copy in picture.copies.items() if picture.at[copy.path]}
        lists = [picture.copies[key] for key in self._paths if type(picture.copies[key].items) is list]
        self._lists = {id(copy.items[0]): copy for copy in lists if copy.items}
        self._new: dict[int, str] = {}
        self._number = 0

    def change(self, number: int, copy: Copy, way: str, key: Any, new: Any) -> dict[str, Any] | None:
        """The JSON of one of the `differences`, which is to be the change of that number, or None if it has none."""
        self._number, self._new = number, {}
        with suppress(Exception):  # the step has run, so whatever its objects do, it must get its response
            if way != "within" and id(copy.value) in self._paths:
                change = self._change(copy, way, key, new)
                self._paths |= self._new
                return change
        return None

    def _change(self, copy: Copy, way: str, key: Any, new: Any) -> dict[str, Any]:
        found: dict[str, Any] = {"at": copy.path}
        old: Any = copy.attributes if way == "attribute" else copy.items
        is_secret = copy.is_secret
        if way != "items":
            found[way], was = self._form(key), old.get(key)
            if type(was) is type(new) is str and len(was) > 100 and new.startswith(was):
                found |= {"length": len(was), "suffix": self._member(key, new[len(was) :], is_secret, 0)}
            elif new is not _MISSING:
                found["set"] = self._member(key, new, is_secret, 0)
        elif type(old) is set:
            found["add"] = self._form(frozenset(new - old), is_secret)
            found["discard"] = self._form(frozenset(old - new), is_secret)
        elif _are_same(old, new[: len(old)]):
            found["append"] = [self._form(item, is_secret) for item in new[len(old) :]]
        else:
            found |= {"length": len(old), "items": self._pieces(new, copy, is_secret, 0)}
        return found

    def _form(self, value: Any, is_secret: bool = False, depth: int = 0) -> Any:
        kind = type(value)
        if kind is str or kind is bytes:
            text = value if kind is str else value.decode(errors="surrogateescape")
            if text and (is_secret or credentials.is_credential(text)):
                raise UnrepeatableError
            return text if kind is str else {"@": "bytes", "of": text}
        if kind in ATOMS and (kind is not float or math.isfinite(value)):
            return value
        if kind in _TEXTS or (kind in _TIMES and type(getattr(value, "tzinfo", None)).__module__ != "zoneinfo"):
            return {"@": kind.__name__, "of": self._form(str(value), is_secret)}
        if kind is datetime.timedelta:
            return {"@": "timedelta", "of": [value.days, value.seconds, value.microseconds]}
        if issubclass(kind, enum.Enum):
            return {"@": "enum", "class": _name_of(kind), "of": value._name_}
        if path := self._paths.get(id(value)) or self._new.get(id(value)):
            return {"@": "same", "of": path}
        if depth > pictures.MAX_DEPTH:
            raise UnrepeatableError
        return self._of_new(value, is_secret, depth + 1)

    def _of_new(self, value: Any, is_secret: bool, depth: int) -> Any:
        kind, items = type(value), items_of(value)
        form: dict[str, Any] = {"@": kind.__name__}
        if not issubclass(kind, (tuple, frozenset)):
            self._new[id(value)] = f"new {self._number}.{len(self._new)}"
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            members = [self._member(*pair, is_secret, depth) for pair in zip(value._fields, value, strict=True)]
            return {"@": "tuple", "class": _name_of(kind), "of": members}
        if kind not in _CONTAINERS.values():
            attributes = attributes_of(value, self._picture.package, is_whole=True)
            form = {"@": "object", "class": _name_of(_of_data(kind, self._picture.package))}
            form["of"] = {name: self._member(name, each, is_secret, depth) for name, each in attributes.items()}
            return form | ({"given": sorted(value.__pydantic_fields_set__)} if is_model(kind) else {})
        if kind is dict and "@" not in items and all(type(key) is str for key in items):
            return {self._form(key): self._member(key, each, is_secret, depth) for key, each in items.items()}
        if kind is defaultdict:
            form["factory"] = {each: name for name, each in _FACTORIES.items()}[value.default_factory]
        if type(items) is dict:
            return form | {"of": [[self._form(k), self._member(k, v, is_secret, depth)] for k, v in items.items()]}
        if type(items) is set:
            items = sorted(items, key=lambda item: repr(item) if type(item) in ATOMS else "")
        source = self._lists.get(id(items[0])) if items else None
        pieces = self._pieces(items, source, is_secret or credentials.is_header(items), depth)
        return pieces if kind is list else form | {"of": pieces} | ({"most": value.maxlen} if kind is deque else {})

    def _member(self, key: Any, value: Any, is_secret: bool, depth: int) -> Any:
        if type(key) is str:
            is_key = type(value) is str and may_be_key(key, value)
            is_secret = is_secret or is_key or credentials.names_a_secret(key)
        return self._form(value, is_secret, depth)

    def _pieces(self, items: list[Any], source: Copy | None, is_secret: bool, depth: int) -> list[Any]:
        """The forms of a list's items. A run that `source` had is a slice of that, so a history is stored only once."""
        old = source.items if source else []
        places = {id(item): n for n, item in reversed(list(enumerate(old)))}
        pieces, n = [], 0
        while n < len(items):
            start = end = places.get(id(items[n]), len(old))
            while end < len(old) and n + end - start < len(items) and old[end] is items[n + end - start]:
                end += 1
            if source and end - start > 2:
                pieces.append({"@": "slice", "of": source.path, "from": start, "to": end, "length": len(old)})
                n += end - start
            else:
                pieces.append(self._form(items[n], is_secret, depth))
                n += 1
        return pieces


class Maker:
    """Makes the recorded changes of one call. It can reach only the objects of the picture, and those it builds."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self._new: dict[str, Any] = {}
        self._number = self._count = 0

    def make(self, number: int, change: dict[str, Any]) -> bool:
        """Make the change of that number, and say whether that could be done."""
        self._number, self._count = number, 0
        with suppress(Exception):  # today's script may have other objects and other classes
            self._make(change)
            return True
        return False

    def _make(self, change: dict[str, Any]) -> None:
        copy = self._copy_at(change["at"])
        holder, is_attribute = copy.value, "attribute" in change
        if is_attribute or "key" in change:
            old: Any = copy.attributes if is_attribute else copy.items
            key = self._value(change["attribute" if is_attribute else "key"])
            value = self._value(change["set"]) if "set" in change else _MISSING
            if "suffix" in change:
                value = _of_length(old[key], change) + change["suffix"]
            if old is None:
                raise UnrepeatableError
            (_put_attribute if is_attribute else _put_key)(holder, key, value)
        elif "add" in change:
            added, discarded = self._value(change["add"]), self._value(change["discard"])
            set.difference_update(holder, discarded)
            set.update(holder, added)
        else:
            base: Any = next(kind for kind in (list, deque, bytearray) if isinstance(holder, kind))
            items = self._values(change["append"] if "append" in change else change["items"])
            if "items" in change:
                base.clear(_of_length(holder, change))
            base.extend(holder, items)

    def _copy_at(self, path: str) -> Copy:
        if (copy := self._picture.at.get(path)) is None:
            raise UnrepeatableError
        return copy

    def _values(self, pieces: list[Any]) -> list[Any]:
        found = []
        for piece in pieces:
            if type(piece) is dict and piece.get("@") == "slice":
                found += _of_length(self._copy_at(piece["of"]).items, piece)[piece["from"] : piece["to"]]
            else:
                found.append(self._value(piece))
        return found

    def _value(self, form: Any) -> Any:
        if type(form) in ATOMS:
            return form
        if type(form) is list:
            form = {"@": "list", "of": form}
        elif "@" not in form:
            form = {"@": "dict", "of": form.items()}
        tag, content = form["@"], form["of"]
        if tag == "same":
            return self._new[content] if content in self._new else self._copy_at(content).value
        if tag in _FROM_TEXT:
            return _FROM_TEXT[tag](content)
        if tag == "bytes":
            return content.encode(errors="surrogateescape")
        if tag == "timedelta":
            return datetime.timedelta(*content)
        if tag == "enum":
            return vars(_loaded_class(form["class"]))["_member_map_"][content]
        if tag == "tuple":
            return tuple.__new__(_loaded_class(form["class"]) if "class" in form else tuple, self._values(content))
        if tag == "frozenset":
            return frozenset(self._values(content))
        return self._object(form) if tag == "object" else self._container(_CONTAINERS[tag], form)

    def _container(self, kind: Any, form: dict[str, Any]) -> Any:
        built = self._noted(deque(maxlen=form["most"]) if kind is deque else kind())
        if kind is defaultdict:
            built.default_factory = _FACTORIES[form["factory"]]
        if isinstance(built, dict):
            for key, member in form["of"]:
                _put_key(built, self._value(key), self._value(member))
        else:
            (built.update if kind is set else built.extend)(self._values(form["of"]))
        return built

    def _object(self, form: dict[str, Any]) -> Any:
        kind = _of_data(_loaded_class(form["class"]), self._picture.package)
        built = self._noted(kind.__new__(kind))
        if is_model(kind):
            object.__setattr__(built, "__pydantic_fields_set__", set())
            object.__setattr__(built, "__pydantic_extra__", {} if kind.model_config.get("extra") == "allow" else None)
            object.__setattr__(built, "__pydantic_private__", {} if kind.__private_attributes__ else None)
        for name, member in form["of"].items():
            _put_attribute(built, name, self._value(member))
        if is_model(kind):
            object.__setattr__(built, "__pydantic_fields_set__", set(form["given"]))
        return built

    def _noted(self, value: Any) -> Any:
        self._new[f"new {self._number}.{self._count}"] = value
        self._count += 1
        return value


def _of_length(value: Any, form: dict[str, Any]) -> Any:
    """A list or a text whose positions a change refers to. They mean nothing in one of another length."""
    if len(value) != form["length"]:
        raise UnrepeatableError
    return value


def _put_key(holder: Any, key: Any, value: Any) -> None:
    base: Any = OrderedDict if isinstance(holder, OrderedDict) else dict
    if value is _MISSING:
        base.pop(holder, key, None)
    else:
        base.__setitem__(holder, key, value)


def _put_attribute(holder: Any, name: str, value: Any) -> None:
    """Set or delete an attribute directly. A setter or a validator has had its effect on the value already."""
    kind: Any = type(holder)
    if name[:2] == name[-2:] == "__":
        raise UnrepeatableError
    if issubclass(kind, type) or name in pictures.slots_of(kind):
        base: Any = type if issubclass(kind, type) else object
        base.__delattr__(holder, name) if value is _MISSING else base.__setattr__(holder, name, value)
        return
    place = object.__getattribute__(holder, "__dict__")
    if is_model(kind) and name in kind.__private_attributes__:
        place = holder.__pydantic_private__
    elif is_model(kind) and name in kind.model_fields:
        holder.__pydantic_fields_set__.add(name)
    elif is_model(kind) and holder.__pydantic_extra__ is not None and name[:1] != "_" and not hasattr(kind, name):
        place = holder.__pydantic_extra__
        holder.__pydantic_fields_set__.add(name)
    _put_key(place, name, value)


def _of_data(kind: Any, package: str) -> Any:
    """The class, if an object of it is no more than its attributes, and does nothing of itself once it is built."""
    bases = [base.__module__ for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
    is_data = bases and (pictures.is_record(kind) or all(pictures.is_own(module, package) for module in bases))
    if kind is types.SimpleNamespace or (is_data and kind.__new__ is object.__new__ and not hasattr(kind, "__del__")):
        return kind
    raise UnrepeatableError


def _name_of(kind: type) -> str:
    return f"{'__main__' if kind.__module__ == '__mp_main__' else kind.__module__}:{kind.__qualname__}"


def _loaded_class(name: str) -> Any:
    """The newest class of that name. `dataclass(slots=True)` leaves an older one behind, and so does a function."""
    if name not in _classes or "<locals>" in name:
        found, seen, last = [object], set(), name.rpartition(":")[2]
        for base in found:  # it grows, by each class once
            for kind in type.__subclasses__(base):
                if id(kind) not in seen:
                    seen.add(id(kind))
                    found.append(kind)
        _classes[name] = [kind for kind in found if kind.__qualname__ == last and _name_of(kind) == name][-1]
    return _classes[name]
