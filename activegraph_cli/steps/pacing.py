"""Pacing: having steps that ran side by side end in their recorded order, in a resume and in a check.

A served call takes no time. Without this, the steps after a slow call would overtake those that ran while it did: a
race would have another winner, and workers would come to identical requests in another order.

A section's *moments* are its requests, its emits and the endings of its calls, each at its seq. A served call ends once
all earlier moments of its section have passed. `moments.py` works them out.
"""

from __future__ import annotations

import time

from activegraph_cli.log import marks
from activegraph_cli.log.model import END
from activegraph_cli.steps.waiting import Wait, poll_after

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from activegraph_cli.db.database import Database
    from activegraph_cli.steps.waiting import Waiting

    class Attempt(Protocol):
        """What pacing needs of an attempt. `with` makes a transaction."""

        filled: frozenset[str]

        @property
        def database(self) -> Database: ...
        @property
        def is_over(self) -> bool: ...
        def __enter__(self) -> object: ...
        def __exit__(self, kind: type[BaseException] | None, *_: object) -> None: ...


TABLES = (
    """CREATE TABLE moments (  -- Those that have not passed.
      seq INTEGER PRIMARY KEY,
      section,
      is_awaited,
      patience_s,             -- How long it is awaited, once nothing else in its section moves.
      ending,                 -- For a request: the seq of its response, if that is to be served.
      gap_s,                  -- For an ending: how long after the one before, so that the script notices the order.
      identity,               -- For a request that may have identical ones beside it, and for an emit in a check.
      errand, arguments, job  -- For such a request: its mark, the first half of that if it tells workers apart, and
                              -- the number of its pool's job.
    )""",
    "CREATE INDEX awaited ON moments (section, seq) WHERE is_awaited",
    "CREATE INDEX by_errand ON moments (identity, section, errand) WHERE identity IS NOT NULL",
    "CREATE INDEX by_arguments ON moments (identity, section, arguments) WHERE arguments IS NOT NULL",
    # `owner` is the name of the call whose command took the steps, if any. One `is_open` from its first moment on.
    "CREATE TABLE sections (section INTEGER PRIMARY KEY, owner, is_open, moved_at DEFAULT 0, ended_at DEFAULT 0)",
    "CREATE INDEX open_sections ON sections (owner) WHERE is_open",
)
# What a slower machine may add to any wait.
SPARE_S = 3.0
ARGUMENTS_CHARS = 6
# Each moment that never came makes it likelier that the script has changed. So the next is awaited a quarter as long.
_MAX_LAPSES = 4
_FIRST_AWAITED = """SELECT seq, patience_s, moved_at, lapses
FROM moments INDEXED BY awaited JOIN sections USING (section), progress
WHERE section = ? AND is_awaited AND seq < ? ORDER BY seq LIMIT 1"""


class Pacing:
    """The moments of one attempt, kept in its database. `owner` is the name of the call around this process, if any."""

    def __init__(self, attempt: Attempt, owner: str) -> None:
        self.is_needed = "sections" in attempt.filled
        self._attempt = attempt
        self._database = attempt.database
        self._owner = owner

    def has_moment(self, seq: int) -> bool:
        return self.is_needed and bool(self._database.one("SELECT 1 FROM moments WHERE seq = ?", seq))

    def note_step(self, seq: int) -> None:
        """The script has come to a recorded request or emit."""
        if self.is_needed:
            self._pass(seq, "")

    def note_ending(self, seq: int) -> None:
        """The script has been given a recorded response."""
        self._pass(seq, ", ended_at = ?1")

    def note_emit(self, identity: bytes) -> None:
        """As `note_step`, for an emit that is known only by its content."""
        if seq := self._database.value("SELECT min(seq) FROM moments WHERE identity = ?", identity):
            self._pass(seq, "")

    def open_section_of(self, seq: int) -> bool:
        """Have `until_caught_up` wait for this step, and say whether it will."""
        sql = """UPDATE sections SET is_open = 1
        WHERE section = (SELECT section FROM moments WHERE seq = ? AND is_awaited) AND owner = ?"""
        return self.is_needed and self._database.has_changed(sql, seq, self._owner)

    def stop_awaiting(self, seq: int) -> None:
        """Wait no more for a step that the script may not come to, nor for its ending."""
        if self.is_needed:
            sql = "UPDATE moments SET is_awaited = 0 WHERE seq IN (?1, (SELECT ending FROM moments WHERE seq = ?1))"
            self._database.run(sql, seq)

    def give_up(self) -> None:
        """Await nothing more, since the script has changed."""
        if self.is_needed:
            self._database.run("UPDATE moments INDEXED BY awaited SET is_awaited = 0 WHERE is_awaited")

    def until_ending(self, seq: int) -> Waiting[None]:
        """Wait until it is this response's turn."""
        section, gap_s = self._database.one("SELECT section, gap_s FROM moments WHERE seq = ?", seq) or (0, 0)
        yield from self._until_passed(section, seq)
        if gap_s:
            due_at = self._database.value("SELECT ended_at FROM sections WHERE section = ?", section) + gap_s
            while (left_s := due_at - time.monotonic()) > 0:
                yield Wait(left_s, section, seq)

    def until_caught_up(self) -> Waiting[None]:
        """Wait for the rest of each section that has begun. A call that is made now ended after all of that."""
        sql = "SELECT section FROM sections INDEXED BY open_sections WHERE is_open AND owner = ? LIMIT 1"
        while self.is_needed and (section := self._database.value(sql, self._owner)):
            yield from self._until_passed(section, END)
            self._database.run("UPDATE sections SET is_open = 0 WHERE section = ?", section)

    def own_request(self, first: int, worker: str, errand: str, is_past_its_job: bool) -> int | None:
        """Of the request at `first` and the identical ones beside it, the seq of the one that was made on this errand.

        It is 0 if the requests cannot be told apart, and END if none is this worker's. It is None if each was made on
        another errand, and that may only be because errands change. `has_guessed` notes that a worker is given one
        whose errand is not quite its own.
        """
        database, sql = self._database, "SELECT identity, section FROM moments WHERE seq = ? AND errand IS NOT NULL"
        if not (self.is_needed and (peers := database.one(sql, first))):
            return 0
        sql = "SELECT min(seq) FROM moments WHERE identity = ? AND section = ? AND {} = ?"
        if seq := database.value(sql.format("errand"), *peers, errand):
            return int(seq)
        seq = database.value(sql.format("arguments"), *peers, errand[:ARGUMENTS_CHARS])
        # Waiting would be no use here, since it might keep the pool from the job that made the request.
        is_lasting = (job := worker.partition(marks.JOB)[2]).startswith(marks.OF_PROCESSES)
        if not seq and (is_lasting or is_past_its_job):
            if not (of_job := database.value(sql.format("job"), *peers, job)):
                return END
            seq = of_job if is_lasting else None
        if errand and not seq and database.value("SELECT trusts_errands FROM progress"):
            return None
        database.run("UPDATE progress SET has_guessed = 1 WHERE NOT has_guessed")
        return int(seq or 0)

    def while_others_choose(self, first: int) -> Waiting[None]:
        """Leave a request to the worker whose errand it has. If none comes, errands change between attempts."""
        sql = "SELECT patience_s, moved_at FROM moments JOIN sections USING (section), progress"
        since = time.monotonic()
        while found := self._database.one(f"{sql} WHERE seq = ? AND trusts_errands", first):
            # It gives in before those that wait for this request do.
            if (idle_s := time.monotonic() - max(since, found[1])) > found[0] - SPARE_S / 3:
                self._database.run("UPDATE progress SET trusts_errands = 0")
            else:
                yield Wait(poll_after(idle_s), ("choice", first))

    def _pass(self, seq: int, more: str) -> None:
        with self._attempt:
            if section := self._database.value("DELETE FROM moments WHERE seq = ? RETURNING section", seq):
                sql = f"UPDATE sections SET is_open = 1, moved_at = ?1{more} WHERE section = ?2"
                self._database.run(sql, time.monotonic(), section)

    def _until_passed(self, section: int, before: int) -> Waiting[None]:
        since = time.monotonic()
        while not self._attempt.is_over and (first := self._database.one(_FIRST_AWAITED, section, before)):
            seq, patience_s, moved_at, lapses = first
            if (idle_s := time.monotonic() - max(since, moved_at)) > patience_s / 4**lapses:
                self._lapse(seq, section, lapses)
            else:
                yield Wait(poll_after(idle_s), section, before)

    def _lapse(self, seq: int, section: int, lapses: int) -> None:
        """Stop waiting for a moment that today's script does not come to."""
        with self._attempt:
            self.stop_awaiting(seq)
            self._database.run("UPDATE sections SET moved_at = ? WHERE section = ?", time.monotonic(), section)
            self._database.run("UPDATE progress SET lapses = ?", lapses + 1)
            if lapses + 1 >= _MAX_LAPSES:
                self.give_up()
