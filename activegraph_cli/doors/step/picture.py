"""One walk over the objects that a step works on. It gives their JSON, and keeps a copy of what each of them holds.

These may hold anything, so nothing is refused: what is no data counts by its type. No property of theirs is run.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import inspect
import io
import math
import operator
import os
import re
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import orjson

from activegraph_cli.doors.step.values import is_model
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext.native import encoded
from activegraph_cli.redaction.names import may_be_key
from activegraph_cli.steps import credentials

# A part of a request, which is "self", "closure" or "args", and the name of one of its members.
Name = tuple[str, str]
ATOMS = frozenset({str, int, float, bool, type(None), bytes})
MAX_CHARS, MAX_DEPTH, _MAX_VALUES = 2000, 30, 10_000
_FOLDER, _STANDARD = os.getcwd(), os.path.dirname(os.__file__) + os.sep
_HOLDERS = {"types.SimpleNamespace", "argparse.Namespace", *(f"collections.{n}" for n in ("UserDict", "UserList"))}
_TEXTS = {"decimal", "fractions", "uuid", "pathlib", "ipaddress", "zoneinfo", "datetime", "yarl", "pydantic.networks"}
_TEXTS |= {"pathlib._local", "builtins.complex", "builtins.range", "re.Pattern", "httpx.URL"}
# What a thread or a process notes of itself.
_OF_A_WORKER = {"_ident", "_native_id", "_name", "_is_stopped", "_tstate_lock", "_identity", "_parent_pid", "_popen"}
_CLOCK_NAME = re.compile(r"start|began|time|deadline|elapsed|latency|last_(call|req)|_at$|^_?(t0|last)$")
_CLOCK_TEXT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.(?!0{6})\d{6}")
_TIME = "<time>"


@dataclasses.dataclass(slots=True, eq=False)
class Copy:
    """What the object at `path` held. `names` are the members that lead to it, unless it is `self`."""

    value: Any
    path: str
    names: set[Name]
    is_secret: bool
    attributes: dict[str, Any] | None
    items: Any
    # A digest of what the walk did not take apart.
    seal: object = None


class Picture:
    """The objects of one call. `package` is that of its function, which is the script's own even if it is installed."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.copies: dict[int, Copy] = {}
        # None stands for a path that several objects have, as those in a set do.
        self.at: dict[str, Copy | None] = {}
        self._around: set[int] = set()
        self._name: Name = ("", "")
        self._left = 0

    def root(self, holder: Any, path: str) -> Copy:
        """Keep a copy of `self` or its class. Wherever else the walk comes to it, it counts by its type."""
        self._around.add(id(holder))
        copy = Copy(holder, path, set(), False, attributes_of(holder, self.package), items_of(holder))
        self.copies[id(holder)] = self.at[path] = copy
        return copy

    def members(self, part: str, values: Mapping[str, Any], path: str) -> dict[str, object]:
        """The picture of each of these, in JSON's own types."""
        found: dict[str, object] = {}
        cells = {id(value) for value in values.values() if type(value) is types.CellType}
        for name in sorted(values):
            # A function in a closure often has the same variables, which must count under their own names only.
            self._around = (self._around | cells) - (cells & {id(values[name])})
            self._name, self._left = (part, name), _MAX_VALUES
            found[name] = self._of(values[name], f"{path}.{name}", name, credentials.names_a_secret(name), 0)
        return found

    def _of(self, value: Any, path: str, name: str, is_secret: bool, depth: int) -> object:
        if type(value) in ATOMS:
            return None if self._name[0] == "args" else _atom(value, name, is_secret)
        if id(value) in self._around:
            return _by_type(value)
        self._around.add(id(value))
        try:
            return self._of_object(value, path, name, is_secret, depth + 1)
        except Exception:  # a class can make even looking at its objects fail
            return _by_type(value)
        finally:
            self._around.remove(id(value))

    def _of_object(self, value: Any, path: str, name: str, is_secret: bool, depth: int) -> object:
        kind: type = type(value)
        items = items_of(value)
        attributes = attributes_of(value, self.package) if is_open(kind, self.package) else None
        copy = self.copies.setdefault(id(value), Copy(value, path, set(), is_secret, attributes, items))
        copy.names.add(self._name)
        self.at[path] = copy if self.at.get(path, copy) is copy else None
        if attributes is None and items is None:
            copy.seal = seal_of(copy, self.package)
            return _single(value, name, is_secret)
        size = len(attributes or ()) + len(items or ())
        if size > self._left or depth > MAX_DEPTH:
            copy.seal = seal_of(copy, self.package)
            return copy.seal or f"<{size} values>"
        self._left -= size
        if attributes is None:
            return self._of_items(items, path, name, is_secret, depth)
        if kind is types.CellType:
            return self._of(attributes.get("cell_contents"), path + "()", name, is_secret, depth)
        attributes = counted(value, attributes, self.package)
        # Each field of a record such as `credentials` says for itself whether it is the secret or the user's name.
        shown = [self._of_items(attributes, path + ".", name, is_secret and not is_record(kind), depth)]
        if items is not None:
            shown.append(self._of_items(items, path, name, is_secret, depth))
        return [_by_type(value), *shown]

    def _of_items(self, items: Any, path: str, name: str, is_secret: bool, depth: int) -> object:
        if type(items) is set:
            return sorted((self._of(item, path + "{}", name, is_secret, depth) for item in items), key=encoded)
        if type(items) is list:
            is_secret = is_secret or credentials.is_header(items)
            return [self._of(item, f"{path}[{n}]", name, is_secret, depth) for n, item in enumerate(items)]
        if type(items.get("PATH")) is str and items["PATH"] == os.environ.get("PATH"):  # a copy of the environment
            items = {key: item for key, item in items.items() if os.environ.get(str(key)) != item}
        found = {}
        for key, item in items.items():
            shown = _atom(key, "", False) if type(key) in ATOMS else self._of(key, path + "{}", "", False, depth)
            text = shown if type(shown) is str else encoded(shown)
            found[text] = self._of(item, f"{path}[{text}]", text, is_secret or credentials.names_a_secret(text), depth)
        return dict(sorted(found.items()))


def is_record(kind: type) -> bool:
    return is_model(kind) or dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__")


@functools.lru_cache(4096)
def is_own(module: str, package: str) -> bool:
    """Whether a module is the script's own, and no library's."""
    top = module.partition(".")[0]
    if top in ("__main__", "__mp_main__") or top not in sys.modules:  # or it was loaded from a path
        return True
    path = getattr(sys.modules.get(module), "__file__", None) or _STANDARD
    is_library = path.startswith(_STANDARD) or f"-packages{os.sep}" in path
    return top != "activegraph_cli" and (not is_library or (top == package and top not in sys.stdlib_module_names))


@functools.lru_cache(4096)
def is_open(kind: type, package: str) -> bool:
    """Whether the attributes of its objects are data. Those of a client, a lock or a logger are not."""
    if issubclass(kind, (enum.Enum, type, BaseException, str, int, float)) or hasattr(kind, "get_secret_value"):
        return False
    is_holder = kind in (types.CellType, types.FunctionType, types.MethodType, functools.partial)
    return is_holder or is_record(kind) or is_own(kind.__module__, package) or _name_of(kind) in _HOLDERS


def attributes_of(value: Any, package: str, is_whole: bool = False) -> dict[str, Any]:
    """A copy of an object's attributes, a class's variables, or what a function holds."""
    kind: Any = type(value)
    found: dict[str, Any] = {}
    if kind is types.FunctionType:
        return dict(cells_of(value, package)) | ({"defaults": value.__defaults__} if value.__defaults__ else {})
    if kind is types.MethodType:
        return {"self": value.__self__}
    if kind is functools.partial:
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if issubclass(kind, type):
        for base in reversed(value.__mro__):
            found.update(vars(base) if is_own(base.__module__, package) else {})
        return {name: each for name, each in found.items() if _is_variable(name, each)}
    with suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for name, slot in slots_of(kind).items():
        with suppress(AttributeError, ValueError):  # it has no value yet
            found[name] = slot.__get__(value)
    for name in ("__pydantic_extra__", "__pydantic_private__"):
        found.update(found.pop(name, None) or {})
    found.pop("__orig_class__", None)
    if not (is_whole or is_own(kind.__module__, package) or kind is types.SimpleNamespace):
        return {name: each for name, each in found.items() if name[:1] != "_"}  # a library's own affairs
    if "_daemonic" in found or "_parent_pid" in found:
        return {name: each for name, each in found.items() if name not in _OF_A_WORKER}
    return found


def counted(value: Any, attributes: dict[str, Any], package: str) -> dict[str, Any]:
    """The attributes less those that a library has filled in, such as a message's id. Its next version has others."""
    kind: Any = type(value)
    if not (declared := _library_fields(kind, package)):
        return attributes
    given = value.__pydantic_fields_set__ if is_model(kind) else attributes
    unset = {n for n in declared & attributes.keys() if attributes[n] is None or n[0] == "_" or n not in given}
    return {n: each for n, each in attributes.items() if n not in unset or (n[0] != "_" and type(each) not in ATOMS)}


@functools.lru_cache(1024)
def _library_fields(kind: type, package: str) -> set[str]:
    """The fields of a record that a library has declared."""
    bases = [base for base in kind.__mro__ if not is_own(base.__module__, package)] if is_record(kind) else []
    return {name for base in bases for name in inspect.get_annotations(base)}


def _is_variable(name: str, value: Any) -> bool:
    """Whether a member of a class is a variable, and no method or machinery."""
    is_machinery = name[0] == name[-1] == "_" or name in ("_abc_impl", "model_config", "_is_protocol")
    return not (is_machinery or callable(value) or hasattr(type(value), "__get__"))


@functools.lru_cache(1024)
def slots_of(kind: type) -> dict[str, Any]:
    if kind is types.CellType:
        return {"cell_contents": vars(kind)["cell_contents"]}
    members = [pair for base in kind.__mro__ if "__slots__" in vars(base) for pair in vars(base).items()]
    return {n: slot for n, slot in members if type(slot) is types.MemberDescriptorType and "fields_set" not in n}


def items_of(value: Any) -> Any:
    """What a container holds, as a new list, dict or set, or None. No other thread can come in between."""
    kind = type(value)
    if kind is list or kind is dict:
        return value.copy()
    if issubclass(kind, (dict, types.MappingProxyType)):
        return dict(
            list(value.items()) if issubclass(kind, (OrderedDict, types.MappingProxyType)) else dict.items(value)
        )
    if issubclass(kind, (set, frozenset)):
        return set(value)
    return list(value) if issubclass(kind, (list, tuple, deque, bytearray)) else None


def layers_of(function: Any) -> list[Any]:
    """A function, and those within it by `functools.wraps`, from the outermost."""
    layers = [function]
    with suppress(AttributeError):
        while len(layers) < MAX_DEPTH:
            layers.append(object.__getattribute__(layers[-1], "__wrapped__"))
    return layers


def cells_of(function: Any, package: str) -> dict[str, types.CellType]:
    """The variables of a function and of those that it wraps, as far as they are the script's own."""
    found, layers = {}, layers_of(function)
    for layer in layers:
        if type(layer) is types.FunctionType and is_own(layer.__globals__.get("__name__", ""), package):
            for name, cell in zip(layer.__code__.co_freevars, layer.__closure__ or (), strict=True):
                held = attributes_of(cell, package).get("cell_contents")
                if name != "__class__" and not any(held is each for each in layers):
                    found[name] = cell
    return found


def seal_of(copy: Copy, package: str) -> object:
    """Something that differs once an object that was not taken apart has changed, or None if that cannot be seen."""
    value, kind = copy.value, type(copy.value)
    with suppress(Exception):
        if copy.attributes is not None or copy.items is not None:
            return _digest_of_all([copy.attributes, copy.items], package)
        if kind is io.StringIO or kind is io.BytesIO:
            return hash(value.getvalue())
        if kind.__module__ in ("queue", "_queue", "asyncio.queues"):
            return value.qsize()
        if _name_of(kind) in ("random.Random", "itertools.count"):
            return hash(value.getstate()) if kind.__module__ == "random" else repr(value)
        if kind.__module__ == "builtins":
            return operator.length_hint(value)  # an iterator
        if issubclass(kind, Mapping) and copy.path.startswith("args"):
            return _digest_of_all(dict(value), package)
        return _digest_of_array(value)
    return None


def digest(text: str) -> str:
    """What stands for a large value. The folder is left out here, since nothing can be masked in a digest."""
    return credentials.digest_of(text.replace(_FOLDER, ".") if len(_FOLDER) > 1 else text)


def _digest_of_all(held: list[Any] | dict[Any, Any], package: str) -> str:
    """The digest of data that is too large to walk. orjson reads it many times as fast, to a depth of 255."""
    seen: dict[int, object] = {}

    def plain(value: Any) -> object:
        if isinstance(value, (set, frozenset)):
            return sorted(repr(each) if type(each) in ATOMS else _by_type(each) for each in value)
        kind: type = type(value)
        if not is_open(kind, package):
            return items_of(value) or _single(value, "", False)
        if id(value) in seen:
            return None
        seen[id(value)] = value
        return [attributes_of(value, package), items_of(value)]

    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
    return digest(orjson.dumps(held, plain, options).decode())


def _digest_of_array(value: Any) -> str | None:
    library = type(value).__module__.partition(".")[0]
    if library == "pandas" and hasattr(value, "to_csv"):
        return digest(value.to_csv())
    if library == "array" or (library == "numpy" and hasattr(value, "dtype") and not value.dtype.hasobject):
        return digest(f"{getattr(value, 'shape', '')} {sha3(value.tobytes()).hex()}")
    return None


def _single(value: Any, name: str, is_secret: bool) -> object:
    """An object that holds no others: its text if it is a value, such as a date or a path, and otherwise its type."""
    kind = type(value)
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{value._name_}"
    for base in (str, int, float, bytes):
        if issubclass(kind, base):
            return _atom(base.__getnewargs__(value)[0], name, is_secret)
    if kind is datetime.timedelta and value.microseconds % 1000:
        return _TIME
    if (kind.__module__ in _TEXTS or _name_of(kind) in _TEXTS) and " at 0x" not in (text := str(value)):
        return _atom(text, name, is_secret)
    if kind.__module__.startswith("email.") and hasattr(value, "walk"):
        return _digest_of_mail(value)
    if _name_of(kind) == "string.Template":
        return _atom(value.template, name, is_secret)
    return _digest_of_array(value) or _by_type(value)


def _digest_of_mail(message: Any) -> str:
    """A mail counts by its headers and its texts, less what is new in each one: the date, the id and the boundaries."""
    parts = []
    for part in message.walk():
        headers = [f"{n}: {v}" for n, v in part.items() if n.lower() not in ("date", "message-id", "content-type")]
        parts += [*headers, "" if part.is_multipart() else str(part.get_payload())]
    return digest("\n".join(parts))


def _atom(value: Any, name: str, is_secret: bool) -> object:
    if type(value) is str or type(value) is bytes:
        if is_secret:
            return credentials.hidden(value if isinstance(value, str) else value.decode("latin-1"))
        return _long_text(value) if len(value) > MAX_CHARS else _text(value, name)
    if type(value) is not float:
        return hex(value) if type(value) is int and value.bit_length() > 256 else value
    if not math.isfinite(value):
        return repr(value)
    # A clock's reading is new in each run. It has more decimals than a time that a person gives.
    is_clock = (
        round(value, 1) != value if 1.7e9 < value < 4e9 else round(value, 3) != value and _CLOCK_NAME.search(name)
    )
    return _TIME if is_clock else value


@functools.lru_cache(16384)
def _text(value: str | bytes, name: str) -> str:
    text = credentials.without_credentials(value if isinstance(value, str) else value.decode("latin-1"))
    return digest(text) if may_be_key(name, text) else _CLOCK_TEXT.sub(_TIME, text)


@functools.lru_cache(256)
def _long_text(value: str | bytes) -> str:
    return digest(value if isinstance(value, str) else value.decode("latin-1"))


def _by_type(value: Any) -> str:
    kind = type(value)
    if issubclass(kind, (type, types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType)):
        return f"<{kind.__name__} {getattr(value, '__name__', '')}>"
    return f"<{kind.__name__}>"


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"
