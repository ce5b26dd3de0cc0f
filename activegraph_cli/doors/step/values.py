"""A step's arguments and result as JSON, which is the same in every process. No annotation has a say in it."""

from __future__ import annotations

import dataclasses
import enum
import json
import math
import os
import sys
from collections import abc, deque
from contextlib import suppress
from typing import Any

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.jsontext.native import encoded, is_plain
from activegraph_cli.log.packing import MAX_DEPTH

# What pydantic dumps for a secret.
_ASTERISKS = "*" * 10
_DUMPING = {"by_alias": False, "round_trip": True, "warnings": False}
_SETS = (set, frozenset)
SEQUENCES = (list, tuple, deque, *_SETS)


def as_json(value: object, path: str, is_result: bool = False) -> str:
    """A value's JSON. What has none is refused, with its path.

    NaN and the infinities become strings in a result, since the function has run by then and must be recorded.
    """
    return encoded(value if is_plain(value) else _plain(value, path, is_result, 0))


def is_model(kind: object) -> bool:
    pydantic = sys.modules.get("pydantic")
    return bool(pydantic and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel))


def is_record(value: object) -> bool:
    """Whether it is a dataclass or a model."""
    return is_model(type(value)) or dataclasses.is_dataclass(type(value))


def _plain(value: Any, path: str, is_result: bool, depth: int) -> object:
    """A value in JSON's own types."""
    if isinstance(value, float) and not math.isfinite(value):
        if not is_result:
            raise InvalidError(f"{path} is {'NaN' if math.isnan(value) else 'infinite'}, which JSON cannot hold")
        return json.dumps(value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if depth > MAX_DEPTH - 4:
        raise InvalidError(f"{path.partition('.')[0].partition('[')[0]} is nested too deeply, or holds itself")
    if is_model(type(value)):
        value = _dumped(value, path, is_result)
    elif dataclasses.is_dataclass(type(value)):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, enum.Enum):
        return _plain(value.value, path, is_result, depth + 1)
    if isinstance(value, abc.Mapping):
        members = {_key(key, path): _plain(item, f"{path}.{key}", is_result, depth + 1) for key, item in value.items()}
        if len(members) < len(value):
            raise InvalidError(f"{path} has two keys that are the same in JSON")
        return members
    if isinstance(value, SEQUENCES):
        items = [_plain(item, f"{path}[{n}]", is_result, depth + 1) for n, item in enumerate(value)]
        # The order of a set differs from process to process.
        return sorted(items, key=encoded) if isinstance(value, _SETS) else items
    return _single(value, path)


def _key(key: object, path: str) -> str:
    return _text_of(_plain(key, f"a key of {path}", True, 1))


def _dumped(model: Any, path: str, is_result: bool) -> object:
    """What a model dumps, with its own serializers and its extra fields."""
    try:
        dump = json.loads(model.model_dump_json(**_DUMPING))
    except ValueError:  # as for bytes that are not UTF-8
        try:
            return model.model_dump(**_DUMPING)
        except (ValueError, TypeError) as fault:
            raise InvalidError(f"{path} is a {type(model).__name__} that JSON cannot hold: {fault}") from None
    return _mended(dump, model, path, is_result)


def _mended(dump: Any, value: Any, path: str, is_result: bool) -> object:
    """Pydantic's dump of `value`, with its sets sorted. A result also keeps its infinities, and may hide no secret."""
    if type(dump) is type(value) and not isinstance(dump, (dict, list)):
        return dump
    if getattr(value, "__pydantic_root_model__", False):
        value = value.root
    if is_result and dump is None and isinstance(value, float) and not math.isfinite(value):
        return value
    if is_result and _hides_secret(dump, value):
        raise InvalidError(f"{path} holds a {type(value).__name__}, which would come back as {quoted(dump)}")
    places: abc.Iterable[tuple[Any, object]] = ()
    if isinstance(dump, dict) and is_record(value):
        members = _members_of(value)
        places = ((name, members[name]) for name in dump if name in members)
    elif isinstance(dump, dict) and isinstance(value, abc.Mapping):
        places = zip(dump, value.values(), strict=False)
    elif isinstance(dump, list) and isinstance(value, SEQUENCES):
        places = zip(range(len(dump)), value, strict=False)
    for place, inner in places:
        dump[place] = _mended(dump[place], inner, path, is_result)
    if isinstance(dump, list) and isinstance(value, _SETS) and not _has_fixed_hashes(value):
        dump.sort(key=lambda item: (_text_of(item), isinstance(item, str)))
    return dump


def _members_of(record: Any) -> dict[str, object]:
    """The values of a dataclass or a model, by the names that its dump gives them."""
    if not is_model(type(record)):
        return {field.name: getattr(record, field.name, None) for field in dataclasses.fields(record)}
    if record.__pydantic_decorators__.model_serializers:  # it may have moved its fields
        with suppress(ValueError, TypeError):
            return dict(record.model_dump(**_DUMPING))
    return {**vars(record), **(record.__pydantic_extra__ or {})}


def _hides_secret(dump: object, value: Any) -> bool:
    """Whether the value is a secret, and the dump only what is shown in its place."""
    return hasattr(value, "get_secret_value") and dump in (_ASTERISKS, str(value)) and bool(value.get_secret_value())


def _has_fixed_hashes(items: abc.Iterable[object]) -> bool:
    """Whether they hash alike in every process. A set of such keeps its order, which identifies a recorded step."""
    from numbers import Number
    from uuid import UUID

    return all(
        _has_fixed_hashes(item) if isinstance(item, (tuple, frozenset)) else isinstance(item, (Number, UUID))
        for item in items
    )


def _text_of(plain: object) -> str:
    return str.__str__(plain) if isinstance(plain, str) else encoded(plain)


def _single(value: object, path: str) -> object:
    """The JSON of a value that holds no others, such as a datetime, a Decimal or a UUID."""
    if value is None or isinstance(value, (str, int, float)):  # what a root model holds
        return value
    if isinstance(value, (bytes, bytearray)):  # not base64, in which a secret would escape redaction
        return value.decode(errors="surrogateescape")
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    # Pydantic would use up an iterator, and write asterisks for a secret.
    if not isinstance(value, (abc.Iterator, type)) and not hasattr(value, "get_secret_value"):
        from pydantic_core import to_jsonable_python

        try:
            return to_jsonable_python(value)
        except ValueError:
            pass
    raise InvalidError(f"{path} is a {type(value).__name__}, which JSON cannot hold")
