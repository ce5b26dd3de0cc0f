"""Replaying: the attempt of a check, which makes a recorded run again in a scratch store.

Unlike a resume, it writes every step anew, so that the two runs can be compared. Only the answers to calls come from
the recording.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from activegraph_cli.jsontext import dumps, parse, paths
from activegraph_cli.log.model import APPLIED, END, REJECTED
from activegraph_cli.resume.attempt import COUNTS_TABLE, Attempt
from activegraph_cli.resume.backfill import TABLES as BACKFILL_TABLES
from activegraph_cli.resume.backfill import Backfill

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.log.spool import Spool
    from activegraph_cli.resume.history import RecordedCall
    from activegraph_cli.session import Session
    from activegraph_cli.write.outbox import Outbox

_TABLES = (
    # `recorded` is the id of the run that holds the answers.
    "CREATE TABLE attempt (recorded, ignored_paths, stepped_at DEFAULT 0, overlaps DEFAULT 0)",
    COUNTS_TABLE,
    # An answer that `lasts` was made outside any script, where a repeat is served and not recorded.
    "CREATE TABLE answers (seq INTEGER PRIMARY KEY, place, request, behavior, fire_key, response_seq, lasts, used)",
    "CREATE INDEX answers_by_key ON answers (request, fire_key, used, place)",
    "CREATE INDEX answers_by_behavior ON answers (request, behavior, used, place)",
    # The id that each recorded creation was given.
    "CREATE TABLE ids (seq INTEGER PRIMARY KEY, creation, id)",
    "CREATE INDEX ids_by_creation ON ids (creation)",
    *BACKFILL_TABLES,
)


def lay_out(database: Database, recorded: Run, ignored_paths: Sequence[str]) -> None:
    for statement in _TABLES:
        database.run(statement)
    database.run("INSERT INTO attempt (recorded, ignored_paths) VALUES (?, ?)", recorded.id, dumps(list(ignored_paths)))


class Replaying(Attempt):
    """An attempt on a new run, whose calls are answered from a recorded one."""

    # It begins just after `run.started`.
    number = 2
    is_replay = True

    def __init__(self, session: Session, path: str, run: Run, call: str = "", outbox: Outbox | None = None) -> None:
        super().__init__(session, path, run, call)
        recorded_id, ignored_paths = self._database.one("SELECT recorded, ignored_paths FROM attempt")
        self._recorded = session.log.runs.get(recorded_id)
        self._ignored = [paths.parse_path(text) for text in parse(ignored_paths)]
        self._began = session.caller.began()
        self.backfill = Backfill(session, run, self._recorded, self, outbox)

    def add_answers(self, calls: Iterable[tuple[RecordedCall, str]]) -> None:
        """Offer these recorded calls, each given with its request."""
        rows = [
            (c.seq, c.place, self._identity(request), c.behavior, c.fire_key, c.response_seq, c.ok and not c.attempt)
            for c, request in calls
        ]
        with self as database:
            database.run_many("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, 0)", rows)

    def add_ids(self, creations: Iterable[tuple[int, str, str]]) -> None:
        """Offer the ids of these recorded creations, each given as its seq, its payload without the id, and the id."""
        rows = [(seq, self._identity(payload), object_id) for seq, payload, object_id in creations]
        with self as database:
            database.run_many("INSERT INTO ids VALUES (?, ?, ?)", rows)

    def horizon(self) -> int:
        """Reads see the whole run, since it holds nothing that lies ahead of the script."""
        return END - 1

    def move_to(self, seq: int) -> None:
        """There is nothing to move, since reads see the whole run."""

    def around_write(self, write: Callable[[], Receipt], is_callers: bool) -> Receipt:
        """Backfill what is due, and then write.

        A held write stopped the recorded script, which went on after an operator's answer. Here that answer is
        backfilled at once, and the write is made again.
        """
        self.backfill.write_due()
        receipt = write()
        if receipt.held and is_callers:
            self.backfill.write_due()
            if self._session.log.events.last(self._run, (APPLIED, REJECTED)) > (receipt.seq or 0):
                return write()
        return receipt

    def write_steps(self, spool: Spool, write: Callable[[Spool], Receipt]) -> Receipt:
        """Write a script's events, with the keys and ids that they had in the recording."""
        self.backfill.write_due()
        with self:
            receipt = write(type(spool)(spool.folder, self._as_steps(spool)))
            self._note_overlap()
        return receipt

    def take_answer(self, request: str, behavior: str, fire_key: str) -> tuple[Event, bool] | None:
        """The next recorded response to a request, and whether it has been served before."""
        identity = self._identity(request)
        answers = f"SELECT seq, response_seq, used FROM answers WHERE {Backfill.NOT_WRITTEN} AND request = ? AND"
        unused = answers + " {} = ? AND used = 0 ORDER BY place, seq LIMIT 1"
        with self as database:
            # A fire key holds seqs and ids, which may have moved since the recording.
            found = (
                database.one(unused.format("fire_key"), identity, fire_key)
                or database.one(unused.format("behavior"), identity, behavior)
                or database.one(f"{answers} fire_key = ? AND lasts ORDER BY seq DESC LIMIT 1", identity, fire_key)
            )
            database.run("UPDATE answers SET used = 1 WHERE seq = ?", found and found[0])
            self._note_overlap()
        return (self._session.log.events.at(self._recorded, found[1]), bool(found[2])) if found else None

    def give_back(self, response_seq: int) -> None:
        """Offer an answer again, since its call was held or refused."""
        self._database.run("UPDATE answers SET used = 0 WHERE response_seq = ?", response_seq)

    def pass_react(self) -> tuple[int, list[tuple[int, int]], bool]:
        """Come to a `react`, which always runs. Returns what `Resuming.pass_react` would for a new one."""
        if self._call:
            return 0, [], False
        self.backfill.write_due()
        with self:
            return self._count("react"), [], False

    def steps_overlapped(self) -> bool:
        """Whether a command of the script began before another had taken its step."""
        return bool(self._database.value("SELECT overlaps FROM attempt"))

    def _note_overlap(self) -> None:
        sql = "UPDATE attempt SET overlaps = overlaps OR stepped_at > ?, stepped_at = ?"
        self._database.run(sql, self._began, time.monotonic())

    def _identity(self, payload: str) -> bytes:
        return paths.fingerprint(paths.without(parse(payload), self._ignored))

    def _as_steps(self, spool: Spool) -> Iterator[Draft]:
        step_marks, minting = self.step_marks(), set()
        for draft in spool:
            if draft.type != "run.ended":
                self._make_step(draft, step_marks)
            # Once the batch mints an id of a kind, nobody knows yet which are free.
            if draft.type == "object.created" and not draft.ids:
                if draft.label in minting or not self._give_recorded_id(draft):
                    minting.add(draft.label)
            yield draft

    def _give_recorded_id(self, draft: Draft) -> bool:
        """Creations that run side by side are numbered by chance, and the script may pass an id on to a call."""
        first = "DELETE FROM ids WHERE seq = (SELECT min(seq) FROM ids WHERE creation = ?) RETURNING id"
        recorded = self._database.value(first, self._identity(draft.payload))
        if not recorded or self._session.projection.graph(self._run).version(recorded):
            return False
        draft.ids, draft.payload = {"id": recorded}, f'{draft.payload[:-1]},"id":{dumps(recorded)}}}'
        return True
