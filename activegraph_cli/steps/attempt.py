"""An attempt: one pass of a script or a firing over a run, and how far it has come.

Its state is a scratch database, since the attempt's commands are separate processes and may run at once. This module
has what `resuming` (for `exec` and `react`) and `replaying` (for `check`) share: counting, the keys and marks of
steps, and stopping the script.
"""

from __future__ import annotations

import os
import time

from activegraph_cli import errors
from activegraph_cli.db import layout
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Pairs, dumps, fields_in, whole_in
from activegraph_cli.log import marks
from activegraph_cli.log.model import PROPOSED, STEP_KEY_PREFIX
from activegraph_cli.steps.identity import Identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.session import Session

SHARED_TABLES = (
    # `name` makes its step ids unlike those of any other script or firing. `stepped_at` is the time of the latest step.
    "CREATE TABLE attempt (number, name, identity, stepped_at DEFAULT 0)",
    "CREATE TABLE counts (what PRIMARY KEY, n) WITHOUT ROWID",
    # Readings of the clock. One that `is_unwritten` goes into the marks of the next step.
    "CREATE TABLE clocks (name PRIMARY KEY, seconds, is_unwritten) WITHOUT ROWID",
    "CREATE INDEX clocks_unwritten ON clocks (name) WHERE is_unwritten",
)


def lay_out(database: Database, tables: tuple[str, ...], number: int, name: str, identity: Identity) -> None:
    for statement in (*SHARED_TABLES, *tables):
        database.run(statement)
    database.run("INSERT INTO attempt (number, name, identity) VALUES (?, ?, ?)", number, name, identity.as_json())


def call_name(request_hash: bytes) -> str:
    """The name of a call, for the events that its command writes. Unlike a seq, it is the same at each attempt."""
    return request_hash.hex()[:16]


def step_id(name: str, request: bytes, occurrence: int) -> str:
    """What a command gets as AG_STEP. `name` is that of the script or firing, and `request` is an identity."""
    return sha3(f"{name} {request.hex()} {occurrence}".encode()).hex()[:32]


def emit_name(type: str, actor: str, caused_by: int | str | None, payload: str, call: str) -> str:
    """The part of an emit's key that comes from its content."""
    from activegraph_cli.jsontext.order import with_sorted_keys

    content = f"{type} {actor} {caused_by} {with_sorted_keys(payload)}{call}"
    return sha3(content.encode(errors="surrogatepass")).hex()[:24]


def clock_readings(event: Stored, found: marks.Marks) -> list[tuple[str, int]]:
    """The readings that a step's marks hold, or those of the events that a proposal holds."""
    readings = found.numbers_by_name(marks.CLOCK)
    if event.type == PROPOSED and isinstance(lines := fields_in(event.payload).get("events"), list):
        for ctx in (dict(line).get("ctx") for line in lines if isinstance(line, Pairs)):
            readings |= marks.Marks("", dumps(ctx)).numbers_by_name(marks.CLOCK) if isinstance(ctx, Pairs) else {}
    return list(readings.items())


class Turn:
    """What is known of a call before it is served or made.

    `answer` is the recorded response, if there is one. Otherwise `last_try` is the seq of an earlier request for this
    very step, if there is one, which may have failed, have been killed, or be running still. `displaced` is the seq of
    a recorded request in whose place a strict resume would make this one. `marks` and `idem` are for the new request.
    """

    def __init__(self, step_id: str = "", answer: Event | None = None, last_try: int = 0) -> None:
        self.step_id = step_id
        self.answer = answer
        self.last_try = last_try
        self.displaced = 0
        self.marks: dict[str, object] = {}
        self.idem: str | None = None
        # The try's row in the attempt's database.
        self.row = 0


class Attempt:
    """An open attempt. `with` makes a transaction on its database, and may be nested.

    `number` is the run's next seq when the attempt began, which its requests carry as a mark. `call` is the name of
    the call whose command this process is part of, if any.
    """

    is_replay = False
    # Whether it may make no call, as in a check that is no update.
    is_offline = False

    def __init__(self, session: Session, path: str, run: Run, call: str = "") -> None:
        self.run = run
        self._session = session
        self._call = call
        self._path = path
        self._depth = 0
        self._began = session.caller.began()
        self._database = session.scratch_database(path)
        self.number: int
        self.number, self._name, identity = self._database.one("SELECT number, name, identity FROM attempt")
        self.identity = Identity.from_json(identity)

    def __enter__(self) -> Database:
        if not self._depth:
            self._database.run("BEGIN IMMEDIATE")
        self._depth += 1
        return self._database

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._depth -= 1
        if not self._depth and self._database.connection.in_transaction:
            self._database.run("ROLLBACK") if kind else self._database.commit()

    def around_write(self, write: Callable[[], Receipt], is_callers: bool) -> Receipt:
        """Make a write to the run. This is the one hook by which a check takes part in the live write path.

        `is_callers` is true if a script waits for the result, and would be told that the write is held.
        """
        return write()

    def note_waiting(self) -> None:
        """The script has begun to wait for an event that is not there."""

    @property
    def is_over(self) -> bool:
        """Whether the `exec` or the firing has ended, or a later one has taken its place."""
        return not os.path.exists(self._path)

    def stop(self, error: errors.Error) -> errors.Error:
        """Refuse all further steps with this error, with which the attempt then ends whatever its script does."""
        descriptor = os.open(self._path + layout.STOP_SUFFIX, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(dumps({"status": error.status, **error.described()}) + "\n")
        return error

    def refusals(self) -> list[errors.Error]:
        """The error of `stop`, once for each step that it has refused."""
        try:
            with open(self._path + layout.STOP_SUFFIX, encoding="utf-8", newline="\n") as file:
                lines = [fields_in(line) for line in file if line.endswith("\n")]
        except FileNotFoundError:
            return []
        return [errors.with_status(whole_in(line, "status"))(line["message"], hint=line.get("hint")) for line in lines]

    def require_running(self) -> None:
        if refusals := self.refusals():
            raise self.stop(refusals[0])

    def occurrence(self, what: str | bytes) -> int:
        """Count one more occurrence, and return its number."""
        sql = "INSERT INTO counts VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"
        return int(self._database.value(sql, what))

    def read_clock(self, reader: str) -> int:
        """The time in seconds: the same as at this reader's same reading in an earlier attempt, if that is recorded."""
        sql = "INSERT INTO clocks VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET is_unwritten = 1 RETURNING seconds"
        with self as database:
            return int(database.value(sql, f"{reader}:{self.occurrence(f'clock {reader}')}", int(time.time())))

    def step_marks(self) -> dict[str, object]:
        """The marks of the script's next step."""
        database, found = self._database, dict[str, object]()
        if reacts := database.value("SELECT n FROM counts WHERE what = 'react'"):
            found[marks.REACTS] = reacts
        if database.one("SELECT 1 FROM clocks WHERE is_unwritten"):
            sql = "UPDATE clocks SET is_unwritten = 0 WHERE is_unwritten RETURNING name, seconds"
            found[marks.CLOCK] = dict(database.rows(sql))
        return found

    def _emit_marks(self) -> dict[str, object]:
        """An emit notes when its command began only if another step was taken since, which is rare."""
        overlaps = self._database.value("SELECT stepped_at FROM attempt") > self._began
        return self.step_marks() | ({marks.LEAD_MS: int(1000 * (time.monotonic() - self._began))} if overlaps else {})

    def _note_step(self) -> None:
        self._database.run("UPDATE attempt SET stepped_at = ?", time.monotonic())

    def _make_step(self, draft: Draft, step_marks: dict[str, object]) -> None:
        """Give an event a key from its content and occurrence, by which the append finds it if it is recorded."""
        draft.ctx = marks.added(draft.ctx, step_marks | {marks.STEP: True} if draft.idem else step_marks)
        draft.idem = draft.idem or self._key_of(draft, self.identity.masked_text(draft.payload))

    def _key_of(self, draft: Draft, payload: str) -> str:
        name = emit_name(draft.type, draft.actor, draft.caused_by, payload, self._call)
        return f"{STEP_KEY_PREFIX}{name}:{self.occurrence(name)}"
