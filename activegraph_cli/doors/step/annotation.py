"""The annotation of a step's result: whether it can be recorded, and building a value of it from JSON.

Pydantic's `TypeAdapter` does the building. But Python does not hold a value to its annotation, and pydantic does. So
where the adapter refuses a value or changes it, the value is taken apart, and each part is tried by itself.

The log never names the class to build. That comes from the annotation, which is the script's own code.
"""

from __future__ import annotations

import copy
import dataclasses
import enum
import inspect
import json
import numbers
import types
import typing
import warnings
from collections import abc
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from decimal import Decimal
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from activegraph_cli.doors.step.values import SEQUENCES, as_json, is_model
from activegraph_cli.jsontext.native import encoded, from_json

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema

_SCALARS = (str, int, float, bool, type(None))
_UNIONS = (typing.Union, types.UnionType)
_QUALIFIERS = (typing.Annotated, typing.Required, typing.NotRequired, typing.Final)
_ANYTHING = (Any, object, inspect.Signature.empty)
_NEVER_DATA = (abc.Iterator, abc.AsyncIterable, abc.Awaitable, type)
# A dataclass or a model may be one of these as well.
_NEVER_DATA_ITSELF = (abc.Callable, AbstractContextManager, AbstractAsyncContextManager)


def result_hint(function: Any) -> Any:
    """The evaluated annotation of a function's result."""
    holder = types.SimpleNamespace(__annotations__={"return": inspect.signature(function).return_annotation})
    function, names = inspect.unwrap(function), dict[str, Any]()
    if inspect.isfunction(function):
        with suppress(ValueError):  # a variable of its closure has no value yet
            names.update(inspect.getclosurevars(function).nonlocals)
    return _filled_in(_hints(holder, getattr(function, "__globals__", {}), names).get("return", Any), {})


def _hints(holder: object, global_names: dict[str, Any] | None, names: dict[str, Any]) -> dict[str, Any]:
    """Evaluated annotations. A name that is not there at run time, as under TYPE_CHECKING, counts as Any."""
    while True:
        try:
            return typing.get_type_hints(holder, global_names, names)
        except NameError as fault:
            if not fault.name or fault.name in names:
                return {}
            names = names | {fault.name: Any}
        except (TypeError, AttributeError, SyntaxError, ValueError):
            return {}


def _filled_in(hint: Any, given: dict[Any, Any]) -> Any:
    """A type, with what its type variables stand for. One that is not `given` may be anything."""
    if isinstance(hint, typing.TypeVar):
        return given.get(hint, Any)
    if typing.get_origin(hint) and (variables := getattr(hint, "__parameters__", ())):
        with suppress(TypeError):  # one of them stands for the parameters of a Callable
            return hint[tuple(given.get(variable, Any) for variable in variables)]
    return hint


class Annotation:
    """One type. `kind` is its class, without any parameters.

    With `was_plain_json`, the values never were objects. So a model's validators are yet to have their effect, and a
    string is known to have been a string.
    """

    def __init__(self, hint: Any, was_plain_json: bool = False) -> None:
        while typing.get_origin(hint) in _QUALIFIERS or isinstance(hint, typing.NewType):
            hint = getattr(hint, "__supertype__", None) or typing.get_args(hint)[0]
        self._was_plain_json = was_plain_json
        self._hint = type(None) if hint is None else hint
        self.kind: Any = typing.get_origin(self._hint) or self._hint

    @cached_property
    def is_plain(self) -> bool:
        """Whether JSON's own values are of this type already, so that pydantic need not be loaded."""
        if self.kind in (*_SCALARS, *_ANYTHING):
            return True
        if self.kind is dict and self._parameters and self._parameters[0].kind not in (str, Any):
            return False
        return self.kind in (list, dict, *_UNIONS) and all(each.is_plain for each in self._parameters)

    def unrecordable_part(self, seen: tuple[Any, ...] = ()) -> str | None:
        """The name of a type within this one that has no JSON, if there is one. `seen` are the classes around it."""
        if self.kind in _UNIONS:
            found = [each.unrecordable_part(seen) for each in self._parameters]
            # A class may be a library's, and have a field that could hold anything but in practice holds data.
            may_be_data = seen and None in found and not self._holds_secret
            return None if may_be_data else next(filter(None, found), None)
        if self.is_plain or self.kind in seen or not isinstance(self.kind, type):
            return None
        if (
            issubclass(self.kind, _NEVER_DATA)
            or self.kind in _NEVER_DATA_ITSELF
            or hasattr(self.kind, "get_secret_value")
        ):
            return str(self.kind.__qualname__)
        for each in self._parameters:
            if part := each.unrecordable_part(seen):
                return part
        if issubclass(self.kind, _SCALARS) or (self._schema and not self._holds_secret):
            return None
        if self._fields is None:
            has_json = issubclass(self.kind, (*SEQUENCES, abc.Mapping, bytes, bytearray))
            return None if has_json or self._is_interface else str(self.kind.__qualname__)
        for name, field in self._fields.items():
            if not self._has_serializer(name) and (part := field.unrecordable_part((*seen, self.kind))):
                return f"{part} (in {self.kind.__qualname__}.{name})"
        return None

    def build(self, value: Any, class_name: object = None) -> Any:
        """A JSON value as this type, as far as it fits. Of a union, the member called `class_name` is preferred."""
        if value is None or self.kind in _ANYTHING:
            return value
        if self.kind in _UNIONS:
            members = [each for each in self._parameters if each.kind is not type(None)]
            wanted = class_name or ("str" if type(value) is str else None)
            named = [each for each in members if getattr(each.kind, "__qualname__", "") == wanted]
            if len(chosen := named or members) == 1:
                return chosen[0].build(value, class_name)
        # The script's own validators and constructors may raise anything.
        with suppress(Exception):
            built = self._validated(value)
            is_new_model = is_model(self.kind) and (self._was_plain_json or class_name == "dict")
            if is_new_model or _has_json(built, value) or self._may_respell(value):
                return built
        with suppress(Exception):
            return self._from_parts(value)
        return value

    def _validated(self, value: Any) -> Any:
        if self._was_plain_json:  # in JSON's mode, `date | str` would make a date of a string
            with suppress(ValueError):
                return self._adapter.validate_python(copy.deepcopy(value), by_name=True)
        return self._adapter.validate_json(encoded(value), by_name=True)

    def _may_respell(self, value: object) -> bool:
        """Whether the adapter's value counts even if its JSON is another, as that of a time which `settle` gave is."""
        is_single = type(value) is str and self.kind not in _SCALARS and not self._parameters
        return is_single or self.kind is Decimal or getattr(self.kind, "__pydantic_root_model__", False)

    def _from_parts(self, value: Any) -> Any:
        """Build a value without checking it. This raises if it has not even the shape of the type."""
        kind, fields, parameters = self.kind, self._fields or {}, self._parameters or [Annotation(Any)]
        if kind in _UNIONS:
            tried = [built for each in parameters if (built := each.build(value)) is not value]
            return next((built for built in tried if _has_json(built, value)), tried[0])
        if kind is typing.Literal or issubclass(kind, enum.Enum):  # pydantic finds no tuple, and no Enum in a Literal
            return next(choice for choice in typing.get_args(self._hint) or kind if _has_json(choice, value))
        if kind in (bytes, bytearray):
            return kind(value, "utf-8", "surrogateescape")
        if isinstance(value, list) and issubclass(kind, tuple) and fields:
            return kind._make(field.build(item) for field, item in zip(fields.values(), value, strict=True))
        if isinstance(value, list) and self._is_container and not issubclass(kind, abc.Mapping):
            if kind is not tuple or not self._parameters or ... in typing.get_args(self._hint):
                parameters = parameters[:1] * len(value)
            items = [each.build(item) for each, item in zip(parameters, value, strict=True)]
            return items if inspect.isabstract(kind) else kind(items)
        if self._fields is None and issubclass(kind, abc.Mapping):
            return {parameters[0]._build_key(key): parameters[-1].build(member) for key, member in value.items()}
        if self._fields is None:
            return value
        members = {name: fields[name].build(member) if name in fields else member for name, member in value.items()}
        if is_model(kind):  # the providers' SDKs build theirs without validation, from whatever a server has sent
            return kind.model_construct(**members)
        return _dataclass(kind, members) if dataclasses.is_dataclass(kind) else members

    def _build_key(self, key: str) -> Any:
        """A key that was no string is the text of its JSON."""
        built = self.build(key)
        if type(built) is str and self.kind not in (str, *_ANYTHING, *_UNIONS):
            with suppress(ValueError):
                return self.build(from_json(key))
        return built

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        from pydantic import TypeAdapter

        # A class with fields has a configuration of its own, and pydantic refuses another.
        return TypeAdapter(self._hint, config={"allow_inf_nan": True} if self._fields is None else None)

    @cached_property
    def _schema(self) -> str:
        """The JSON Schema of what pydantic dumps for it, or "" if it has no JSON for it."""
        with warnings.catch_warnings(action="ignore"), suppress(Exception):
            if schema := self._adapter.json_schema(mode="serialization", schema_generator=_schema_generator()):
                return json.dumps(schema, default=str)
        return ""

    @property
    def _holds_secret(self) -> bool:
        """Whether a part of it is a secret, for which pydantic dumps asterisks."""
        return '"writeOnly": true' in self._schema

    def _has_serializer(self, name: str) -> bool:
        """Whether it is a model that writes this field in a way of its own, and so may write even a secret."""
        serializers = self.kind.__pydantic_decorators__.field_serializers.values() if is_model(self.kind) else ()
        return any({name, "*"}.intersection(each.info.fields) for each in serializers)

    @property
    def _is_interface(self) -> bool:
        """Whether it says only what a value can do, as a Protocol or `Number` does. The value may well be data."""
        return inspect.isabstract(self.kind) or typing.Protocol in self.kind.__bases__ or self.kind is numbers.Number

    @property
    def _is_container(self) -> bool:
        is_abstract = self.kind in (abc.Iterable, abc.Collection)
        return is_abstract or issubclass(self.kind, (abc.Sequence, abc.Set, abc.Mapping))

    def _part(self, hint: Any) -> Annotation:
        return Annotation(hint, self._was_plain_json)

    @cached_property
    def _parameters(self) -> list[Annotation]:
        return [self._part(each) for each in typing.get_args(self._hint) if each is not ...]

    @cached_property
    def _fields(self) -> dict[str, Annotation] | None:
        """The fields of a model, a dataclass, a TypedDict or a NamedTuple, or None for any other type."""
        kind = self.kind
        if is_model(kind):
            return {
                name: self._part(field.annotation) for name, field in kind.model_fields.items() if not field.exclude
            }
        if dataclasses.is_dataclass(kind):
            names = [field.name for field in dataclasses.fields(kind)]
        elif hasattr(kind, "_fields") or hasattr(kind, "__required_keys__"):
            names = getattr(kind, "_fields", [])
        else:
            return None
        hints = _hints(kind, None, {kind.__name__: kind})
        given = dict(zip(getattr(kind, "__parameters__", ()), typing.get_args(self._hint), strict=False))
        return {name: self._part(_filled_in(hints.get(name, Any), given)) for name in names or hints}


@cache
def _schema_generator() -> type[GenerateJsonSchema]:
    """Pydantic's, except that a serializer which does not say what it returns is trusted to return JSON."""
    from pydantic.json_schema import GenerateJsonSchema

    class Trusting(GenerateJsonSchema):
        def ser_schema(self, schema: Any) -> Any:
            described = super().ser_schema(schema)
            if not described and schema["type"] == "function-plain":
                return {"title": "anything"}
            return described

    return Trusting


def _has_json(built: object, value: object) -> bool:
    """Whether what was built would be recorded as the very JSON that it was built from."""
    return as_json(built, "it", is_result=True) == encoded(value)


def _dataclass(kind: Any, members: dict[str, Any]) -> object:
    """A dataclass with exactly these values, on which its `__post_init__` has had its effect once already."""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    given = {name: member for name, member in members.items() if name in fields}
    try:
        built = kind(**copy.deepcopy({name: member for name, member in given.items() if fields[name].init}))
    except Exception:  # it takes an argument that is no field, or refuses what it has itself made of one
        if given.keys() != fields.keys():
            raise
        built = object.__new__(kind)
    for name, member in given.items():
        object.__setattr__(built, name, member)
    return built
