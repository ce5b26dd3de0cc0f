"""Where each worker of a resumed script stands: on a path that is recorded, or past the end of it.

A worker that is past the end must not wait for the others' recorded steps. It would keep its place in a pool from them.
"""

from __future__ import annotations

from activegraph_cli.log import marks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.db.database import Database
    from activegraph_cli.steps.answers import Turn
    from activegraph_cli.steps.history import RecordedCall

TABLES = (
    # For a recorded request: the next that its worker made, and the one that followed a try at it which gave no
    # answer.
    "CREATE TABLE following (seq INTEGER PRIMARY KEY, next_seq, fallback_seq)",
    # The recorded request that each of today's workers was last served or made again, and if it has made a call since.
    "CREATE TABLE workers (name PRIMARY KEY, last, has_made) WITHOUT ROWID",
)
_STANDING = """SELECT has_made, next_seq, has_guessed,
  (SELECT seq FROM steps WHERE seq = fallback_seq AND response_seq AND taken IS NULL)
FROM progress LEFT JOIN workers ON name = ? LEFT JOIN following ON seq = last"""


def add_recorded(database: Database, calls: list[RecordedCall], served: set[int]) -> None:
    rows = []
    for call in calls:
        fallback_seq = call.fallback_seq if call.seq in served else call.next_seq or call.fallback_seq
        if call.errand and (call.next_seq or fallback_seq):
            rows.append((call.seq, call.next_seq, fallback_seq))
    database.run_many("INSERT INTO following VALUES (?, ?, ?)", rows)


class WorkerPaths:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note_step(self, turn: Turn, seq: int, is_made: bool) -> None:
        """The turn is served or made. `seq` is its recorded request, or 0 if it is new."""
        if name := turn.terms.worker[0]:
            sql = """INSERT INTO workers VALUES (?1, ?2, ?3)
            ON CONFLICT DO UPDATE SET has_made = ?3, last = iif(?2, ?2, last)"""
            self._database.run(sql, name, seq, is_made)

    def has_left_the_record(self, turn: Turn) -> bool:
        """Whether the worker has made a call since it was last served, and nobody's answers are in doubt."""
        has_made, _, has_guessed, _ = self._database.one(_STANDING, turn.terms.worker[0])
        return bool(has_made and not has_guessed)

    def is_past_its_job(self, turn: Turn) -> bool:
        """Whether the worker is a pool's job, no recorded step followed its last, and nobody's answers are in doubt."""
        if marks.JOB not in (name := turn.terms.worker[0]):
            return False
        has_made, next_seq, has_guessed, _ = self._database.one(_STANDING, name)
        return has_made is not None and not (next_seq or has_guessed)

    def is_surely_new(self, turn: Turn) -> bool:
        """Whether a new call is known not to come from an answer that was another worker's.

        So it is past the end of a job's recorded steps, and with a request that other workers have made too.
        """
        has_made, _, has_guessed, _ = self._database.one(_STANDING, turn.terms.worker[0])
        if has_guessed:
            return False
        is_common = self._database.value("SELECT n > 1 FROM counts WHERE what = ?", turn.identity)
        return bool(has_made or is_common or self.is_past_its_job(turn))

    def fallback_of(self, turn: Turn) -> int:
        """The unused step that the worker took when its last step gave no answer, or 0."""
        return int(self._database.one(_STANDING, turn.terms.worker[0])[-1] or 0)
