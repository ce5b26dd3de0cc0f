"""The plan of a resume: which recorded calls are served and which run again, put into a new attempt's database.

An answer is always served. A failure is served only if the script went on from it and was then interrupted, since it
must take the same path again. `_failures_to_serve` has that rule.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.jsontext import dumps, evaluate, fields_in
from activegraph_cli.log import marks
from activegraph_cli.log.digest import stored_events
from activegraph_cli.log.model import END, PROPOSED, REQUESTS, RESPONSES, STEP_KEY_PREFIX
from activegraph_cli.log.outcome import EMPTY
from activegraph_cli.steps.attempt import clock_readings, emit_name
from activegraph_cli.steps.history import History
from activegraph_cli.steps.identity import whole_request
from activegraph_cli.steps.notes import notes_of
from activegraph_cli.steps.overlap import Sections, Span
from activegraph_cli.steps.resuming import NewDatabase, Resuming

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.history import RecordedCall, RecordedFiring
    from activegraph_cli.steps.identity import Identity
    from activegraph_cli.steps.notes import Notes

_MINTED_FIELDS = {"object.created": "$.id", "frame.opened": "$.frame"}
_TELLING_CHARS = 200


@contextmanager
def resumed_script(session: Session, run: Run, name: str, notes: Notes, is_strict: bool) -> Iterator[Resuming]:
    """A new attempt at a run's script. Its database is removed at the end."""
    identity, path = notes.identity, layout.attempt_path(session.folder, run.id, name)
    history, spans, went_on = History(identity, session.values(run)), list[tuple["Stored", marks.Marks]](), list[int]()
    try:
        with NewDatabase(path, session.log.events.head(run) + 1, run.id, identity, is_strict) as database:
            for event, firing, found in history.walk(stored_events(session.log, run, with_values=False)):
                step = _as_step(history, event, firing, found)
                if step:
                    _add_step(database, event, step, identity)
                if step and marks.IN_CALL in found and event.seq not in history.made_by:
                    database.run("INSERT INTO nested VALUES (?, 0, ?)", found.word(marks.IN_CALL), event.seq)
                elif step and not firing and event.seq not in history.made_by:
                    spans.append((event if event.type == "tool.requested" else event._replace(payload=""), found))
                if event.seq not in history.calls and (step or (event.type == PROPOSED and not firing)):
                    went_on.append(event.seq)
                database.run_many("INSERT OR IGNORE INTO clocks VALUES (?, ?, 0)", clock_readings(event, found))
            sections = Sections()
            sections.add([Span.of(event, found, history.calls.get(event.seq)) for event, found in spans])
            starts = [int(attempt["number"]) for attempt in notes.attempts]
            failures = _failures_to_serve(history, "", went_on, starts, notes.unbroken_since or END)
            shown = _shown_to_a_model(session, run, history, "")
            failures |= {seq for seq in shown if seq >= notes.retried_at}
            _add_calls(database, history, "", failures, sections)
        yield Resuming(session, path, run)
    finally:
        layout.remove_attempt(path)


def resume_firing(session: Session, run: Run, path: str, fire_key: str, states: list[tuple[int, str]]) -> Resuming:
    """A new try at a firing. `states` are the seqs and states of its earlier started and completed events."""
    identity, events = notes_of(session.log, run).identity, session.log.events
    history, went_on = History(identity, session.values(run)), list[int]()
    for (seq, state), (following, _) in zip(states, [*states[1:], (END, "")], strict=True):
        # All that lies between two tries is read for its responses, which may come after their try is over.
        types = ("behavior.started", *REQUESTS, *RESPONSES, PROPOSED) if state == "started" else RESPONSES
        for event, firing, _ in history.walk(events.read(run, seq - 1, following - 1, types)):
            went_on += [event.seq] if event.type == PROPOSED and firing and firing.key == fire_key else []
    unbroken_since = max((seq for seq, state in states if state == "failed"), default=0)
    starts = [seq for seq, state in states if state == "started"]
    failures = _failures_to_serve(history, fire_key, went_on, starts, unbroken_since)
    failures |= set(_shown_to_a_model(session, run, history, fire_key))
    with NewDatabase(path, 0, f"{run.id} {fire_key}", identity) as database:
        _add_calls(database, history, fire_key, failures, Sections())
    return Resuming(session, path, run)


def _failures_to_serve(history: History, fire_key: str, went_on: list[int], starts: list[int], since: int) -> set[int]:
    """The seqs of the failed calls that the script went on from, in the attempts that began at `since` or later.

    `went_on` are the seqs of the steps that are no calls, and `starts` those at which attempts began. An empty answer
    is served too, whether or not the script went on, since it was told of no failure.
    """
    calls = [call for call in history.calls.values() if call.fire_key == fire_key and call.attempt]
    starts = sorted({0, *starts, *(call.attempt for call in calls)})
    # The steps of each attempt in order, and apart from them those of each call's command.
    passes: dict[tuple[int, int], list[tuple[int, RecordedCall | None]]] = defaultdict(list)
    for seq, call in sorted([*((seq, None) for seq in went_on), *((c.seq, c) for c in calls)], key=lambda s: s[0]):
        attempt, outer = call.attempt if call else starts[bisect_right(starts, seq) - 1], history.made_by.get(seq)
        # A command that failed starts afresh when it is run again.
        if attempt >= since and not (outer and outer.has_failed):
            passes[attempt, outer.seq if outer else 0].append((seq, call))
    served = {call.seq for call in calls if call.outcome == EMPTY and call.attempt >= since}
    for steps in passes.values():
        went_on_at = max((seq for seq, call in steps if not (call and call.has_failed)), default=0)
        for _, alike in groupby((call for _, call in steps), key=lambda call: call and call.identity):
            # A failure that was only tried again, with no other step between, is skipped.
            for call in reversed(list(alike)):
                if not (call and call.has_failed):
                    break
                served |= {call.seq} if call.response_seq < went_on_at and not call.is_settled else set()
    return served


def _shown_to_a_model(session: Session, run: Run, history: History, fire_key: str) -> Iterator[int]:
    """The failed tools of a tool loop: a model's answer came before each, and a later prompt tells of it."""
    calls, events = [call for call in history.calls.values() if call.fire_key == fire_key], session.log.events
    # A script's own `llm` with a plain prompt is no sign of a loop: it may only be reporting the failure.
    prompts = [call for call in calls if call.type == "llm.requested" and (fire_key or call.api)]
    values = session.values(run)
    for call in (call for call in calls if call.has_failed and call.type == "tool.requested"):
        later = next((p for p in prompts if p.seq > call.response_seq and p.attempt == call.attempt), None)
        if later and prompts[0].seq < call.seq:
            response = fields_in(events.at(run, call.response_seq).payload)
            told = (f"exited {response.get('exit')}", str(response.get("stdout", "")).strip()[:_TELLING_CHARS])
            # Frameworks word a function's failure in their own way, and some leave its message out.
            prompt = "" if call.api else whole_request(events.at(run, later.seq).payload, values)
            if call.api or any(text and dumps(text)[1:-1] in prompt for text in told):
                yield call.seq


def _as_step(
    history: History, event: Stored, firing: RecordedFiring | None, found: marks.Marks
) -> tuple[object, ...] | None:
    """The event's row in `steps`, less its seq, if it is a step of the script."""
    if firing:
        react, is_runtimes = found.number(marks.STEP), event.type.startswith("behavior.")
        ok = firing.waits_for_approval or firing.ok
        return (None, react - 1, react, found.number(marks.ROUND), ok) if react and is_runtimes else None
    call = history.calls.get(event.seq)
    is_step = call.attempt and call.place == call.seq if call else found.is_step_of_script(event.idem)
    return (call and call.identity, found.number(marks.REACTS), None, None, None) if is_step else None


def _add_step(database: Database, event: Stored, step: tuple[object, ...], identity: Identity) -> None:
    database.run("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?)", event.seq, *step)
    database.run("INSERT INTO unreached VALUES (?, ?, ?)", event.seq, event.idem, _new_name(event, identity))


def _new_name(event: Stored, identity: Identity) -> str | None:
    """The name that an emit has under today's masks, if one of them was added after it was given its key."""
    if not (identity.masks and (event.idem or "").startswith(STEP_KEY_PREFIX)) or event.type == PROPOSED:
        return None
    payload, found = event.payload, marks.Marks(event.type, event.ctx)
    if minted := _MINTED_FIELDS.get(event.type):
        payload = evaluate("SELECT json_remove(?, ?)", payload, minted)[0]
    name = emit_name(event.type, event.actor, event.caused_by, identity.masked_text(payload), found.word(marks.IN_CALL))
    return None if name in (event.idem or "") else name


def _add_calls(database: Database, history: History, fire_key: str, failures: set[int], sections: Sections) -> None:
    calls = [call for call in history.calls.values() if call.fire_key == fire_key and not call.is_by_gate]
    superseded, standing, maybe_inner = history.superseded(), history.standing(), history.maybe_inner()
    served = [c for c in calls if standing.get(c.place) is c or (c.seq in failures and c.seq not in superseded)]
    database.run_many(
        "INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, 0)",
        (
            (
                call.seq,
                call.place if call.ok else call.seq,
                call.identity,
                call.response_seq,
                call.outcome,
                bool(call.attempt and call.seq not in history.made_by and call.seq not in maybe_inner),
                sections.of(call.place) is not None,
            )
            for call in served
        ),
    )
    _add_tries(database, [call for call in calls if call.step_id or call.seq not in superseded])
    nested = [(call.identity, call.place, seq) for seq in history.made_by for call in history.enclosing(seq)]
    database.run_many("INSERT OR IGNORE INTO unreached (seq) VALUES (?)", [(c.seq,) for c in calls if c.attempt])
    database.run_many("INSERT OR IGNORE INTO nested VALUES (?, ?, ?)", nested)


def _add_tries(database: Database, calls: Iterable[RecordedCall]) -> None:
    """Note the latest try of each step that has no answer yet, and how many steps each request has been."""
    latest = {call.step_id or call.seq: call for call in calls}
    rows = [(call.step_id, call.identity, call.seq) for call in latest.values() if not call.ok and call.attempt]
    database.run_many("INSERT INTO tries (step_id, request, seq) VALUES (?, ?, ?)", rows)
    counted = [(call.identity,) for call in latest.values() if call.step_id or call.ok]
    database.run_many("INSERT INTO counts VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1", counted)
