"""Returning a run's graph to an earlier state, by appending to its log."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError
from activegraph_cli.graph.changes import Changes, edge_data, edges_at, object_data
from activegraph_cli.jsontext.threeway import same
from activegraph_cli.log import validate
from activegraph_cli.write.lifecycle import require_live
from activegraph_cli.write.optimistic import until_unmoved, write
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.graph.changes import Fields
    from activegraph_cli.graph.snapshot import Graph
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
    changes = _changes_back_to(now, to)
    written = write(session, run, max(head, now.seq), changes.drafts(actor), dry_run)
    return {"run": run_id, "to": to, **written, **changes.described()}


def _changes_back_to(now: Graph, seq: int) -> Changes:
    """The changes that return a graph to an earlier state. Only what was touched since is looked at."""
    then, changes = now.at(seq), Changes()
    for object_id in sorted(now.objects_touched(seq)):
        present, wanted = object_data(now, object_id), object_data(then, object_id)
        if not same(present, wanted):
            changes.change_object(object_id, present, wanted)
    # An edge can be older than its end. It then goes with the end's removal, and has to be made again.
    swept = {triple for object_id in changes.removed for triple in edges_at(now, object_id)}
    for triple in sorted(now.edges_touched(seq) | swept):
        present, edge = edge_data(now, triple), then.edge(*triple)
        if edge and (triple in swept or not same(present, edge.data or "{}")):
            changes.put_edge(triple, edge.data, exists=present is not None)
        elif present and not edge:
            changes.edges_removed.append(triple)
    return changes
