"""An earlier try at a call: whether it is still running, and how it ended."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Event, Run


def is_running(log: Log, run: Run, request_seq: int) -> bool:
    """A call holds a lock from its request until its response. One that a fork has inherited answers its parent."""
    return request_seq > run.own.after and log.is_call_locked(run, request_seq)


def response_to(log: Log, run: Run, request_seq: int) -> Event | None:
    """The latest response to a request."""
    responses = log.events.responses(run, log.events.at(run, request_seq).hash or b"", after=request_seq)
    return next((event for event in responses if event.caused_by == request_seq), None)
