"""One attempt at a script or a firing: what earlier ones recorded, and how much of that this one has been through.

It is a scratch database, since the attempt's commands are separate processes and may run at once. A `step` is a
recorded emit, request or firing that this attempt has not reached, and reads stop short of the first.
"""

from __future__ import annotations

import os
import time

from activegraph_cli.db.database import Database
from activegraph_cli.errors import InvalidError
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import dumps
from activegraph_cli.log.model import END, STEP_KEY_PREFIX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Run
    from activegraph_cli.log.spool import Spool
    from activegraph_cli.resume.backfill import Backfill
    from activegraph_cli.session import Session

FILE_PREFIX = "ag-attempt-"
# Marks, in ctx, what a script wrote without a key of ours. A firing's is the number of the script's `react`.
STEP_MARK = "exec_step"
# In ctx: the call whose command wrote the event, and how many of its reacts the script had passed by then.
IN_CALL_MARK, REACTS_MARK = "in_call", "exec_reacts"
# In the ctx of run.ended: the recorded steps that the last attempt did not take, and that it took others out of order.
UNREACHED_MARK, REORDERED_MARK = "unreached", "reordered"
TABLES = (
    # `source` is the run that holds the answers. `mode` is resume, check or update.
    "CREATE TABLE attempt (number, mode, source, ignored_paths, position DEFAULT 0,"
    " stepped_at DEFAULT 0, overlaps DEFAULT 0, reached DEFAULT 0, reordered DEFAULT 0)",
    "CREATE TABLE counts (what PRIMARY KEY, n) WITHOUT ROWID",
    "CREATE TABLE steps (seq INTEGER PRIMARY KEY, request, reacts, react, round, ok)",
    "CREATE INDEX steps_by_request ON steps (request) WHERE request IS NOT NULL",
    "CREATE TABLE unreached (seq INTEGER PRIMARY KEY, idem)",
    "CREATE INDEX unreached_by_idem ON unreached (idem)",
    # One that `lasts` was made outside any script, where a repeat is served and not recorded.
    "CREATE TABLE answers (seq INTEGER PRIMARY KEY, place, request, behavior, fire_key, response_seq, lasts, used)",
    "CREATE INDEX answers_by_key ON answers (request, fire_key, used, place)",
    "CREATE INDEX answers_by_behavior ON answers (request, behavior, used, place)",
    # The events that the command of a request wrote, at any depth.
    "CREATE TABLE nested (request, place, seq, PRIMARY KEY (request, place, seq)) WITHOUT ROWID",
    # The rest is for a check: see `standins`, and the ids that creations had.
    "CREATE TABLE stand_ins (seq INTEGER PRIMARY KEY, event, by_seq, request, placed)",
    "CREATE INDEX stand_ins_by_request ON stand_ins (request)",
    "CREATE INDEX stand_ins_due ON stand_ins (seq) WHERE by_seq AND placed IS NULL",
    "CREATE TABLE renamed (old PRIMARY KEY, new)",
    "CREATE TABLE ids (seq INTEGER PRIMARY KEY, creation, id)",
    "CREATE INDEX ids_by_creation ON ids (creation)",
)


def path_of(folder: str, run_id: str, name: object) -> str:
    return os.path.join(folder, f"{FILE_PREFIX}{run_id}-{name}.tmp")


def enclosing_attempt(session: Session, run: Run) -> Attempt | None:
    """That of the `exec` or `check` on this run under which this process runs."""
    run_id, name, folder = [*session.settings.exec.split(":", 2), "", ""][:3]
    if not name.isalnum() or not folder:
        raise InvalidError("AG_EXEC is not as exec sets it", hint="unset it")
    if run_id != run.id or (folder != session.folder and os.path.realpath(folder) != os.path.realpath(session.folder)):
        return None
    if not os.path.exists(path := path_of(session.folder, run_id, name)):
        raise InvalidError(f"the exec on run {run_id} that started this command is over", hint="unset AG_EXEC")
    return Attempt(session, path, run)


def enclosing_call(session: Session, run: Run) -> str:
    """The name of the call on this run, if any, inside whose command this process runs."""
    run_id, _, name = session.settings.call.partition(":")
    return name if run_id == run.id else ""


def call_name(request_hash: bytes) -> str:
    """Unlike a seq, it is the same at each attempt, and when a recording is updated."""
    return request_hash.hex()[:16]


def marked_as_in_call(session: Session, run: Run, spool: Spool) -> Spool:
    name = enclosing_call(session, run)
    return type(spool)(spool.folder, (marked(draft, {IN_CALL_MARK: name}) for draft in spool)) if name else spool


def marked(draft: Draft, marks: dict[str, object]) -> Draft:
    if marks:
        draft.ctx = f"{draft.ctx[:-1]},{dumps(marks)[1:]}" if draft.ctx and len(draft.ctx) > 2 else dumps(marks)
    return draft


class Attempt:
    """`run` is given where a script writes to it."""

    def __init__(self, session: Session, path: str, run: Run | None = None) -> None:
        self._session = session
        self._run = run
        self._call = enclosing_call(session, run) if run else ""
        self._began = session.caller.began()
        self._database = Database(path, busy_timeout_s=max(session.settings.busy_timeout_s, 1.0))
        self._database.run("PRAGMA synchronous = OFF")
        row = self._database.one("SELECT number, mode, source, ignored_paths FROM attempt")
        self.number, self.mode, self.source, self._ignored_paths = row

    def __enter__(self) -> Database:
        self._database.run("BEGIN IMMEDIATE")
        return self._database

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._database.connection.in_transaction:
            self._database.run("ROLLBACK" if kind else "COMMIT")

    def horizon(self) -> int:
        """The last seq that reads may see."""
        return (
            self._database.value("SELECT min(seq) FROM steps WHERE seq > (SELECT position FROM attempt)") or END
        ) - 1

    def move_to(self, seq: int) -> None:
        self._database.run("UPDATE attempt SET position = ?1 WHERE position < ?1", seq)

    def submit(self, spool: Spool, commit: Callable[[Spool], Receipt]) -> Receipt:
        """A key made of an event's content and occurrence lets the append find the one that is recorded."""
        self.fill_gaps()
        with self:
            receipt = commit(type(spool)(spool.folder, self._as_steps(spool)))
            self.move_to(max(receipt.last_seq or 0, receipt.seq or 0))
            if (receipt.last_seq or 0) >= self.number:
                self._note_order(END)
            self._note_overlap()
        return receipt

    def take_answer(self, request: str, behavior: str, fire_key: str, renews: bool) -> tuple[int, bool] | None:
        """The seq of the next recorded response to a request, and whether it has been served before."""
        identity = self.identity(request)
        answers = "SELECT seq, place, response_seq, used FROM answers WHERE request = ? AND"
        unused = answers + " {} = ? AND used = 0 ORDER BY place, seq LIMIT 1"
        with self as database:
            # A key holds seqs and ids, which may have moved since the recording.
            seq, place, response_seq, used = (
                database.one(unused.format("fire_key"), identity, fire_key)
                or database.one(unused.format("behavior"), identity, behavior)
                or database.one(f"{answers} fire_key = ? AND lasts ORDER BY seq DESC LIMIT 1", identity, fire_key)
                or (0, END, 0, 0)
            )
            database.run("UPDATE answers SET used = 1 WHERE seq = ?", seq)
            # The failed tries before it are the same step.
            if tries := database.rows(
                "DELETE FROM steps WHERE request = ? AND seq <= ? RETURNING seq", identity, place
            ):
                self.move_to(min(tries)[0])
            if is_served := seq and not renews:
                database.run("DELETE FROM unreached WHERE seq = ?", seq)
                self._pass_nested(identity, place)
            self._note_order(seq if is_served else END)
            self._note_overlap()
        return (response_seq, bool(used)) if seq else None

    def give_back(self, response_seq: int) -> None:
        """The call was held or refused, and will be asked for again."""
        self._database.run("UPDATE answers SET used = 0 WHERE response_seq = ?", response_seq)

    def identity(self, request: str) -> bytes:
        if self.mode == "resume":
            return sha3(request.encode())
        from activegraph_cli.jsontext import parse, paths

        ignored = [paths.parse_path(text) for text in parse(self._ignored_paths)]
        return paths.fingerprint(paths.without(parse(request), ignored))

    def pass_react(self) -> tuple[int, list[tuple[int, int]], bool]:
        """This react's number, the round and outcome of each recorded firing of it, and whether it had finished."""
        if self._call:  # it is passed with the call, and must not take the number of one of the script's
            return 0, [], False
        self.fill_gaps()
        with self as database:
            number = self._occurrence("react")
            database.run("DELETE FROM unreached WHERE seq IN (SELECT seq FROM steps WHERE react = ?)", number)
            firings = sorted(database.rows("DELETE FROM steps WHERE react = ? RETURNING seq, round, ok", number))
            self.move_to(firings[-1][0] if firings else 0)
            # The next step may be a trap's, written before this react or when it was cut short.
            is_behind = (database.value("SELECT reacts FROM steps WHERE seq = ?", self.horizon() + 1) or 0) >= number
        outcomes = [(round, ok) for _, round, ok in firings if ok is not None]
        return number, outcomes, is_behind and not (firings and firings[-1][2] is None)

    def step_marks(self) -> dict[str, object]:
        reacts = self._database.value("SELECT n FROM counts WHERE what = 'react'")
        return {REACTS_MARK: reacts} if reacts else {}

    def ending_marks(self) -> dict[str, object]:
        marks = {
            UNREACHED_MARK: [seq for (seq,) in self._database.rows("SELECT seq FROM unreached ORDER BY seq")],
            REORDERED_MARK: bool(self._database.value("SELECT reordered FROM attempt")),
        }
        return {name: value for name, value in marks.items() if value}

    def fill_gaps(self) -> None:
        if self.mode != "resume" and (stand_ins := self._stand_ins("by_seq AND placed IS NULL")):
            stand_ins.fill_gaps()

    def write_within(self, request_seq: int) -> None:
        """In a replay, what the command of that recorded request wrote."""
        if stand_ins := self._stand_ins("request = ?", request_seq):
            stand_ins.write_within(request_seq)

    def steps_overlapped(self) -> bool:
        return bool(self._database.value("SELECT overlaps FROM attempt"))

    def _note_overlap(self) -> None:
        if self.mode != "resume":
            sql = "UPDATE attempt SET overlaps = overlaps OR stepped_at > ?, stepped_at = ?"
            self._database.run(sql, self._began, time.monotonic())

    def _note_order(self, seq: int) -> None:
        """A new step counts as END, since it is logged after all the recorded ones."""
        if self.mode == "resume" and not self._call:
            self._database.run("UPDATE attempt SET reordered = reordered OR reached > ?1, reached = ?1", seq)

    def _stand_ins(self, condition: str, *values: object) -> Backfill | None:
        if not (self._run and self._database.one(f"SELECT 1 FROM stand_ins WHERE {condition} LIMIT 1", *values)):
            return None
        from activegraph_cli.resume.backfill import Backfill
        from activegraph_cli.write.run_writer import RunWriter

        return Backfill(self._session, self._run, self, RunWriter(self._session, self._run))

    def _pass_nested(self, request: bytes, place: int) -> None:
        """A command that is served does not run, so its steps count as taken, and those of its failed tries too."""
        database, inner = self._database, "SELECT seq FROM nested WHERE request = ? AND place <= ?"
        for seq, idem in database.rows(f"DELETE FROM unreached WHERE seq IN ({inner}) RETURNING *", request, place):
            database.run("DELETE FROM steps WHERE seq = ?", seq)
            database.run("UPDATE answers SET used = 1 WHERE seq = ?", seq)
            if (idem or "").startswith(STEP_KEY_PREFIX):
                self._occurrence(idem.split(":")[1])
        database.run("DELETE FROM nested WHERE request = ? AND place <= ?", request, place)

    def _as_steps(self, spool: Spool) -> Iterator[Draft]:
        database, marks, minting = self._database, self.step_marks(), set()
        is_catching_up = database.one("SELECT 1 FROM unreached LIMIT 1")
        for draft in spool:
            if draft.type == "run.ended":
                yield marked(draft, self.ending_marks())
                continue
            has_own_key = bool(draft.idem)
            draft.idem = draft.idem or self._key_of(draft)
            if is_catching_up:
                # A step that was held has its key, and more after a colon.
                taken = "DELETE FROM unreached WHERE idem = ?1 OR idem BETWEEN ?1 || ':' AND ?1 || ';' RETURNING seq"
                seq = database.value(taken, draft.idem)
                if seq or not has_own_key:
                    self._note_order(seq or END)
            # Once the batch mints an id of a kind, nobody knows yet which are free.
            if self.mode != "resume" and draft.type == "object.created" and not draft.ids:
                if draft.label in minting or not self._give_recorded_id(draft):
                    minting.add(draft.label)
            yield marked(draft, marks | {STEP_MARK: True} if has_own_key else marks)

    def _key_of(self, draft: Draft) -> str:
        from activegraph_cli.jsontext.order import with_sorted_keys

        content = f"{draft.type} {draft.actor} {draft.caused_by} {with_sorted_keys(draft.payload)}{self._call}"
        name = sha3(content.encode()).hex()[:24]
        return f"{STEP_KEY_PREFIX}{name}:{self._occurrence(name)}"

    def _give_recorded_id(self, draft: Draft) -> bool:
        """Creations that run side by side are numbered by chance, and the script may pass an id on to a call."""
        first = "DELETE FROM ids WHERE seq = (SELECT min(seq) FROM ids WHERE creation = ?) RETURNING id"
        recorded = self._database.value(first, self.identity(draft.payload))
        if not (recorded and self._run) or self._session.projection.graph(self._run).version(recorded):
            return False
        draft.ids, draft.payload = {"id": recorded}, f'{draft.payload[:-1]},"id":{dumps(recorded)}}}'
        return True

    def _occurrence(self, what: str) -> int:
        sql = "INSERT INTO counts VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"
        return int(self._database.value(sql, what))
