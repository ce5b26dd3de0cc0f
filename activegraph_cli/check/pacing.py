"""Pacing: in a check, holding back an answer until the steps that ran beside its call have been taken.

A served call takes no time. Without this, the steps after a slow call would overtake those that ran while it did, and
the check would report an order that the script has not changed.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from activegraph_cli.db.locks import polls
from activegraph_cli.steps.overlap import Sections

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from activegraph_cli.db.database import Database
    from activegraph_cli.steps.attempt import Attempt
    from activegraph_cli.steps.overlap import Span

TABLES = (
    # The call that ended last in its section, and how long it waits for the section's next step.
    "CREATE TABLE paced (seq INTEGER PRIMARY KEY, section, patience_s)",
    # The other steps of such a section that have not been taken.
    "CREATE TABLE awaited (seq INTEGER PRIMARY KEY, section, identity)",
    "CREATE INDEX awaited_by_identity ON awaited (identity)",
    "CREATE INDEX awaited_by_section ON awaited (section)",
)
# A step is waited for as long as the call took, and this much more, for a slower machine.
_SPARE_S = 2.0
_LONGEST_S = 30.0
_LONGEST_POLL_S = 0.02


def add(database: Database, spans: Sequence[Span], identity_of: Callable[[int], bytes]) -> None:
    """Fill a new attempt's tables from the script's recorded steps.

    Only the call that ended last in a section waits, since only that can have led to the next step.
    """
    sections = Sections()
    sections.add(spans)
    members: dict[int | None, list[Span]] = defaultdict(list)
    for span in spans:
        members[sections.of(span.seq)].append(span)
    for section, steps in members.items():
        last = max(steps, key=lambda span: span.end)
        if section and last.seq < last.end < spans[-1].seq:
            patience_s = min(max(last.end_ms - last.ts_ms, 0) / 1000 + _SPARE_S, _LONGEST_S)
            database.run("INSERT INTO paced VALUES (?, ?, ?)", last.seq, section, patience_s)
            rows = [(span.seq, section, identity_of(span.seq)) for span in steps if span is not last]
            database.run_many("INSERT INTO awaited VALUES (?, ?, ?)", rows)


class Pacing:
    """The calls of a replay that wait, and the steps that they wait for, kept in its attempt's database."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._database = attempt.database
        self._is_needed = "awaited" in attempt.filled

    @property
    def awaits_any(self) -> bool:
        return self._is_needed and bool(self._database.one("SELECT 1 FROM awaited LIMIT 1"))

    def note_emit(self, identity: bytes) -> None:
        sql = "DELETE FROM awaited WHERE seq = (SELECT min(seq) FROM awaited WHERE identity = ?)"
        self._database.run(sql, identity)

    def give_up(self) -> None:
        """Await nothing more. The script has changed, so what is awaited may never come."""
        self._database.run("DELETE FROM awaited")

    def before_answer(self, request_seq: int, pause: Callable[[float], None]) -> None:
        """Note that a recorded call has been made, and wait if it is one that is paced."""
        if not self._is_needed:
            return
        with self._attempt:
            self._database.run("DELETE FROM awaited WHERE seq = ?", request_seq)
            paced = self._database.one("SELECT section, patience_s FROM paced WHERE seq = ?", request_seq)
        if paced:
            section, patience_s = paced
            left = self._left_in(section)
            while left and self._comes_below(left, section, patience_s, pause):
                left = self._left_in(section)

    def _comes_below(self, count: int, section: int, patience_s: float, pause: Callable[[float], None]) -> bool:
        """Wait until fewer than `count` of the section's steps are left. Returns False if the patience runs out."""
        for _ in polls(patience_s, _LONGEST_POLL_S, pause):  # noqa: SIM110 - the loop is the wait
            if self._left_in(section) < count:
                return True
        return False

    def _left_in(self, section: int) -> int:
        return int(self._database.value("SELECT count(*) FROM awaited WHERE section = ?", section))
