"""What a step returns: the fields that record it, and the value that those are served as."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

from activegraph_cli.doors.step.annotation import Annotation, result_hint
from activegraph_cli.doors.step.values import as_json, is_record
from activegraph_cli.errors import InvalidError, shortened
from activegraph_cli.jsontext import Raw
from activegraph_cli.jsontext.native import encoded, from_json, is_plain

# As a float, a complex number and a Decimal show it.
_NAN = re.compile(r"\b(?:nanj?|s?NaN)\b")


class Results:
    """The results of one function. An annotation that cannot be recorded is refused here, before the function runs."""

    def __init__(self, step: str, function: Callable[..., Any], warn: Callable[[str], None]) -> None:
        self._step = step
        self._warn = warn
        self._has_warned = False
        hint = result_hint(function)
        self._annotation = Annotation(hint)
        self._for_plain_json = Annotation(hint, was_plain_json=True)
        if part := self._annotation.unrecordable_part():
            raise InvalidError(
                f"{step} was not run: its result is annotated with {part}, which cannot be recorded",
                hint="return what describes it, as JSON values, a dataclass or a model, and annotate that",
            )

    def recorded(self, result: object) -> tuple[dict[str, object], Any]:
        """The fields of the response, and what a resume will be served, so that the script takes one path both times.

        If the result cannot be recorded, the fields have an `error`.
        """
        named = {}
        if is_plain(result):
            text = encoded(result)
        elif inspect.isawaitable(result):
            return self.unrecorded("result is awaitable; put @step on the `async def` itself"), None
        else:
            try:
                text, named = as_json(result, "result", is_result=True), {"class": type(result).__qualname__}
            except InvalidError as error:
                return self.unrecorded(error.message), None
        returned = self.served({"result": from_json(text), **named})
        if named or not self._annotation.is_plain:
            self._warn_if_changed(result, returned)
        return {"exit": 0, "result": Raw(text), **named}, returned

    def unrecorded(self, reason: str) -> dict[str, object]:
        return {"error": f"{self._step} has run, and is not recorded: {reason}", "recorded": False}

    def served(self, fields: dict[str, Any]) -> Any:
        """The value of a response. It has a `class` if the result was more than plain JSON."""
        result, class_name = fields.get("result"), fields.get("class")
        if class_name and "given" not in fields:
            return self._annotation.build(result, class_name)
        return result if self._annotation.is_plain else self._for_plain_json.build(result, class_name)

    def _warn_if_changed(self, result: object, returned: object) -> None:
        if self._has_warned or (is_record(returned) and not is_record(result)):
            return  # a dict that becomes the annotated class is as meant
        if not _is_same(returned, result):
            self._has_warned = True
            self._warn(
                f"{self._step} returned {shortened(repr(result), 80)}, which comes back from the log as "
                f"{shortened(repr(returned), 80)}; annotate its result, so that it comes back as it was"
            )


def _is_same(one: object, other: object) -> bool:
    try:
        # NaN equals nothing. Otherwise a repr is not enough, since it leaves out a model's private attributes.
        return bool(one == other) or ((shown := repr(one)) == repr(other) and bool(_NAN.search(shown)))
    except (ValueError, ArithmeticError):  # a signalling NaN cannot be compared
        return False
