"""A try at a call: which response answers it, and whether it is still running."""

from __future__ import annotations

from activegraph_cli.log import marks
from activegraph_cli.log.checksum import intact_call_event
from activegraph_cli.log.model import RESPONSES
from activegraph_cli.log.outcome import UNKNOWN, outcome_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Event, Run


def is_response(event: Event | Stored, request_seq: int, outcome_so_far: str) -> bool:
    """Whether an event becomes the response to a request. `outcome_so_far` is empty while that has none.

    The first response stands, unless its outcome is unknown and a person has settled the call since.
    """
    if event.caused_by != request_seq or event.type not in RESPONSES:
        return False
    if not outcome_so_far:
        return True
    return outcome_so_far == UNKNOWN and marks.SETTLED in marks.Marks(event.type, event.ctx)


def responses_to(log: Log, run: Run, request_seq: int) -> Iterator[Event]:
    """The responses that name a request as their cause, newest first."""
    request = intact_call_event(run.id, log.events.at(run, request_seq))
    for event in log.events.responses(run, request.hash or b"", after=request_seq):
        if event.caused_by == request_seq:
            yield event


def latest_response(log: Log, run: Run, request_seq: int) -> Event | None:
    if response := next(responses_to(log, run, request_seq), None):
        return response
    # A damaged index finds nothing, and the call would be made again. So the index of causes is asked too.
    seq = log.events.responses_to(run, [log.events.at(run, request_seq)]).get(request_seq)
    if seq and (response := log.events.at(run, seq)).caused_by == request_seq:
        return intact_call_event(run.id, response)
    return None


def is_unsettled(log: Log, run: Run, request_seq: int) -> bool:
    """Whether a call is over, and its outcome is unknown."""
    if is_running(log, run, request_seq):
        return False
    response = latest_response(log, run, request_seq)
    return response is None or outcome_of(response.payload) == UNKNOWN


def is_running(log: Log, run: Run, request_seq: int) -> bool:
    """Whether a call still holds its lock. One that a fork has inherited will answer only in the parent."""
    return request_seq > run.own.after and log.is_call_locked(run, request_seq)
