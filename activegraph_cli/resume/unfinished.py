"""What is left undone although a script has exited 0."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import DivergedError, Error, HeldError, UnauthorizedError, quoted, with_status
from activegraph_cli.log.calls import label_of
from activegraph_cli.log.model import PROPOSED
from activegraph_cli.steps.hints import command_line
from activegraph_cli.steps.notes import children_of, notes_of

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.resuming import Resuming


def left_undone(session: Session, attempt: Resuming) -> Error | None:
    """The reason why the run must stay live, if there is one."""
    run = attempt.run
    if (error := _waits_for_approval(session, run, attempt.was_held)) or not attempt.is_strict:
        return error
    return (
        _has_stopped_child(session, run)
        or _is_over_budget(session, run)
        or _has_failed_firings(session, attempt)
        or _has_passed_over(session, attempt)
    )


def _waits_for_approval(session: Session, run: Run, was_held: bool) -> Error | None:
    if session.log.events.last(run, (PROPOSED,)) <= run.own.after:
        return None
    from activegraph_cli.write.policy.patches import patches_of

    waiting = []
    for name, patch in patches_of(session.log.events, run).items():
        # To approve a call that the script has stopped asking for would do nothing.
        is_dropped = patch.is_call and not (was_held or patch.proposal.caused_by)
        if patch.settlement is None and patch.proposal.seq > run.own.after and not is_dropped:
            waiting.append(name)
    if not waiting:
        return None
    return HeldError(
        f"the script exited 0, but {waiting[0]}{f' and {len(waiting) - 1} more' if waiting[1:] else ''} "
        "must still be approved or rejected",
        hint=f"`{command_line(session, 'pending', run)}` shows what waits",
    )


def _has_stopped_child(session: Session, run: Run) -> Error | None:
    """A script may go on from a child's failure. But nobody would resume one that only waits for a person."""
    log = session.log
    for _, child in children_of(log, notes_of(log, run)):
        if log.runs.status(child) == "live" and (last := notes_of(log, child).last_attempt).get("stopped"):
            message = f"the script exited 0, but its child {child.id} has stopped: {last['error']}"
            error = with_status(int(last["exit"]))(message)
            error.facts = {"left": "child"}
            return error
    return None


def _is_over_budget(session: Session, run: Run) -> Error | None:
    events = session.log.events
    if not (set_at := events.last(run, ("budget.set",))):
        return None
    from activegraph_cli.write.budget import EXHAUSTED

    if events.last(run, (EXHAUSTED,)) < set_at:
        return None
    error = UnauthorizedError(
        "the script exited 0, but its budget has refused a step",
        hint=f"`{command_line(session, 'budget', run)}` shows the limits, and with an option raises one",
    )
    error.facts = {"left": "budget"}
    return error


def _has_failed_firings(session: Session, attempt: Resuming) -> Error | None:
    if session.log.events.last(attempt.run, ("behavior.completed",)) < attempt.unbroken_since:
        return None
    from activegraph_cli.graph import firings

    if not (keys := firings.failed_since(session.projection.graph(attempt.run), attempt.unbroken_since)):
        return None
    more = f" and {len(keys) - 1} more have" if keys[1:] else " has"
    error = Error(f"the script exited 0, but the firing {quoted(keys[0])}{more} failed")
    error.facts = {"left": "firings"}
    return error


def _has_passed_over(session: Session, attempt: Resuming) -> Error | None:
    if not (seqs := attempt.passed_over()):
        return None
    name = label_of(session.log.events.at(attempt.run, seqs[0]).payload)
    more = f" and {len(seqs) - 1} more" if seqs[1:] else ""
    error = DivergedError(
        f"the script exited 0 without asking for the recorded call {quoted(name)} (seq {seqs[0]}){more}"
    )
    error.facts = {"left": "answers"}
    return error
