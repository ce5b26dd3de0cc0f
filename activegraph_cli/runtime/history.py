"""What a run's events say of earlier attempts: which belong to which firing, and how each call went."""

from __future__ import annotations

from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from activegraph_cli.jsontext import Number, dumps, parse
from activegraph_cli.log.digest import stored_events
from activegraph_cli.log.model import END, REQUESTS, RESPONSES, STEP_KEY_PREFIX
from activegraph_cli.log.sqlite.folder import remove_database
from activegraph_cli.log.sqlite.schema import new_database
from activegraph_cli.runtime.attempt import STEP_MARK, TABLES, Attempt, path_of
from activegraph_cli.runtime.calls import CALL_MARK, is_success

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.runtime.session import Session


@dataclass(slots=True)
class Try:
    """One try at a firing. `ok` is None if it was cut short."""

    seq: int
    behavior: str
    key: str
    ok: bool | None = None


@dataclass(slots=True)
class Call:
    """`attempt` is 0 for a call outside any script or firing."""

    seq: int
    hash: bytes
    attempt: int
    firing: Try | None
    is_fresh: bool
    response_seq: int = 0
    ok: bool = False


def fields_in(text: str | None) -> dict[str, Any]:
    return dict(parse(text)) if text else {}


def whole_in(fields: dict[str, Any], name: str) -> int:
    value = fields.get(name)
    return int(value) if isinstance(value, Number) and value.isdigit() and len(value) < 19 else 0


class History:
    """Its lists fill as `walk` goes."""

    def __init__(self) -> None:
        self.calls: dict[int, Call] = {}
        self.tries: dict[int, Try] = {}
        self._within: dict[int, Try] = {}

    def walk(self, events: Iterable[Stored]) -> Iterator[tuple[Stored, Try | None]]:
        """Each event, with the firing that it is part of."""
        for event in events:
            firing = self._firing_of(event)
            if event.type in REQUESTS and CALL_MARK in (ctx := fields_in(event.ctx)):
                call = Call(event.seq, event.hash or b"", whole_in(ctx, CALL_MARK), firing, ctx.get("fresh") is True)
                self.calls[event.seq] = call
            elif event.type in RESPONSES and (asked := self.calls.get(event.caused_by or 0)) and not asked.response_seq:
                asked.response_seq, asked.ok = event.seq, is_success(event.payload)
            yield event, firing

    def _firing_of(self, event: Stored) -> Try | None:
        if event.type == "behavior.started" and type(key := fields_in(event.payload).get("fire_key")) is str:
            self.tries[event.seq] = started = Try(event.seq, key.partition("|")[0], key)
            return started
        cause = event.caused_by or 0
        firing = self.tries.get(cause) or self._within.get(cause)
        if firing and event.type == "behavior.completed":
            firing.ok = fields_in(event.payload).get("ok") is True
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


def add_answers(attempt: Attempt, answers: Iterable[tuple[int, bytes, str, str, int, bool]]) -> None:
    """Each is the request's seq and identity, its behaviour and fire key, the response's seq, and whether it lasts."""
    with attempt as database:
        database.run_many("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, 0)", answers)


@contextmanager
def resumed_script(session: Session, run: Run, name: str) -> Iterator[Attempt]:
    history, number = History(), session.log.events.head(run) + 1
    with new_attempt(session, path_of(session.folder, run.id, name), number, run) as attempt:
        with attempt as database:
            steps = (_as_step(history, *found) for found in history.walk(stored_events(session.log, run)))
            database.run_many("INSERT INTO steps VALUES (?, ?, ?, ?, ?)", filter(None, steps))
        calls = history.calls.values()
        add_answers(attempt, ((c.seq, c.hash, "", "", c.response_seq, False) for c in calls if c.ok and not c.firing))
        yield attempt


def _as_step(history: History, event: Stored, firing: Try | None) -> tuple[object, ...] | None:
    ctx = fields_in(event.ctx) if STEP_MARK in (event.ctx or "") else {}
    if firing:
        react, is_runtimes = whole_in(ctx, STEP_MARK), event.type.startswith("behavior.")
        return (event.seq, None, react, whole_in(ctx, "round"), firing.ok) if react and is_runtimes else None
    if (call := history.calls.get(event.seq)) and call.attempt:
        return event.seq, call.hash, None, None, None
    if (event.idem or "").startswith(STEP_KEY_PREFIX) or ctx.get(STEP_MARK) is True:
        return event.seq, None, None, None, None
    return None


@contextmanager
def resumed_firing(
    session: Session, run: Run, path: str, fire_key: str, marks: list[tuple[int, str]]
) -> Iterator[Attempt]:
    """`marks` are the seqs and states of the key's earlier started and completed events."""
    answers = []
    for (started, state), (until, _) in zip(marks, [*marks[1:], (END, "")], strict=True):
        requests = {}
        for event in (
            session.log.events.read(run, started, until, (*REQUESTS, *RESPONSES)) if state == "started" else ()
        ):
            if event.type in REQUESTS and event.caused_by == started:
                requests[event.seq] = event.hash or b""
            elif (asked := event.caused_by or 0) in requests and event.type in RESPONSES and is_success(event.payload):
                answers.append((asked, requests.pop(asked), fire_key.partition("|")[0], fire_key, event.seq, False))
    with new_attempt(session, path, 0, run) as attempt:
        add_answers(attempt, answers)
        yield attempt
