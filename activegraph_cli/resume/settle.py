"""Settling a call whose outcome is unknown: a person records its answer, or allows another try."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import BusyError, InvalidError
from activegraph_cli.log.model import RESPONSES
from activegraph_cli.log.outcome import UNKNOWN, outcome_of
from activegraph_cli.log.spool import Spool
from activegraph_cli.log.tries import is_running, latest_response
from activegraph_cli.resume.given_answer import GivenResponse
from activegraph_cli.write.run_writer import RunWriter

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session


def settle(session: Session, run: Run, seq: int, answer: str | None) -> dict[str, object]:
    """Write the response that the call did not get. Without an answer it is a failure, so the call may run again."""
    log = session.log
    head = log.events.head(run)
    request = log.events.at(run, seq) if seq <= head else None
    if request is None or request.type != "tool.requested":
        raise InvalidError(f"seq {seq} of run {run.id} is not the request of a `call`")
    if is_running(log, run, seq):
        raise BusyError(f"the call at seq {seq} is still running", hint="a resume waits for it")
    if (response := latest_response(log, run, seq)) and outcome_of(response.payload) != UNKNOWN:
        raise InvalidError(f"the outcome of the call at seq {seq} is known: it is at seq {response.seq}")
    given = GivenResponse(session, run, request, None, None if answer is None else answer.encode(errors="replace"))
    spool = Spool(session.folder, given.drafts(session.values(run)))
    receipt = RunWriter(session, run).write_unjudged(spool, premises=[(head, RESPONSES)])
    return {"run": run.id, "seq": receipt.seq, "call": seq, "settled": "retry" if answer is None else "answer"}
