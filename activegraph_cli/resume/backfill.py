"""In a check, writing the recorded events that the script does not, so that it finds the run as it was.

They are what a served call's command wrote, what only an earlier attempt wrote, what an operator did between attempts,
and fillers for what is ignored.
"""

from __future__ import annotations

import marshal
from typing import TYPE_CHECKING

from activegraph_cli.log.digest import Stored
from activegraph_cli.log.model import LABEL_FIELDS
from activegraph_cli.log.spool import Spool
from activegraph_cli.resume.redraft import redraft

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.model import Run
    from activegraph_cli.resume.attempt import Attempt
    from activegraph_cli.session import Session
    from activegraph_cli.write.run_writer import RunWriter

# Stands for a recorded event that is ignored, so that the later ones get their recorded seqs.
FILLER = "x.active_graph.ignored"


def add_stand_ins(attempt: Attempt, events: Iterable[tuple[Stored, bool, int | None]]) -> None:
    """With each: whether it is due once the run reaches its seq, and the request with whose answer it is due."""
    rows = ((event.seq, marshal.dumps(tuple(event)), by_seq, request) for event, by_seq, request in events)
    with attempt as database:
        database.run_many("INSERT INTO stand_ins VALUES (?, ?, ?, ?, NULL)", rows)


def placed_stand_ins(attempt: Attempt) -> dict[int, int]:
    """The recorded seq for each new one."""
    with attempt as database:
        return dict(database.rows("SELECT placed, seq FROM stand_ins WHERE placed"))


def filler_for(event: Stored) -> Stored:
    return Stored(event.seq, FILLER, "runtime", None, 0, None, None, None, None, None, None, None, "{}")


class Backfill:
    def __init__(self, session: Session, run: Run, attempt: Attempt, writer: RunWriter) -> None:
        self._session = session
        self._run = run
        self._attempt = attempt
        self._writer = writer

    def fill_gaps(self) -> None:
        due = "SELECT event FROM stand_ins WHERE by_seq AND placed IS NULL AND seq <= ? ORDER BY seq LIMIT 1"
        with self._attempt as database:
            while event := database.value(due, self._session.log.events.head(self._run) + 1):
                self._write(database, Stored(*marshal.loads(event)), in_firing=False)

    def write_within(self, request_seq: int) -> None:
        """`request_seq` is the recording's."""
        due = "SELECT event FROM stand_ins WHERE request = ? AND placed IS NULL ORDER BY seq"
        with self._attempt as database:
            for (event,) in database.rows(due, request_seq):
                self._write(database, Stored(*marshal.loads(event)), in_firing=self._writer.firing is not None)

    def _write(self, database: Database, event: Stored, in_firing: bool) -> None:
        session, writer, placed = self._session, self._writer, 0
        cause = database.value("SELECT placed FROM stand_ins WHERE seq = ?", event.caused_by)
        ids = dict(database.rows("SELECT old, new FROM renamed"))
        recorded = session.log.runs.get(self._attempt.source)
        draft, old_id = redraft(session, self._run, recorded, event, ids, cause)
        if in_firing and not cause:
            draft.caused_by = None
        if in_firing and event.type not in LABEL_FIELDS:
            writer.write_for_caller(Spool(session.folder, [draft]))
        else:
            receipt = (
                writer.write_runtime_event(draft, False)
                if in_firing
                else writer.write_unjudged(Spool(session.folder, [draft]), False)
            )
            placed = receipt.last_seq or 0
            if old_id and receipt.id != old_id:
                database.run("INSERT OR REPLACE INTO renamed VALUES (?, ?)", old_id, receipt.id)
        database.run("UPDATE stand_ins SET placed = ? WHERE seq = ?", placed, event.seq)
        database.run("UPDATE answers SET used = 1 WHERE seq = ?", event.seq)
