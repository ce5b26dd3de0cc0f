"""The plan of a resume: a new attempt's database, filled with the steps that the log holds.

An answer is always served. `failures` says which failures are.
"""

from __future__ import annotations

from contextlib import contextmanager
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.jsontext import evaluate
from activegraph_cli.log import marks
from activegraph_cli.log.digest import stored_events
from activegraph_cli.log.model import END, PROPOSED, REQUESTS, RESPONSES, STEP_KEY_PREFIX
from activegraph_cli.log.outcome import ANSWER
from activegraph_cli.log.verify import require_intact
from activegraph_cli.steps import failures
from activegraph_cli.steps.attempt import NewAttempt, emit_name
from activegraph_cli.steps.history import History, clock_readings
from activegraph_cli.steps.notes import notes_of
from activegraph_cli.steps.overlap import Sections, Span
from activegraph_cli.steps.resuming import STRICT_TABLES, TABLES, Resuming, ResumingFiring, new_firing

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.history import RecordedCall, RecordedFiring
    from activegraph_cli.steps.identity import Identity
    from activegraph_cli.steps.notes import Notes
    from activegraph_cli.write.outbox import Outbox

_MINTED_FIELDS = {"object.created": "$.id", "frame.opened": "$.frame"}


@contextmanager
def resumed_script(session: Session, run: Run, name: str, notes: Notes, is_strict: bool) -> Iterator[Resuming]:
    """A new attempt at a run's script. Its database is removed at the end."""
    identity, path = notes.identity, layout.attempt_path(session.folder, run.id, name)
    number, tables = session.log.events.head(run) + 1, STRICT_TABLES if is_strict else TABLES
    try:
        with NewAttempt(path, tables, number, run.id, identity, is_strict=is_strict) as database:
            plan = _Plan(session, run, database, identity, "")
            plan.read_script(with_overlaps=is_strict)
            starts = [int(attempt["number"]) for attempt in notes.attempts]
            plan.add_calls(starts, notes.unbroken_since or END, notes.retried_at)
        del plan  # it holds all of the history, and the script may run for long
        yield Resuming(session, path, run)
    finally:
        layout.remove_attempt(path)


def resume_firing(
    session: Session, run: Run, outbox: Outbox, fire_key: str, states: list[tuple[int, str]]
) -> ResumingFiring:
    """A new try at a firing. `states` are the seqs and states of its earlier started and completed events."""
    identity = notes_of(session.log, run).identity
    with new_firing(outbox, run, fire_key, identity) as database:
        plan = _Plan(session, run, database, identity, fire_key)
        plan.read_firing(states)
        starts = [seq for seq, state in states if state == "started"]
        plan.add_calls(starts, max((seq for seq, state in states if state == "failed"), default=0), 0)
    return ResumingFiring(session, outbox.answers_path, run)


class _Plan:
    """Fills the database of one attempt: at a firing if there is a `fire_key`, and else at the script."""

    def __init__(self, session: Session, run: Run, database: Database, identity: Identity, fire_key: str) -> None:
        self._session = session
        self._run = run
        self._database = database
        self._identity = identity
        self._fire_key = fire_key
        self._history = History(identity, session.values(run))
        self._sections = Sections()
        # The seqs of the steps that are no calls.
        self._others: list[int] = []
        # For each of the script's requests that reads stop short of, how many reacts came before it.
        self._ahead: dict[int, int] = {}

    def read_script(self, with_overlaps: bool) -> None:
        """Read the whole run, and add all of the script's steps but its calls."""
        history, database = self._history, self._database
        own_steps: list[tuple[Stored, marks.Marks]] = []
        for event, firing, found in history.walk(stored_events(self._session.log, self._run, with_values=False)):
            if marks.CLOCK in found or event.type == PROPOSED:
                database.run_many("INSERT OR IGNORE INTO clocks VALUES (?, ?, 0)", clock_readings(event, found))
            if not self._add_step(event, firing, found) or event.seq in history.made_by:
                continue
            if marks.IN_CALL in found:  # it names no call, and so is an inner script's
                database.run("INSERT INTO nested VALUES (?, 0, ?)", found.word(marks.IN_CALL), event.seq)
            elif with_overlaps and not firing:
                own_steps.append((event if event.type == "tool.requested" else event._replace(payload=""), found))
        self._sections.add([Span.of(event, found, history.calls.get(event.seq)) for event, found in own_steps])

    def read_firing(self, states: list[tuple[int, str]]) -> None:
        """Read the calls of the firing's earlier tries."""
        events = self._session.log.events
        for (seq, state), (following, _) in zip(states, [*states[1:], (END, "")], strict=True):
            if state == "started":
                require_intact(self._session.log, self._run, seq - 1, following)
            # All that lies between two tries is read for its responses, which may come after their try is over.
            types = ("behavior.started", *REQUESTS, *RESPONSES, PROPOSED) if state == "started" else RESPONSES
            for event, firing, _ in self._history.walk(events.read(self._run, seq - 1, following - 1, types)):
                if event.type == PROPOSED and firing and firing.key == self._fire_key:
                    self._others.append(event.seq)

    def add_calls(self, starts: list[int], unbroken_since: int, retried_at: int) -> None:
        """Add the calls that have been read. `starts` are the seqs at which attempts began; `Notes` has the others."""
        history, fire_key = self._history, self._fire_key
        calls = [call for call in history.calls.values() if call.fire_key == fire_key and not call.is_by_gate]
        kept = failures.gone_on_from(history, fire_key, self._others, starts, unbroken_since)
        shown = failures.shown_to_a_model(self._session, self._run, history, fire_key)
        kept.update(seq for seq in shown if seq >= retried_at)
        superseded = history.superseded()
        served = {call.seq for call in history.standing().values()} | (kept - superseded.keys())
        self._add_requests(calls, served)
        self._add_tries([call for call in calls if call.step_id or call.seq not in superseded])
        nested = [(call.identity, call.place, seq) for seq in history.made_by for call in history.enclosing(seq)]
        self._database.run_many("INSERT OR IGNORE INTO nested VALUES (?, ?, ?)", nested)

    def _add_step(self, event: Stored, firing: RecordedFiring | None, found: marks.Marks) -> bool:
        """Take note of an event if it is a step of the script, and say whether it is."""
        if firing:
            react = found.number(marks.STEP)
            if not (react and event.type.startswith("behavior.")):
                return False
            sql = "INSERT INTO steps (seq, is_ahead, reacts, react, round, ok) VALUES (?, 1, ?, ?, ?, ?)"
            ok = firing.waits_for_approval or firing.ok
            self._database.run(sql, event.seq, react - 1, react, found.number(marks.ROUND), ok)
        elif call := self._history.calls.get(event.seq):
            if not call.attempt or call.place != call.seq:
                return False
            self._ahead[call.seq] = found.number(marks.REACTS)
            return True
        elif found.is_step_of_script(event.idem):
            # The proposal of a step that was held has that step's key, and then more.
            key = (event.idem or "").partition(":held")[0] or None
            sql = "INSERT INTO steps (seq, is_ahead, reacts, key, new_name) VALUES (?, 1, ?, ?, ?)"
            self._database.run(sql, event.seq, found.number(marks.REACTS), key, self._new_name(event, found))
        else:
            if event.type == PROPOSED:  # a call that was held has no request, but the script did go on to it
                self._others.append(event.seq)
            return False
        self._others.append(event.seq)
        return True

    def _new_name(self, event: Stored, found: marks.Marks) -> str | None:
        """The name that an emit has under today's masks, if one of them was added after it was given its key."""
        if not (self._identity.masks and (event.idem or "").startswith(STEP_KEY_PREFIX)) or event.type == PROPOSED:
            return None
        payload = event.payload
        if minted := _MINTED_FIELDS.get(event.type):
            payload = evaluate("SELECT json_remove(?, ?)", payload, minted)[0]
        masked = self._identity.masked_text(payload)
        name = emit_name(event.type, event.actor, event.caused_by, masked, found.word(marks.IN_CALL))
        return None if name in (event.idem or "") else name

    def _add_requests(self, calls: list[RecordedCall], served: set[int]) -> None:
        inner = self._history.made_by.keys() | self._history.maybe_inner()
        rows: list[tuple[object, ...]] = []
        for call in calls:
            row = (call.seq, call.attempt > 0, call.seq in self._ahead, self._ahead.get(call.seq), call.identity)
            if call.seq in served:
                is_own, overlapped = call.attempt and call.seq not in inner, self._sections.of(call.place)
                place, is_failure = call.place if call.ok else call.seq, call.outcome != ANSWER
                rows.append((*row, call.response_seq, place, call.outcome, is_own, overlapped, is_failure))
            elif call.attempt:
                rows.append((*row, None, None, None, None, None, None))
        self._database.run_many(
            "INSERT INTO steps (seq, is_step, is_ahead, reacts, identity, response_seq, place, outcome, is_own,"
            " overlapped, is_to_list) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            rows,
        )

    def _add_tries(self, calls: list[RecordedCall]) -> None:
        """Add the latest try of each step that has no answer yet, and count how many steps each request has been."""
        tries, counts = [], dict[bytes, int]()
        for call in {call.step_id or call.seq: call for call in calls}.values():
            if call.attempt and not call.ok:
                tries.append((call.identity, call.seq, call.step_id))
            counts[call.identity] = counts.get(call.identity, 0) + bool(call.step_id or call.ok)
        self._database.run_many("INSERT INTO tries VALUES (?, ?, ?, NULL)", tries)
        self._database.run_many("INSERT INTO counts VALUES (?, ?)", counts.items())
