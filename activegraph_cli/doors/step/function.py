"""One call of a function that is a step: served from the log, or made and recorded."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any

from activegraph_cli.doors.step import exceptions, running
from activegraph_cli.doors.step.around import step_around, within_step
from activegraph_cli.doors.step.results import as_annotated, as_json, class_name, result_type
from activegraph_cli.errors import Error, HeldError, InvalidError, shortened
from activegraph_cli.jsontext import Raw, byte_length, member_texts
from activegraph_cli.jsontext.native import from_json
from activegraph_cli.log.calls import FUNCTION
from activegraph_cli.log.usage import figures_in
from activegraph_cli.steps.answers import Terms
from activegraph_cli.steps.call import Call

if TYPE_CHECKING:
    from concurrent.futures import Future

    from activegraph_cli.session import Session
    from activegraph_cli.steps.shared_session import SharedSession

# As a command that was interrupted exits: it may or may not have had its effect.
_CANCELLED: dict[str, object] = {"exit": 130, "error": "it was cancelled", "cancelled": True}
_SPARE_S = 5.0
_MAX_ERROR_CHARS = 2000
# Where the function of each step that has been called is defined.
_places: dict[str, str | None] = {}


class RecordedFunction:
    """A function and the options of its `step`."""

    def __init__(
        self, function: Callable[..., Any], name: str, is_named: bool, key: object, once: bool, ignored: Collection[str]
    ) -> None:
        self._function = function
        self._name = name
        self._key = key
        self._terms = Terms(once=once)
        self._signature = inspect.signature(function)
        names = list(self._signature.parameters)
        self._ignored = {*ignored, *(first for first in names[:1] if first in ("self", "cls"))}
        self._is_named = is_named
        self._is_method = not self._ignored.isdisjoint({"self", "cls"}.intersection(names[:1]))
        self._has_warned = False

    def called(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        shared, request, outer = running.shared_session(), self._request(args, kwargs), step_around()
        with shared.using(outer, running.began()) as session:
            call, served, scope = self._begin(shared, session, request)
        if served:
            return self._served(served)
        try:
            with within_step(scope):
                result = self._function(*args, **kwargs)
        except BaseException as cause:
            with shared.using(outer):
                call.finish(_failure(call, cause), {}) if isinstance(cause, (Exception, SystemExit)) else call.abandon()
            raise
        with shared.using(outer) as session:
            response = self._finish(session, call, result)
        return self._made(response, result)

    async def awaited(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The log is written on other threads, and a task that is cancelled meanwhile does not stop that."""
        import asyncio

        shared, request, outer = running.shared_session(), self._request(args, kwargs), step_around()
        beginning = shared.submit(lambda session: self._begin(shared, session, request), outer)
        try:
            call, served, scope = await asyncio.shield(asyncio.wrap_future(beginning))
        except asyncio.CancelledError:
            shared.submit(lambda session: _cancel(session, beginning), outer)
            raise
        if served:
            if "cancelled" in member_texts(served):  # the timeout or the task that cancelled it will do so again
                await asyncio.sleep((figures_in(call.ctx).dur_ms or 0) / 1000 + _SPARE_S)
            return self._served(served)
        try:
            with within_step(scope):
                result = await self._function(*args, **kwargs)
        except BaseException as cause:
            fields = _failure(call, cause) if isinstance(cause, (Exception, SystemExit)) else dict(_CANCELLED)
            with shared.using(outer):  # at once, since the loop may be ending
                call.finish(fields, {})
            raise
        finishing = shared.submit(lambda session: self._finish(session, call, result), outer)
        return self._made(await asyncio.shield(asyncio.wrap_future(finishing)), result)

    def _request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, object]:
        bound, given = self._signature.bind(*args, **kwargs), dict[str, object]()
        passed = set(bound.arguments)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            try:
                given |= {} if name in self._ignored else {name: Raw(as_json(value, name))}
            except InvalidError as error:
                if name in passed:
                    error.message += f"; if it is no part of the request, give @step(ignore=[{name!r}])"
                    raise error.at(f"the arguments of {self._name}") from None
        request: dict[str, object] = {"name": self._name_on(args), "args": given}
        key = self._key(*args, **kwargs) if callable(self._key) else self._key
        return request if key is None else request | {"key": Raw(as_json(key, f"the key of {self._name}"))}

    def _name_on(self, args: tuple[Any, ...]) -> str:
        """A method is known by its object's class too, since each tool of a framework has a `run` or a `forward`."""
        if self._is_named:
            return self._name
        owner = (args[0] if isinstance(args[0], type) else type(args[0])).__name__ if self._is_method and args else ""
        name, code = f"{owner}.{self._name}".lstrip("."), getattr(self._function, "__code__", None)
        place = code and f"{code.co_filename}:{code.co_firstlineno}"
        if (first := _places.setdefault(name, place)) != place and not self._has_warned:
            self._has_warned = True
            running.warn(
                f"the functions at {first} and {place} are both the step {name}, so one may be served the other's "
                "result; give one a name of its own, with @step(name=...)"
            )
        return name

    def _begin(
        self, shared: SharedSession, session: Session, request: dict[str, object]
    ) -> tuple[Call, str | None, dict[str, str]]:
        call = Call(session, shared.run, FUNCTION, str(request.pop("name")), request, self._terms)
        try:
            served = call.begin()
        except HeldError as held:  # a framework would show it to the model as the tool's failure, and go on
            raise call.stop_script(held) from None
        return call, served, {} if served else call.scope

    def _finish(self, session: Session, call: Call, result: object) -> str:
        try:
            if inspect.isawaitable(result):
                raise InvalidError("result is awaitable; put @step on the `async def` itself")
            text, most = as_json(result, "result"), max(session.settings.max_value, session.settings.max_payload)
            if byte_length(text) > most:
                raise InvalidError(f"result is over {most} bytes (AG_MAX_VALUE)")
        except InvalidError as error:
            call.finish(
                {"error": error.at(f"{self._name} has run, and is not recorded").message, "recorded": False}, {}
            )
            raise
        named = {"class": name} if (name := class_name(result)) else {}
        return call.finish({"exit": 0, "result": Raw(text)} | named, {})

    def _made(self, response: str, result: object) -> Any:
        """What a resume would be served, so that the script takes the same path both times."""
        returned = self._served(response)
        if not self._has_warned and (returned != result or class_name(returned) != class_name(result)):
            self._has_warned = True
            if class_name(result) or not class_name(returned):  # a dict that becomes the annotated class is as meant
                running.warn(
                    f"{self._name} returned {shortened(repr(result), 80)}, which comes back from the log as "
                    f"{shortened(repr(returned), 80)}; annotate its result, so that it comes back as it was"
                )
        return returned

    def _served(self, response: str) -> Any:
        fields = from_json(response)
        if "exception" in fields:
            raise exceptions.rebuilt(fields["exception"])
        if "error" in fields:
            raise InvalidError(fields["error"]) if "recorded" in fields else Error(f"{self._name}: {fields['error']}")
        return as_annotated(fields.get("result"), self._result_type, fields.get("class"))

    @cached_property
    def _result_type(self) -> object:
        return result_type(self._function)


def _failure(call: Call, cause: BaseException) -> dict[str, object]:
    """The fields of the response. The traceback is the call's stderr, from the function's own frame on."""
    frames = cause.__traceback__ and cause.__traceback__.tb_next
    call.stderr.add("".join(traceback.format_exception(type(cause), cause, frames)).encode(errors="replace"))
    described = exceptions.described(cause)
    error = shortened(f"{type(cause).__name__}: {described['message']}".removesuffix(": "), _MAX_ERROR_CHARS)
    return {"exit": 1, "error": error, "exception": described}


def _cancel(session: Session, beginning: Future[tuple[Call, str | None, dict[str, str]]]) -> None:
    """Give its response to a call whose task was cancelled before the function started."""
    while not beginning.done():
        session.caller.pause(0.01)
    if not beginning.exception() and (call := beginning.result()[0]).was_made:
        call.finish(dict(_CANCELLED), {})
