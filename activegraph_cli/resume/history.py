"""What a run's events say of earlier attempts: which belong to which firing, and how each call went."""

from __future__ import annotations

from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from activegraph_cli.db.layout import remove_database
from activegraph_cli.jsontext import Number, dumps, parse
from activegraph_cli.log.digest import stored_events
from activegraph_cli.log.model import END, REQUESTS, RESPONSES, STEP_KEY_PREFIX
from activegraph_cli.log.sqlite.schema import new_database
from activegraph_cli.resume.attempt import IN_CALL_MARK, REACTS_MARK, STEP_MARK, TABLES, Attempt, call_name, path_of
from activegraph_cli.resume.call import CALL_MARK, RENEWS_MARK, is_success

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.session import Session

    E = TypeVar("E", Stored, Event)


@dataclass(slots=True)
class RecordedFiring:
    """One try at a firing. `ok` is None if it was cut short."""

    seq: int
    behavior: str
    key: str
    ok: bool | None = None
    waits_for_approval: bool = False


@dataclass(slots=True)
class RecordedCall:
    """`attempt` is 0 outside any script or firing. `place` is its seq, or the place of the call that it renews."""

    seq: int
    hash: bytes
    attempt: int
    firing: RecordedFiring | None
    place: int
    response_seq: int = 0
    ok: bool = False

    @property
    def scope(self) -> str:
        return self.firing.key if self.firing else ""


def fields_in(text: str | None) -> dict[str, Any]:
    return dict(parse(text)) if text else {}


def whole_in(fields: dict[str, Any], name: str) -> int:
    return _whole(fields.get(name))


def seqs_in(fields: dict[str, Any], name: str) -> list[int]:
    return list(map(_whole, values)) if isinstance(values := fields.get(name), list) else []


def _whole(value: object) -> int:
    return int(value) if isinstance(value, Number) and value.isdigit() and len(value) < 19 else 0


class History:
    """Its lists fill as `walk` goes. `made_by` has, by seq, the call whose command wrote an event."""

    def __init__(self) -> None:
        self.calls: dict[int, RecordedCall] = {}
        self.tries: dict[int, RecordedFiring] = {}
        self.made_by: dict[int, RecordedCall] = {}
        self._within: dict[int, RecordedFiring] = {}
        self._latest: dict[tuple[str, str], RecordedCall] = {}

    def walk(self, events: Iterable[E]) -> Iterator[tuple[E, RecordedFiring | None]]:
        """Each event, with the firing that it is part of."""
        for event in events:
            firing = self._firing_of(event)
            ctx = fields_in(event.ctx) if event.type in REQUESTS or IN_CALL_MARK in (event.ctx or "") else {}
            if outer := self._latest.get((firing.key if firing else "", str(ctx.get(IN_CALL_MARK)))):
                self.made_by[event.seq] = outer
            if event.type in REQUESTS and CALL_MARK in ctx:
                self._add(RecordedCall(event.seq, event.hash or b"", whole_in(ctx, CALL_MARK), firing, event.seq), ctx)
            elif event.type in RESPONSES and (asked := self.calls.get(event.caused_by or 0)) and not asked.response_seq:
                asked.response_seq, asked.ok = event.seq, is_success(event.payload)
                if asked.seq in self.made_by:
                    self.made_by[event.seq] = self.made_by[asked.seq]
            yield event, firing

    def enclosing(self, seq: int) -> Iterator[RecordedCall]:
        """The calls around an event, from the inside out."""
        while call := self.made_by.get(seq):
            yield call
            seq = call.seq

    def standing(self) -> dict[int, RecordedCall]:
        """The latest success in each place."""
        return {call.place: call for call in self.calls.values() if call.ok}

    def _add(self, call: RecordedCall, ctx: dict[str, Any]) -> None:
        renewed = self.calls.get(whole_in(ctx, RENEWS_MARK))
        if renewed and (renewed.hash, renewed.scope) == (call.hash, call.scope):
            call.place = renewed.place
        self.calls[call.seq] = self._latest[call.scope, call_name(call.hash)] = call

    def _firing_of(self, event: Stored | Event) -> RecordedFiring | None:
        if event.type == "behavior.started" and type(key := fields_in(event.payload).get("fire_key")) is str:
            self.tries[event.seq] = started = RecordedFiring(event.seq, key.partition("|")[0], key)
            return started
        cause = event.caused_by or 0
        firing = self.tries.get(cause) or self._within.get(cause)
        if firing and event.type == "behavior.completed":
            fields = fields_in(event.payload)
            firing.ok, firing.waits_for_approval = fields.get("ok") is True, "waiting" in fields
        elif firing is None or event.actor != firing.behavior or (firing.ok is not None and event.type != "run.ended"):
            return None
        self._within[event.seq] = firing
        return firing


@contextmanager
def new_attempt(
    session: Session, path: str, number: int, source: Run, mode: str = "resume", ignored_paths: Sequence[str] = ()
) -> Iterator[Attempt]:
    try:
        with new_database(path) as database:
            for statement in TABLES:
                database.run(statement)
            row = (number, mode, source.id, dumps(list(ignored_paths)))
            database.run("INSERT INTO attempt (number, mode, source, ignored_paths) VALUES (?, ?, ?, ?)", *row)
        yield Attempt(session, path)
    finally:
        remove_database(path)


def add_answers(attempt: Attempt, answers: Iterable[tuple[RecordedCall, bytes, bool]]) -> None:
    """With each: its request's identity, and whether it lasts."""
    rows = [
        (call.seq, call.place, identity, call.scope.partition("|")[0], call.scope, call.response_seq, lasts)
        for call, identity, lasts in answers
    ]
    with attempt as database:
        database.run_many("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, 0)", rows)


def _add_calls(attempt: Attempt, history: History, scope: str) -> None:
    add_answers(attempt, ((call, call.hash, False) for call in history.standing().values() if call.scope == scope))
    asked = [(call.seq,) for call in history.calls.values() if call.attempt and call.scope == scope]
    nested = [(call.hash, call.place, seq) for seq in history.made_by for call in history.enclosing(seq)]
    with attempt as database:
        database.run_many("INSERT OR IGNORE INTO unreached VALUES (?, NULL)", asked)
        database.run_many("INSERT OR IGNORE INTO nested VALUES (?, ?, ?)", nested)


@contextmanager
def resumed_script(session: Session, run: Run, name: str) -> Iterator[Attempt]:
    history, number = History(), session.log.events.head(run) + 1
    with new_attempt(session, path_of(session.folder, run.id, name), number, run) as attempt:
        with attempt as database:
            for event, firing in history.walk(stored_events(session.log, run)):
                if step := _as_step(history, event, firing):
                    database.run("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?)", event.seq, *step)
                    database.run("INSERT INTO unreached VALUES (?, ?)", event.seq, event.idem)
        _add_calls(attempt, history, "")
        yield attempt


def _as_step(history: History, event: Stored, firing: RecordedFiring | None) -> tuple[object, ...] | None:
    ctx = fields_in(event.ctx) if STEP_MARK in (event.ctx or "") or REACTS_MARK in (event.ctx or "") else {}
    if firing:
        react, is_runtimes = whole_in(ctx, STEP_MARK), event.type.startswith("behavior.")
        return (None, react - 1, react, whole_in(ctx, "round"), firing.ok) if react and is_runtimes else None
    if call := history.calls.get(event.seq):
        is_step = call.attempt and call.place == call.seq
    else:
        is_step = (event.idem or "").startswith(STEP_KEY_PREFIX) or ctx.get(STEP_MARK) is True
    return (call and call.hash, whole_in(ctx, REACTS_MARK), None, None, None) if is_step else None


@contextmanager
def resumed_firing(
    session: Session, run: Run, path: str, fire_key: str, marks: list[tuple[int, str]]
) -> Iterator[Attempt]:
    """`marks` are the seqs and states of the key's earlier started and completed events."""
    history, types = History(), ("behavior.started", *REQUESTS, *RESPONSES)
    for (seq, state), (following, _) in zip(marks, [*marks[1:], (END, "")], strict=True):
        if state == "started":
            for _ in history.walk(session.log.events.read(run, seq - 1, following - 1, types)):
                pass
    with new_attempt(session, path, 0, run) as attempt:
        _add_calls(attempt, history, fire_key)
        yield attempt
