"""One attempt at a script or a firing: what earlier ones recorded, and how much of that this one has been through.

It is a scratch database, since the attempt's commands are separate processes and may run at once. A `step` is a
recorded emit, request or firing that this attempt has not reached, and reads stop short of the first.
"""

from __future__ import annotations

import os
import time

from activegraph_cli.errors import InvalidError
from activegraph_cli.hashing import sha3
from activegraph_cli.log.model import END, STEP_KEY_PREFIX
from activegraph_cli.log.sqlite.database import Database

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Run
    from activegraph_cli.log.spool import Spool
    from activegraph_cli.runtime.session import Session

FILE_PREFIX = "ag-attempt-"
# Marks, in ctx, what a script wrote without a key of ours. A firing's is the number of the script's `react`.
STEP_MARK = "exec_step"
TABLES = (
    # `source` is the run that holds the answers. `mode` is resume, check or update.
    "CREATE TABLE attempt (number, mode, source, ignored_paths, position DEFAULT 0,"
    " stepped_at DEFAULT 0, overlaps DEFAULT 0)",
    "CREATE TABLE counts (what PRIMARY KEY, n) WITHOUT ROWID",
    "CREATE TABLE steps (seq INTEGER PRIMARY KEY, request, react, round, ok)",
    "CREATE INDEX steps_by_request ON steps (request) WHERE request IS NOT NULL",
    # One that `lasts` was made outside any script, where a repeat is served and not recorded.
    "CREATE TABLE answers (seq INTEGER PRIMARY KEY, request, behavior, fire_key, response_seq, lasts, used DEFAULT 0)",
    "CREATE INDEX answers_by_key ON answers (request, fire_key, used)",
    "CREATE INDEX answers_by_behavior ON answers (request, behavior, used)",
    "CREATE TABLE gaps (seq INTEGER PRIMARY KEY)",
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
    return Attempt(session, path)


class Attempt:
    def __init__(self, session: Session, path: str) -> None:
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
        with self:
            receipt = commit(type(spool)(spool.folder, map(self._keyed, spool)))
            self.move_to(max(receipt.last_seq or 0, receipt.seq or 0))
            self._note_overlap()
        return receipt

    def take_answer(self, request: str, behavior: str, fire_key: str) -> tuple[int, bool] | None:
        """The seq of the next recorded response to a request, and whether it has been served before."""
        identity = self.identity(request)
        unused = (
            "SELECT seq, response_seq, 0 FROM answers WHERE request = ? AND {} = ? AND used = 0 ORDER BY seq LIMIT 1"
        )
        lasting = (
            "SELECT seq, response_seq, 1 FROM answers WHERE request = ? AND fire_key = ? AND lasts ORDER BY seq DESC"
        )
        with self as database:
            # A key holds seqs and ids, which may have moved since the recording.
            found = (
                database.one(unused.format("fire_key"), identity, fire_key)
                or database.one(unused.format("behavior"), identity, behavior)
                or database.one(f"{lasting} LIMIT 1", identity, fire_key)
            )
            if found:
                database.run("UPDATE answers SET used = 1 WHERE seq = ?", found[0])
            # The failed tries before it are the same step.
            passed = "DELETE FROM steps WHERE request = ? AND seq <= ? RETURNING seq"
            if tries := database.rows(passed, identity, found[0] if found else END):
                self.move_to(min(tries)[0])
            self._note_overlap()
        return (found[1], bool(found[2])) if found else None

    def identity(self, request: str) -> bytes:
        if self.mode == "resume":
            return sha3(request.encode())
        from activegraph_cli.jsontext import parse, paths

        ignored = [paths.parse_path(text) for text in parse(self._ignored_paths)]
        return paths.fingerprint(paths.without(parse(request), ignored))

    def pass_react(self) -> tuple[int, list[tuple[int, int]], bool]:
        """This react's number, the round and outcome of each recorded firing of it, and whether it had finished."""
        with self as database:
            number = self._occurrence("react")
            firings = database.rows("DELETE FROM steps WHERE react = ? RETURNING seq, round, ok", number)
            self.move_to(max(firings)[0] if firings else 0)
            return number, [(round, ok) for _, round, ok in firings if ok is not None], self.horizon() < END - 1

    def gaps_after(self, head: int) -> int:
        """How many events that a check ignores the recording has up to here, and are not made up for yet."""
        count = 0
        while due := self._database.rows("DELETE FROM gaps WHERE seq <= ? RETURNING 1", head + count + 1):
            count += len(due)
        return count

    def steps_overlapped(self) -> bool:
        return bool(self._database.value("SELECT overlaps FROM attempt"))

    def _note_overlap(self) -> None:
        if self.mode != "resume":
            sql = "UPDATE attempt SET overlaps = overlaps OR stepped_at > ?, stepped_at = ?"
            self._database.run(sql, self._began, time.monotonic())

    def _keyed(self, draft: Draft) -> Draft:
        if draft.idem:
            draft.ctx = f'{(draft.ctx or "{}")[:-1]}{"," if len(draft.ctx or "") > 2 else ""}"{STEP_MARK}":true}}'
        elif draft.type != "run.ended":
            from activegraph_cli.jsontext.order import with_sorted_keys

            content = f"{draft.type} {draft.actor} {draft.caused_by} {with_sorted_keys(draft.payload)}"
            name = sha3(content.encode()).hex()[:24]
            draft.idem = f"{STEP_KEY_PREFIX}{name}:{self._occurrence(name)}"
        return draft

    def _occurrence(self, what: str) -> int:
        sql = "INSERT INTO counts VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"
        return int(self._database.value(sql, what))
