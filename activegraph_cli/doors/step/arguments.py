"""The arguments of a step's call, as its request holds them."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from activegraph_cli.doors.step.values import as_json, is_model
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import Raw


class Arguments:
    """Binds the calls of one function. `Signature.bind` is slow, and so is left the unusual ones and the faulty."""

    def __init__(self, step: str, signature: inspect.Signature, ignored: Collection[str]) -> None:
        self._step = step
        self._signature = signature
        every = signature.parameters.values()
        self._positional = [each.name for each in every if each.kind is each.POSITIONAL_OR_KEYWORD]
        self._named = {*self._positional, *(each.name for each in every if each.kind is each.KEYWORD_ONLY)}
        self._required = {each.name for each in every if each.default is each.empty}
        self._is_simple = len(self._named) == len(every)
        empty: dict[object, object] = {inspect.Parameter.VAR_POSITIONAL: [], inspect.Parameter.VAR_KEYWORD: {}}
        self._defaults = {each.name: empty.get(each.kind, each.default) for each in every if each.name not in ignored}
        self.changeable_defaults = {
            each.name: each.default for each in every if type(each.default) in (list, dict, set)
        }

    def of_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Raw]:
        """The JSON of each argument that is not ignored, in the order of the signature."""
        passed, texts = self.bound(args, kwargs), {}
        for name, default in self._defaults.items():
            if name in passed:
                try:
                    texts[name] = Raw(as_json(passed[name], name))
                except InvalidError as error:
                    error.message += f"; if it is no part of the request, give @step(ignore=[{name!r}])"
                    if name == next(iter(self._signature.parameters)):
                        error.message += ", and if it is a method's object, name it `self`"
                    raise error.at(f"the arguments of {self._step}") from None
            elif _is_data(default):
                with suppress(InvalidError):
                    texts[name] = Raw(as_json(default, name))
        return texts

    def bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments that a call passes, by name."""
        if self._is_simple:
            passed = dict(zip(self._positional, args, strict=False), **kwargs)
            if len(passed) == len(args) + len(kwargs) and self._required <= passed.keys() <= self._named:
                return passed
        return self._signature.bind(*args, **kwargs).arguments


def _is_data(default: Any, levels: int = 32) -> bool:
    """Whether a default counts in a request. One such as `print` or `datetime.now()` tells no two calls apart."""
    if default is None or isinstance(default, (str, int, float)) or is_model(type(default)):
        return True
    if dataclasses.is_dataclass(type(default)):
        default = [getattr(default, field.name) for field in dataclasses.fields(default)]
    elif isinstance(default, Mapping) and all(isinstance(key, str) for key in default):
        default = list(default.values())
    return levels > 0 and isinstance(default, (list, tuple)) and all(_is_data(item, levels - 1) for item in default)
