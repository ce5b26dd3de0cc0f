"""One call of a function that is a step: served from the log, or made and recorded."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from activegraph_cli.doors.step import exceptions, running
from activegraph_cli.doors.step.arguments import Arguments
from activegraph_cli.doors.step.around import WithinStep, step_around
from activegraph_cli.doors.step.results import Results
from activegraph_cli.doors.step.values import as_json
from activegraph_cli.errors import HeldError, InvalidError, shortened, with_status
from activegraph_cli.jsontext import Raw, byte_length, member_texts
from activegraph_cli.jsontext.native import from_json
from activegraph_cli.log.calls import FUNCTION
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
_places: dict[str, tuple[str, int] | None] = {}


class _Begun(NamedTuple):
    """A call that is `served` this response, or else is to be made, with `scope` for the steps within it."""

    call: Call
    served: str | None
    scope: dict[str, str]


class RecordedFunction:
    """A function and the options of its `step`."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        is_named: bool = True,
        key: object = None,
        once: bool = False,
        ignored: Collection[str] = (),
    ) -> None:
        self._function = function
        self._name = name
        self._key = key
        self._terms = Terms(once=once)
        signature = inspect.signature(function)
        own = {"self", "cls"}.intersection(list(signature.parameters)[:1])
        self._arguments = Arguments(name, signature, {*ignored, *own})
        self._results = Results(name, function, running.warn)
        self._is_named = is_named
        self._is_method = bool(own)
        code = getattr(function, "__code__", None)
        self._place = (code.co_filename, code.co_firstlineno) if code else None
        self._has_warned = False

    def called(self, args: tuple[Any, ...], kwargs: dict[str, Any], shared: SharedSession | None = None) -> Any:
        """Serve or make one call. It is recorded through `shared`, or else on the run of the script around it."""
        shared = shared or running.shared_session()
        name, request, outer = self._name_on(args), self._request(args, kwargs), step_around()
        with shared.using(outer, running.began()) as session:
            call, served, scope = self._begin(shared, session, name, request)
        if served:
            return self._served(served)
        try:
            with WithinStep(scope):
                result = self._function(*args, **kwargs)
        except (Exception, SystemExit) as cause:
            with shared.finishing():
                call.finish(_failure(call, cause), {})
            raise
        except BaseException:
            with shared.finishing():
                call.abandon()
            raise
        fields, returned = self._results.recorded(result)
        with shared.finishing() as session:
            self._finish(session, call, fields)
        return returned

    async def awaited(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The same for a coroutine. The log is written on other threads, which go on if the task is cancelled."""
        import asyncio

        shared = running.shared_session()
        name, request, outer = self._name_on(args), self._request(args, kwargs), step_around()
        beginning = shared.submit(lambda session: self._begin(shared, session, name, request), outer)
        try:
            call, served, scope = await asyncio.shield(asyncio.wrap_future(beginning))
        except asyncio.CancelledError:
            shared.submit(lambda session: _cancel(session, beginning), outer)
            raise
        if served:
            if "cancelled" in member_texts(served):  # the timeout or the task that cancelled it will do so again
                from activegraph_cli.log.usage import figures_in

                await asyncio.sleep((figures_in(call.ctx).dur_ms or 0) / 1000 + _SPARE_S)
            return self._served(served)
        try:
            with WithinStep(scope):
                result = await self._function(*args, **kwargs)
        except BaseException as cause:
            fields = _failure(call, cause) if isinstance(cause, (Exception, SystemExit)) else _CANCELLED
            with shared.finishing():  # at once, since the loop may be ending
                call.finish(fields, {})
            raise
        fields, returned = self._results.recorded(result)
        finishing = shared.submit(lambda session: self._finish(session, call, fields), outer)
        await asyncio.shield(asyncio.wrap_future(finishing))
        return returned

    def _request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, object]:
        request: dict[str, object] = {"args": self._arguments.of_call(args, kwargs)}
        key = self._key(*args, **kwargs) if callable(self._key) else self._key
        if key is not None:
            request["key"] = Raw(as_json(key, f"the key of {self._name}"))
        return request

    def _name_on(self, args: tuple[Any, ...]) -> str:
        """The step's name. A method's includes its object's class, since each tool of a framework has a `run`."""
        name = self._name
        if self._is_named:
            return name
        if self._is_method and args:
            name = f"{(args[0] if isinstance(args[0], type) else type(args[0])).__name__}.{name}"
        if (first := _places.setdefault(name, self._place)) != self._place and not self._has_warned:
            self._has_warned = True
            one, other = (":".join(map(str, place or ())) or None for place in (first, self._place))
            running.warn(
                f"the functions at {one} and {other} are both the step {name}, so one may be served the other's "
                "result; give one a name of its own, with @step(name=...)"
            )
        return name

    def _begin(self, shared: SharedSession, session: Session, name: str, request: dict[str, object]) -> _Begun:
        call = Call(session, shared.run, FUNCTION, name, request, self._terms)
        try:
            served = call.begin()
        except HeldError as held:  # a framework would show it to the model as the tool's failure, and go on
            raise call.stop_script(held) from None
        return _Begun(call, served, {} if served else call.scope)

    def _finish(self, session: Session, call: Call, fields: dict[str, object]) -> None:
        most = max(session.settings.max_value, session.settings.max_payload)
        if isinstance(text := fields.get("result"), Raw) and byte_length(text) > most:
            fields = self._results.unrecorded(f"result is over {most} bytes (AG_MAX_VALUE)")
        call.finish(fields, {})
        if "error" in fields:
            raise InvalidError(str(fields["error"]))

    def _served(self, response: str) -> Any:
        fields = from_json(response)
        if "exception" in fields:
            raise exceptions.rebuilt(fields["exception"])
        if "recorded" in fields:
            raise InvalidError(fields["error"])
        if "error" in fields:
            raise with_status(fields.get("exit", 1))(f"{self._name}: {fields['error']}")
        return self._results.served(fields)


def _failure(call: Call, cause: BaseException) -> dict[str, object]:
    """The fields of the response. The traceback is the call's stderr, from the function's own frame on."""
    frames = cause.__traceback__ and cause.__traceback__.tb_next
    call.stderr.add("".join(traceback.format_exception(type(cause), cause, frames)).encode(errors="replace"))
    described = exceptions.described(cause)
    error = shortened(f"{type(cause).__name__}: {described['message']}".removesuffix(": "), _MAX_ERROR_CHARS)
    return {"exit": 1, "error": error, "exception": described}


def _cancel(session: Session, beginning: Future[_Begun]) -> None:
    """Give its response to a call whose task was cancelled before the function started."""
    while not beginning.done():
        session.caller.pause(0.01)
    if not beginning.exception() and (call := beginning.result().call).was_made:
        call.finish(_CANCELLED, {})
