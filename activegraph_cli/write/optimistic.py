"""Optimistic writes: events are worked out from a run's graph, and worked out again if it has moved meanwhile."""

from __future__ import annotations

from activegraph_cli.errors import MovedError
from activegraph_cli.log.model import GRAPH_TYPES, PROMOTED
from activegraph_cli.log.spool import Spool
from activegraph_cli.write.run_writer import RunWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from activegraph_cli.graph.changes import Fields
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

MAX_TRIES = 10


def until_unmoved(work: Callable[[], Fields]) -> Fields:
    """Call `work` until it does not raise MovedError, at most MAX_TRIES times."""
    for _ in range(MAX_TRIES - 1):
        try:
            return work()
        except MovedError:
            continue
    return work()


def write(session: Session, run: Run, seq: int, drafts: Iterable[Draft], dry_run: bool) -> Fields:
    """Write drafts that were worked out from the graph at `seq`, and return the fields that describe the outcome."""
    unwritten: Fields = {"count": 0, "first_seq": None, "last_seq": None}
    if dry_run:
        return unwritten | {"count": sum(1 for _ in drafts), "dry_run": True}
    spool = Spool(session.folder, drafts)
    if not spool.count:
        return unwritten
    receipt = RunWriter(session, run).write_for_caller(spool, premises=[(seq, (*GRAPH_TYPES, PROMOTED))])
    if receipt is None:
        return unwritten | {"count": spool.count, "deferred": True}
    return {"count": receipt.count, "first_seq": receipt.first_seq, "last_seq": receipt.last_seq}
