"""Pacing: in a check, holding back an answer until the steps that ran beside its call have been taken.

A served call takes no time. Without this, the steps after a slow call would overtake those that ran while it did, and
the check would report an order that the script has not changed.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from activegraph_cli.db.locks import attempts

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from activegraph_cli.steps.attempt import Attempt
    from activegraph_cli.steps.overlap import Sections, Span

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


class Pacing:
    """The calls of a replay that wait, and the steps that they wait for, kept in its attempt's database."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def add(self, spans: Sequence[Span], sections: Sections, identity_of: Callable[[int], bytes]) -> None:
        """Take the script's recorded steps.

        Only the call that ended last in a section can have led to the next step.
        """
        members: dict[int | None, list[Span]] = defaultdict(list)
        for span in spans:
            members[sections.of(span.seq)].append(span)
        with self._attempt as database:
            for section, steps in members.items():
                last = max(steps, key=lambda span: span.end)
                if section and last.seq < last.end < spans[-1].seq:
                    patience_s = min(max(last.end_ms - last.ts_ms, 0) / 1000 + _SPARE_S, _LONGEST_S)
                    database.run("INSERT INTO paced VALUES (?, ?, ?)", last.seq, section, patience_s)
                    rows = [(span.seq, section, identity_of(span.seq)) for span in steps if span is not last]
                    database.run_many("INSERT INTO awaited VALUES (?, ?, ?)", rows)

    @property
    def awaits_any(self) -> bool:
        with self._attempt as database:
            return bool(database.one("SELECT 1 FROM awaited LIMIT 1"))

    def note_emit(self, identity: bytes) -> None:
        with self._attempt as database:
            database.run("DELETE FROM awaited WHERE seq = (SELECT min(seq) FROM awaited WHERE identity = ?)", identity)

    def give_up(self) -> None:
        """The script has changed, so what is awaited may never come."""
        with self._attempt as database:
            database.run("DELETE FROM awaited")

    def before_answer(self, request_seq: int, pause: Callable[[float], None]) -> None:
        """Note that a recorded call has been made, and wait if it is one that is paced."""
        with self._attempt as database:
            database.run("DELETE FROM awaited WHERE seq = ?", request_seq)
            section, patience_s = database.one("SELECT section, patience_s FROM paced WHERE seq = ?", request_seq) or (
                0,
                0,
            )
        left = self._left_in(section) if section else 0
        while left and any((now := self._left_in(section)) < left for _ in attempts(patience_s, 0.02, pause)):
            left = now

    def _left_in(self, section: int) -> int:
        with self._attempt as database:
            return int(database.value("SELECT count(*) FROM awaited WHERE section = ?", section))
