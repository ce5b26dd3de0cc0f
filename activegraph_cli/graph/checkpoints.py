"""Checkpoints: figures of a lineage as of some seq, kept in the projection so that only later events need be read."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.errors import BusyError, StorageError

if TYPE_CHECKING:
    from activegraph_cli.graph.projection import Projection
    from activegraph_cli.log.model import Run

# A shorter run has none, and does not open the projection.
_EVENTS_PER_CHECKPOINT = 500
_LATEST = """
SELECT seq, run_id, ts_ms, figures FROM checkpoints WHERE rid = ? AND name = ? AND seq <= ?
ORDER BY seq DESC LIMIT 1"""


class Checkpoints:
    """One kind of figures of one run. `seq` and `figures` are the latest up to `head`, if there are any."""

    def __init__(self, projection: Projection, run: Run, name: str, head: int) -> None:
        self._projection = projection
        self._run = run
        self._name = name
        self.seq, self.figures = run.slices[0].after, ""
        # They only save time, so a projection that is busy or cannot be written is done without.
        with suppress(BusyError, StorageError, OSError):
            if head - self.seq >= _EVENTS_PER_CHECKPOINT:
                self.seq, self.figures = projection.using_file(lambda: self._latest(head))

    def offer(self, seq: int, figures: str) -> None:
        """Keep the figures as of `seq`, if that is far enough past the latest checkpoint."""
        if seq - self.seq >= _EVENTS_PER_CHECKPOINT:
            self.seq, self.figures = seq, figures
            with suppress(BusyError, StorageError, OSError):
                self._projection.using_file(self._store)

    def _latest(self, head: int) -> tuple[int, str]:
        database, events = self._projection.database(), self._projection.log.events
        for part in reversed(self._run.slices_in(0, head)):
            if found := database.one(_LATEST, part.rid, self._name, part.until):
                seq, run_id, ts_ms, figures = found
                # The log may have been put back to an older state.
                if (run_id, ts_ms) == (part.run_id, events.time_at(part.rid, part.segment, seq)):
                    return seq, figures
        return self.seq, ""

    def _store(self) -> None:
        projection, part = self._projection, self._run.slices_in(0, self.seq)[-1]
        row = (
            part.rid,
            self._name,
            self.seq,
            part.run_id,
            projection.log.events.time_at(part.rid, part.segment, self.seq),
        )
        with projection.database().transaction(projection.lock) as database:
            projection.require_unpurged(self._run)
            database.run("INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?, ?)", *row, self.figures)
