"""The course of one call of a function that is a step: served from the log, or made and recorded."""

from __future__ import annotations

import traceback
from typing import TYPE_CHECKING, Any, NamedTuple

from activegraph_cli.doors.step import exceptions, running
from activegraph_cli.doors.step.around import WithinStep, step_around
from activegraph_cli.errors import HeldError, InvalidError, shortened
from activegraph_cli.jsontext import member_texts
from activegraph_cli.log.calls import FUNCTION
from activegraph_cli.steps.answers import Terms
from activegraph_cli.steps.call import Call

if TYPE_CHECKING:
    from concurrent.futures import Future

    from activegraph_cli.doors.step.function import Invocation
    from activegraph_cli.session import Session
    from activegraph_cli.steps.shared_session import SharedSession

# As a command that was interrupted exits: it may or may not have had its effect.
_CANCELLED: dict[str, object] = {"exit": 130, "error": "it was cancelled", "cancelled": True}
_SPARE_S = 5.0
_MAX_ERROR_CHARS = 2000


class _Begun(NamedTuple):
    """A call that is `served` this response, or else is to be made, with `scope` for the steps within it."""

    call: Call
    served: str | None
    scope: dict[str, str]


def called(invocation: Invocation, shared: SharedSession | None = None) -> Any:
    """Serve or make one call. It is recorded through `shared`, or else on the run of the script around it."""
    shared = shared or running.shared_session()
    with shared.using(step_around(), running.began()) as session:
        call, served, scope = _begin(shared, session, invocation)
    if served:
        return invocation.served(served)
    try:
        with WithinStep(scope):
            result = invocation.run()
    except (Exception, SystemExit) as cause:
        fields = invocation.failed(_failure(call, cause))
        with shared.finishing():
            call.finish(fields, {})
        raise
    except BaseException:
        with shared.finishing():
            call.abandon()
        raise
    fields, returned = invocation.recorded(result)
    with shared.finishing() as session:
        _finish(session, invocation, call, fields)
    return returned


async def awaited(invocation: Invocation) -> Any:
    """The same for a coroutine. The log is written on other threads, which go on if the task is cancelled."""
    import asyncio

    shared, outer = running.shared_session(), step_around()
    beginning = shared.submit(lambda session: _begin(shared, session, invocation), outer)
    try:
        call, served, scope = await asyncio.shield(asyncio.wrap_future(beginning))
    except asyncio.CancelledError:
        shared.submit(lambda session: _cancel(session, beginning), outer)
        raise
    if served:
        if "cancelled" in member_texts(served):  # the timeout or the task that cancelled it will do so again
            from activegraph_cli.log.usage import figures_in

            await asyncio.sleep((figures_in(call.ctx).dur_ms or 0) / 1000 + _SPARE_S)
        return invocation.served(served)
    try:
        with WithinStep(scope):
            result = await invocation.run()
    except BaseException as cause:
        fields = invocation.failed(_failure(call, cause) if isinstance(cause, (Exception, SystemExit)) else _CANCELLED)
        with shared.finishing():  # at once, since the loop may be ending
            call.finish(fields, {})
        raise
    fields, returned = invocation.recorded(result)
    finishing = shared.submit(lambda session: _finish(session, invocation, call, fields), outer)
    await asyncio.shield(asyncio.wrap_future(finishing))
    return returned


def _begin(shared: SharedSession, session: Session, invocation: Invocation) -> _Begun:
    call = Call(session, shared.run, FUNCTION, invocation.name, invocation.request, Terms(once=invocation.once))
    try:
        served = call.begin()
    except HeldError as held:  # a framework would show it to the model as the tool's failure, and go on
        raise call.stop_script(held) from None
    return _Begun(call, served, {} if served else call.scope)


def _finish(session: Session, invocation: Invocation, call: Call, fields: dict[str, object]) -> None:
    fields = invocation.within(max(session.settings.max_value, session.settings.max_payload), fields)
    call.finish(fields, {})
    if "error" in fields:
        raise InvalidError(str(fields["error"]))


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
