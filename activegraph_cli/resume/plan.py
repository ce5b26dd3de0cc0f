"""The plan of a resume: what the log says that earlier attempts have done, put into a new attempt's database."""

from __future__ import annotations

from contextlib import contextmanager
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.db.database import new_database
from activegraph_cli.log import marks
from activegraph_cli.log.digest import stored_events
from activegraph_cli.log.model import END, REQUESTS, RESPONSES
from activegraph_cli.resume.history import History, marks_of
from activegraph_cli.resume.resuming import TABLES, Resuming

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.resume.history import RecordedFiring
    from activegraph_cli.session import Session


@contextmanager
def resumed_script(session: Session, run: Run, name: str) -> Iterator[Resuming]:
    """A new attempt at a run's script. Its database is removed at the end."""
    history, path = History(), layout.attempt_path(session.folder, run.id, name)
    try:
        with _laid_out(path, session.log.events.head(run) + 1) as database:
            for event, firing in history.walk(stored_events(session.log, run)):
                if step := _as_step(history, event, firing):
                    database.run("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?)", event.seq, *step)
                    database.run("INSERT INTO unreached VALUES (?, ?)", event.seq, event.idem)
            _add_calls(database, history, "")
        yield Resuming(session, path, run)
    finally:
        layout.remove_database(path)


@contextmanager
def resumed_firing(
    session: Session, run: Run, path: str, fire_key: str, states: list[tuple[int, str]]
) -> Iterator[None]:
    """A new try at a firing. `states` are the seqs and states of its earlier started and completed events."""
    history, types = History(), ("behavior.started", *REQUESTS, *RESPONSES)
    for (seq, state), (following, _) in zip(states, [*states[1:], (END, "")], strict=True):
        if state == "started":
            for _ in history.walk(session.log.events.read(run, seq - 1, following - 1, types)):
                pass
    try:
        with _laid_out(path, 0) as database:
            _add_calls(database, history, fire_key)
        yield
    finally:
        layout.remove_database(path)


@contextmanager
def _laid_out(path: str, number: int) -> Iterator[Database]:
    with new_database(path) as database:
        database.run("BEGIN")
        for statement in TABLES:
            database.run(statement)
        database.run("INSERT INTO attempt (number) VALUES (?)", number)
        yield database
        database.run("COMMIT")


def _as_step(history: History, event: Stored, firing: RecordedFiring | None) -> tuple[object, ...] | None:
    """The event's row in `steps`, less its seq, if it is a step of the script."""
    found = marks_of(event)
    if firing:
        react, is_runtimes = found.number(marks.STEP), event.type.startswith("behavior.")
        return (None, react - 1, react, found.number(marks.ROUND), firing.ok) if react and is_runtimes else None
    call = history.calls.get(event.seq)
    is_step = call.attempt and call.place == call.seq if call else found.is_step_of_script(event.idem)
    return (call and call.hash, found.number(marks.REACTS), None, None, None) if is_step else None


def _add_calls(database: Database, history: History, fire_key: str) -> None:
    answers = [(c.seq, c.place, c.hash, c.response_seq) for c in history.standing().values() if c.fire_key == fire_key]
    asked = [(call.seq,) for call in history.calls.values() if call.attempt and call.fire_key == fire_key]
    nested = [(call.hash, call.place, seq) for seq in history.made_by for call in history.enclosing(seq)]
    database.run_many("INSERT INTO answers VALUES (?, ?, ?, ?, 0)", answers)
    database.run_many("INSERT OR IGNORE INTO unreached VALUES (?, NULL)", asked)
    database.run_many("INSERT OR IGNORE INTO nested VALUES (?, ?, ?)", nested)
