"""What a script's objects are made of. They are read and written directly, so that none of their properties runs."""

from __future__ import annotations

import dataclasses
import enum
import functools
import os
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from activegraph_cli.doors.step.values import is_model

ATOMS = frozenset({str, int, float, bool, type(None), bytes})
MISSING: Any = object()
FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial)
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<frozen")
# Classes of the standard library that hold only what they were given.
_HOLDERS = {"types.SimpleNamespace", "argparse.Namespace", "collections.UserDict", "collections.UserList"}
_MODEL_SLOTS = ("__pydantic_extra__", "__pydantic_private__")


class Variable:
    """A variable of a closure, as an object with one attribute of that name."""

    __slots__ = ("cell", "name")

    def __init__(self, name: str, cell: types.CellType) -> None:
        self.name = name
        self.cell = cell


class Parts:
    """Tells the script's own code from libraries, and takes objects apart.

    `package` is that of the step's function, which is the script's own even if it has been installed.
    """

    def __init__(self, package: str) -> None:
        self._homes = tuple(folder + os.sep for folder in getattr(sys.modules.get(package), "__path__", ()))
        self._homes += (getattr(sys.modules.get(package), "__file__", None) or "\0",)
        self.is_own_class: Callable[[type], bool] = functools.lru_cache(1024)(self._is_own_class)
        self.is_open: Callable[[type], bool] = functools.lru_cache(1024)(self._is_open)

    def is_own_file(self, path: str) -> bool:
        if path.startswith(_OURS):
            return False
        if "-packages" + os.sep in path:
            return path.startswith(self._homes)
        return not path.startswith(_STANDARD)

    def _is_own_class(self, kind: type) -> bool:
        if kind.__module__ in ("__main__", "__mp_main__"):
            return True
        if (module := sys.modules.get(kind.__module__)) is None:  # it was loaded from a path
            return True
        path = getattr(module, "__file__", None)
        return bool(path and self.is_own_file(path))

    def _is_open(self, kind: type) -> bool:
        """Whether the attributes of its objects are data. Those of a client, a lock or a logger are not."""
        if issubclass(kind, (enum.Enum, type, BaseException)) or hasattr(kind, "get_secret_value"):
            return False
        is_holder = any(f"{base.__module__}.{base.__name__}" in _HOLDERS for base in kind.__mro__)
        return is_holder or is_record_class(kind) or self.is_own_class(kind)

    def attributes(self, value: Any) -> dict[str, Any] | None:
        """A copy of the attributes of a value that is data, or what a function holds. Anything else has None."""
        kind = type(value)
        if kind is Variable:
            try:
                return {value.name: value.cell.cell_contents}
            except ValueError:  # it has no value yet
                return {}
        if kind is types.MethodType:
            return {"self": value.__self__}
        if kind is functools.partial:
            return {"func": value.func, "args": value.args, "keywords": value.keywords}
        if kind is types.FunctionType:
            return self.closure(value)
        return self.any_attributes(value) if self.is_open(kind) else None

    def closure(self, function: Any) -> dict[str, Variable]:
        """The variables of a function and of those that it wraps, as far as they are the script's own."""
        found = {}
        layers = wrapped_by(function)
        for layer in layers:
            if type(layer) is types.FunctionType and layer.__closure__ and self.is_own_file(layer.__code__.co_filename):
                for name, cell in zip(layer.__code__.co_freevars, layer.__closure__, strict=True):
                    with suppress(ValueError):
                        if name == "__class__" or any(cell.cell_contents is each for each in layers):
                            continue
                    found[name] = Variable(name, cell)
        return found

    def any_attributes(self, value: Any) -> dict[str, Any]:
        """A copy of the attributes of any object, or of the variables of a class."""
        kind: Any = type(value)
        if issubclass(kind, type):
            return self._class_variables(value)
        try:
            found = dict(object.__getattribute__(value, "__dict__"))
        except AttributeError:
            found = {}
        for name, slot in _slots(kind):
            with suppress(AttributeError):
                found[name] = slot.__get__(value)
        for name in _MODEL_SLOTS:
            if name in found:
                found.update(found.pop(name) or {})
        found.pop("__orig_class__", None)
        return found

    def _class_variables(self, kind: type) -> dict[str, Any]:
        found = {}
        for base in reversed(kind.__mro__):
            for name, value in dict(vars(base)).items() if self.is_own_class(base) else ():
                is_machinery = name.startswith(("__", "_abc_", "model_")) or name[0] == name[-1] == "_"
                if not (is_machinery or callable(value) or hasattr(type(value), "__get__")):
                    found[name] = value
        return found


@functools.cache
def parts_for(package: str) -> Parts:
    return Parts(package)


def is_record_class(kind: type) -> bool:
    return is_model(kind) or dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__")


def wrapped_by(function: Any) -> list[Any]:
    """A function, and those within it by `functools.wraps`, from the outermost."""
    layers = [function]
    while len(layers) < 32:
        try:
            layers.append(object.__getattribute__(layers[-1], "__wrapped__"))
        except AttributeError:
            break
    return layers


def items(value: Any) -> list[Any] | dict[Any, Any] | set[Any] | None:
    """A shallow copy of what a container holds, or None for anything else. No other thread can come in between."""
    kind = type(value)
    if kind is list or kind is dict:
        return value.copy()  # type: ignore[no-any-return]
    if issubclass(kind, OrderedDict):
        return dict(list(OrderedDict.items(value)))
    if issubclass(kind, dict):
        return dict(dict.items(value))
    if issubclass(kind, (set, frozenset)):
        return set(value)
    for base in (list, tuple, deque, bytearray):
        if issubclass(kind, base):
            return list(base.__iter__(value))
    return None


def put_attribute(holder: Any, name: str, value: Any) -> None:
    """Set an attribute, or delete it if the value is MISSING. A validator has had its effect on the value already."""
    kind: Any = type(holder)
    if kind is Variable:
        holder, name, kind = holder.cell, "cell_contents", types.CellType
    if kind is types.CellType or issubclass(kind, type) or (name in dict(_slots(kind)) and not is_model(kind)):
        base: Any = type if issubclass(kind, type) else object
        if value is MISSING:
            base.__delattr__(holder, name)
        else:
            base.__setattr__(holder, name, value)
        return
    place = object.__getattribute__(holder, "__dict__")
    if is_model(kind):
        if name in kind.__private_attributes__:
            place = holder.__pydantic_private__
        elif name in kind.model_fields:
            holder.__pydantic_fields_set__.add(name)
        elif holder.__pydantic_extra__ is not None and not hasattr(kind, name):
            place = holder.__pydantic_extra__
            holder.__pydantic_fields_set__.add(name)
    if value is MISSING:
        place.pop(name, None)
    else:
        place[name] = value


@functools.lru_cache(1024)
def _slots(kind: type) -> list[tuple[str, Any]]:
    return [
        (name, slot)
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType and name != "__pydantic_fields_set__"
    ]
