"""Settling a call whose outcome is unknown: a person records its answer, or allows another try."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import BusyError, InvalidError
from activegraph_cli.log import marks
from activegraph_cli.log.calls import HTTP, Request, label_of
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import RESPONSES
from activegraph_cli.log.outcome import UNKNOWN, outcome_of
from activegraph_cli.log.spool import Spool
from activegraph_cli.log.tries import is_running, latest_response
from activegraph_cli.resume.given_answer import GivenResponse
from activegraph_cli.steps.ancestors import answer_elsewhere
from activegraph_cli.write.run_writer import RunWriter

if TYPE_CHECKING:
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.session import Session


def settle(session: Session, run: Run, seq: int, answer: str | None) -> dict[str, object]:
    """Write the response that the call did not get. Without an answer it is a failure, so the call may run again."""
    request, head = _unsettled_request(session, run, seq)
    given = GivenResponse(session, run, request, None, None if answer is None else answer.encode(errors="replace"))
    return _written(session, run, head, given.drafts(session.values(run)), "retry" if answer is None else "answer")


def settle_like_parent(session: Session, run: Run, seq: int) -> dict[str, object]:
    """Give a fork's call the whole answer that an ancestor got to it, with its files."""
    request, head = _unsettled_request(session, run, seq)
    if not (found := answer_elsewhere(session.log, run, seq)):
        raise InvalidError(f"no ancestor of run {run.id} has an answer to the call at seq {seq}")
    ancestor, old = found
    of_old = marks.Marks(old.type, old.ctx)
    ctx = marks.added(None, dict.fromkeys((marks.SETTLED, *filter(of_old.is_true, marks.OF_DESCRIPTORS)), True))
    response = Draft(old.type, old.payload, request.actor, seq, ctx, label=label_of(old.payload))
    values = session.values(run).lacking(old.payload, session.values(ancestor))
    return _written(session, run, head, [*values, response], "answer")


def _unsettled_request(session: Session, run: Run, seq: int) -> tuple[Event, int]:
    """The request at this seq, and the run's last seq."""
    log = session.log
    head = log.events.head(run)
    request = log.events.at(run, seq) if seq <= head else None
    if request is None or not (request.type == "tool.requested" or Request(request.payload).kind is HTTP):
        raise InvalidError(f"seq {seq} of run {run.id} is not the request of a `call`")
    if is_running(log, run, seq):
        raise BusyError(f"the call at seq {seq} is still running", hint="a resume waits for it")
    if (response := latest_response(log, run, seq)) and outcome_of(response.payload) != UNKNOWN:
        raise InvalidError(f"the outcome of the call at seq {seq} is known: it is at seq {response.seq}")
    return request, head


def _written(session: Session, run: Run, head: int, drafts: list[Draft], how: str) -> dict[str, object]:
    receipt = RunWriter(session, run).write_unjudged(Spool(session.folder, drafts), premises=[(head, RESPONSES)])
    return {"run": run.id, "seq": receipt.seq, "call": drafts[-1].caused_by, "settled": how}
