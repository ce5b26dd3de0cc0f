"""Checking the projection against one that is made afresh from the log."""

from __future__ import annotations

import os
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from activegraph_cli.db import layout, scratch
from activegraph_cli.errors import UNREADABLE, BusyError, DamagedError, InvalidError, NotFoundError, StorageError
from activegraph_cli.graph.projection import Projection
from activegraph_cli.upkeep import file_copies

if TYPE_CHECKING:
    from activegraph_cli.db.database import Database
    from activegraph_cli.session import Session

_PAGE_SEQS = 500
_PAST_WATERMARK = "SELECT 1 FROM {} t LEFT JOIN watermarks w USING (rid) WHERE t.seq > coalesce(w.seq, 0) LIMIT 1"
_DEFINITIONS = "SELECT sql FROM sqlite_schema"
_FOLDED = {"objects": "seq, id", "edges": "seq, src, kind, dst", "firings": "seq"}


def projection_problems(session: Session) -> list[dict[str, object]]:
    """A projection that is wrong is removed, so the next query makes it anew."""
    if not os.path.exists(path := os.path.join(session.folder, layout.PROJECTION)):
        return []
    try:
        fault = _fault(session, session.projection.database())
    except (DamagedError, *UNREADABLE) as cause:
        fault = str(cause).removeprefix(f"cannot open {path}: ")
    if not fault:
        return []
    with suppress(OSError):
        session.projection.discard()
    return [{"kind": "projection", "message": f"{path} was damaged, and will be made anew from the log: {fault}"}]


def _fault(session: Session, kept: Database) -> str | None:
    if fault := file_copies.integrity_fault(kept):
        return fault
    for table in _FOLDED:
        if kept.one(_PAST_WATERMARK.format(table)):
            return f"it has {table} from events that it would fold in again"
    with (
        scratch.folder() as folder,
        closing(Projection(session.log, folder, session.settings, lambda *_: None)) as fresh,
    ):
        if not set(fresh.database().rows(_DEFINITIONS)) <= set(kept.rows(_DEFINITIONS)):
            return "the definitions of its tables have changed"
        # Forks come first, since folding one folds what it inherits.
        for rid, run_id, seq in kept.rows("SELECT rid, run_id, seq FROM watermarks ORDER BY rid DESC"):
            try:
                if (fresh.database().value("SELECT seq FROM watermarks WHERE rid = ?", rid) or 0) < seq:
                    fresh.graph(session.log.runs.get(run_id), seq)
            except (NotFoundError, InvalidError):  # it is being erased, or the log was put back; a query notices both
                continue
            first = session.log.runs.get(run_id, alone=True).own.after
            for after in range(first, seq, _PAGE_SEQS):
                for table, order in _FOLDED.items():
                    sql = f"SELECT * FROM {table} WHERE rid = ? AND seq > ? AND seq <= ? ORDER BY {order}"
                    bounds = (rid, after, min(after + _PAGE_SEQS, seq))
                    if kept.rows(sql, *bounds) != fresh.database().rows(sql, *bounds):
                        return (
                            f"its {table} of run {run_id} differ from the log, which may itself be the one that changed"
                        )
    # These two only save time, and nothing says what they should be.
    with suppress(BusyError, StorageError), kept.transaction(session.projection.lock):
        kept.run("DELETE FROM checkpoints")
        kept.run("DELETE FROM cursors")
    return None
