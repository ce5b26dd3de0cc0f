"""Returning a run's graph to an earlier state, by appending to its log."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError
from activegraph_cli.graph.revert import changes_back_to
from activegraph_cli.log import validate
from activegraph_cli.write.lifecycle import require_live
from activegraph_cli.write.optimistic import until_unmoved, write
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.graph.changes import Fields
    from activegraph_cli.session import Session


def rollback(session: Session, run_id: str, to: int, *, actor: str = "runtime", dry_run: bool = False) -> Fields:
    validate.actor(actor)
    return until_unmoved(lambda: _roll_back(session, run_id, to, actor, dry_run))


def _roll_back(session: Session, run_id: str, to: int, actor: str, dry_run: bool) -> Fields:
    run = session.log.runs.get(run_id)
    require_live(session, run)
    # A resumed script sees the graph as it was at this step. It comes to the recorded events again, and what
    # lies between there and the head is its own later work, not a sign that the run has moved.
    head = session.log.events.head(run)
    now = Scope(session).visible_graph(run_id)
    if not 0 <= to <= now.seq:
        raise InvalidError(f"to must be from 0 to {now.seq}, the run's last seq, not {to}")
    changes = changes_back_to(now, to)
    written = write(session, run, max(head, now.seq), changes.drafts(actor), dry_run)
    return {"run": run_id, "to": to, **written, **changes.described()}
