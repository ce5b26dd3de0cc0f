"""A step's arguments and result as JSON, and the result back as the type with which the function is annotated.

The log never names the class to build. That comes from the annotation, which is the script's own code.
"""

from __future__ import annotations

import dataclasses
import enum
import inspect
import json
import sys
import types
import typing
from collections import abc
from typing import Any

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext.native import to_json
from activegraph_cli.log.packing import MAX_DEPTH

_WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired, typing.Final)
_SCALARS = {str: (str,), int: (int,), float: (int, float), bool: (bool,), type(None): (type(None),)}


class _Mismatch(Exception):
    """A value that is not of an annotated type."""


def as_json(value: object, path: str) -> str:
    """What JSON cannot hold is refused, with its path."""
    return to_json(_plain(value, path, 0), path)


def class_name(value: object) -> str | None:
    """The name of a dataclass or a model, which tells the members of a union apart."""
    return type(value).__qualname__ if _is_model(type(value)) or dataclasses.is_dataclass(type(value)) else None


def result_type(function: Any) -> object:
    """The annotation of a function's result. One that cannot be evaluated counts as none."""
    annotation = inspect.signature(function).return_annotation
    function = inspect.unwrap(function)
    try:
        names = inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}
        holder = types.SimpleNamespace(__annotations__={"return": annotation})
        return typing.get_type_hints(holder, getattr(function, "__globals__", {}), names)["return"]
    except (NameError, TypeError, AttributeError, SyntaxError, ValueError):
        return Any


def as_annotated(value: Any, annotation: Any, preferred: object = None) -> Any:
    """A JSON value as the annotated type. As in Python itself, an annotation that it does not fit changes nothing."""
    try:
        return _built(value, annotation, as_annotated, preferred)
    except _Mismatch:
        return value


def _is_model(kind: object) -> bool:
    pydantic = sys.modules.get("pydantic")
    return bool(pydantic and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel))


def _plain(value: Any, path: str, depth: int) -> object:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if depth > MAX_DEPTH - 4:
        raise InvalidError(f"{path.partition('.')[0].partition('[')[0]} is nested too deeply, or holds itself")
    if _is_model(type(value)):
        try:
            return json.loads(value.model_dump_json(by_alias=False, round_trip=True, warnings=False))
        except ValueError as fault:
            raise InvalidError(f"{path} is a {type(value).__name__} that JSON cannot hold: {fault}") from None
    if dataclasses.is_dataclass(type(value)):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, abc.Mapping):
        return {key: _plain(member, f"{path}.{key}", depth + 1) for key, member in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item, f"{path}[{n}]", depth + 1) for n, item in enumerate(value)]
    return value


def _strictly(value: Any, annotation: Any) -> Any:
    return _built(value, annotation, _strictly)


def _built(value: Any, annotation: Any, inner: abc.Callable[[Any, Any], Any], preferred: object = None) -> Any:
    """`inner` builds its parts."""
    origin, given = typing.get_origin(annotation), typing.get_args(annotation)
    kind = origin or (type(None) if annotation is None else annotation)
    if origin in _WRAPPERS or hasattr(annotation, "__supertype__") or type(annotation).__name__ == "TypeAliasType":
        meant = given[0] if origin else getattr(annotation, "__supertype__", None) or annotation.__value__
        return _built(value, meant, inner, preferred)
    if origin in (typing.Union, types.UnionType):
        return _first_fit(value, sorted(given, key=lambda member: getattr(member, "__qualname__", "") != preferred))
    if origin is typing.Literal:
        return _required(next(([choice] for choice in given if choice == value), None))[0]
    if not isinstance(kind, type) or kind in (Any, object, inspect.Signature.empty):
        return value
    if kind in _SCALARS:
        return _required(type(value) in _SCALARS[kind] and [value])[0]
    if issubclass(kind, enum.Enum):
        return _required([member for member in kind if member.value == value])[0]
    if _is_model(kind):
        return _model(kind, value, is_strict=inner is _strictly)
    if dataclasses.is_dataclass(kind):
        return _dataclass(kind, _members(value, kind, inner), is_strict=inner is _strictly)
    if issubclass(kind, abc.Mapping):
        _required(isinstance(value, dict))
        if hasattr(kind, "__required_keys__"):
            return _members(value, kind, inner)
        return {key: inner(member, given[-1] if given else Any) for key, member in value.items()}
    _required(isinstance(value, list) and (issubclass(list, kind) or issubclass(kind, tuple)))
    if fields := getattr(kind, "_fields", None):
        _required(len(fields) == len(value))
        return kind(**_members(dict(zip(fields, value, strict=True)), kind, inner))
    is_each = kind is tuple and given and given[-1] is not ...
    _required(not is_each or len(given) == len(value))
    items = [inner(item, given[n if is_each else 0] if given else Any) for n, item in enumerate(value)]
    return tuple(items) if issubclass(kind, tuple) else items


def _required(found: Any) -> Any:
    if not found:
        raise _Mismatch
    return found


def _first_fit(value: object, members: list[Any]) -> Any:
    for member in members:
        try:
            return _strictly(value, member)
        except _Mismatch:
            continue
    # As with `Order | None`, where one field is not as it is annotated.
    return as_annotated(value, next(member for member in members if member is not type(None)))


def _members(value: object, kind: type, inner: abc.Callable[[Any, Any], Any]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _Mismatch
    try:
        hints = typing.get_type_hints(kind, localns={kind.__name__: kind})
    except (NameError, TypeError):
        hints = {}
    return {name: inner(member, hints.get(name, Any)) for name, member in value.items()}


def _dataclass(kind: Any, members: dict[str, Any], is_strict: bool) -> object:
    fields = dataclasses.fields(kind)
    _required(members.keys() == {field.name for field in fields} or not is_strict)
    try:
        built = kind(**{field.name: members[field.name] for field in fields if field.init and field.name in members})
    except TypeError:  # it takes an argument that is no field
        _required(members.keys() >= {field.name for field in fields})
        built = object.__new__(kind)
    # Its __post_init__ has had its effect on these once already.
    for name in members.keys() & {field.name for field in fields}:
        object.__setattr__(built, name, members[name])
    return built


def _model(kind: Any, value: object, is_strict: bool) -> object:
    try:
        return kind.model_validate_json(json.dumps(value), by_name=True)
    except ValueError:
        # The providers' SDKs build their models without validation, from whatever a server has sent.
        _required(isinstance(value, dict) and not is_strict)
        return kind.model_construct(**typing.cast("dict[str, Any]", value))
