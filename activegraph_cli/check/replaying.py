"""Replaying: the attempt of a check, which makes a recorded run again in a scratch store.

Unlike a resume, it writes every step anew, so that the two runs can be compared. Only the answers to calls come from
the recording.
"""

from __future__ import annotations

import sys
from functools import cache
from typing import TYPE_CHECKING

from activegraph_cli.check.backfill import TABLES as BACKFILL_TABLES
from activegraph_cli.check.backfill import Backfill, waiting_patches
from activegraph_cli.check.pacing import TABLES as PACING_TABLES
from activegraph_cli.check.pacing import Pacing
from activegraph_cli.db.database import new_database
from activegraph_cli.errors import DivergedError
from activegraph_cli.jsontext import dumps
from activegraph_cli.log.model import END
from activegraph_cli.steps.attempt import Attempt, Turn, lay_out, step_id

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.log.spool import Spool
    from activegraph_cli.session import Session
    from activegraph_cli.steps.history import RecordedCall
    from activegraph_cli.steps.identity import Identity
    from activegraph_cli.write.outbox import Outbox

_TABLES = (
    # `recorded` is the id of the run that holds the answers. With `is_update`, calls that it lacks may be made.
    # `misses` counts the script's calls since one was served.
    "CREATE TABLE replay (recorded, is_update, misses DEFAULT 0)",
    # The reads since the script's last step: the command line of each, and when it began.
    "CREATE TABLE reads (argv, began, PRIMARY KEY (argv, began))",
    # An answer that `lasts` was made outside any script, where a repeat is served and not recorded.
    "CREATE TABLE answers (seq INTEGER PRIMARY KEY, place, request, behavior, fire_key, response_seq, lasts, used)",
    "CREATE INDEX answers_by_key ON answers (request, fire_key, used, place)",
    "CREATE INDEX answers_by_behavior ON answers (request, behavior, used, place)",
    "CREATE INDEX answers_of_firing ON answers (behavior, fire_key)",
    # The requests that had no recorded answer, and were not made.
    "CREATE TABLE missed (request)",
    # The id that each recorded creation was given.
    "CREATE TABLE ids (seq INTEGER PRIMARY KEY, creation, id)",
    "CREATE INDEX ids_by_creation ON ids (creation)",
    *BACKFILL_TABLES,
    *PACING_TABLES,
)
# A check is red at the first miss. It goes on for a while to find more, and must not follow a loop that never ends.
_MAX_MISSES_IN_A_ROW = 5
_MAX_MISSES_OF_ONE_REQUEST = 2
# A script that repeats a read, or makes this many, with no step between them, is waiting for something.
_MANY_READS = 10


def create(path: str, run: Run, recorded: Run, identity: Identity, is_update: bool) -> None:
    """Make the database of a replay. It begins just after `run.started`."""
    with new_database(path) as database:
        lay_out(database, _TABLES, 2, run.id, identity)
        database.run("INSERT INTO replay (recorded, is_update) VALUES (?, ?)", recorded.id, is_update)
        database.run("PRAGMA journal_mode = WAL")


class Replaying(Attempt):
    """An attempt on a new run, whose calls are answered from the `recorded` one."""

    is_replay = True

    def __init__(self, session: Session, path: str, run: Run, call: str = "", outbox: Outbox | None = None) -> None:
        super().__init__(session, path, run, call)
        recorded_id, self._is_update = self._database.one("SELECT recorded, is_update FROM replay")
        self.is_offline = not self._is_update
        self.recorded = session.log.runs.get(recorded_id)
        self.backfill = Backfill(session, run, self.recorded, self, outbox)
        self.pacing = Pacing(self)
        self._outbox = outbox

    def add_clocks(self, readings: Iterable[tuple[str, int]]) -> None:
        with self as database:
            database.run_many("INSERT OR IGNORE INTO clocks VALUES (?, ?, 0)", readings)

    def add_answers(self, calls: Iterable[tuple[RecordedCall, str]]) -> None:
        """Offer these recorded calls, each given with its request."""
        values = self._session.values(self.recorded)
        rows = [
            (
                c.seq,
                c.place,
                self.identity.of_request_in_check(request, values),
                c.behavior,
                c.fire_key,
                c.response_seq,
                c.ok and not c.attempt,
            )
            for c, request in calls
        ]
        with self as database:
            database.run_many("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, 0)", rows)

    def add_ids(self, creations: Iterable[tuple[int, str, str]]) -> None:
        """Offer the ids of these recorded creations, each given as its seq, its payload without the id, and the id."""
        rows = [(seq, self.identity.in_check(payload), object_id) for seq, payload, object_id in creations]
        with self as database:
            database.run_many("INSERT INTO ids VALUES (?, ?, ?)", rows)

    def horizon(self) -> int:
        """Reads see the whole run, since it holds nothing that lies ahead of the script."""
        if not self._outbox and self.backfill.has_more_from_others:
            self._database.run("INSERT OR IGNORE INTO reads VALUES (?, ?)", argv := ascii(sys.argv), self._began)
            reads, alike = self._database.one("SELECT count(*), total(argv = ?) FROM reads", argv)
            if alike > 1 or reads >= _MANY_READS:
                self.note_waiting()
        return END - 1

    def still_to_come(self) -> tuple[Run, int]:
        """As for a resume. Today's script may take its steps in another order, so none is counted as past."""
        return self.recorded, 0

    def recorded_requests(self, behavior: str, fire_key: str) -> Iterator[Event]:
        """The recorded requests of a firing, or else of its behaviour. Both are empty for the script's own."""
        sql = "SELECT seq FROM answers WHERE behavior = ?"
        own = self._database.rows(f"{sql} AND fire_key = ? ORDER BY seq", behavior, fire_key)
        for (seq,) in own or self._database.rows(sql, behavior):
            yield self._session.log.events.at(self.recorded, seq)

    def note_waiting(self) -> None:
        self.backfill.write_awaited(in_any_place=self._is_update)
        self._database.run("DELETE FROM reads")

    def move_to(self, seq: int) -> None:
        """There is nothing to move, since reads see the whole run."""

    def around_write(self, write: Callable[[], Receipt], is_callers: bool) -> Receipt:
        """Backfill what is due, and then write.

        A held write stopped the recorded script, which went on after an operator's answer. Here that answer is
        backfilled at once, and the write is made again.
        """
        self.backfill.write_due()
        receipt = write()
        is_told = bool(receipt.held and is_callers)
        if is_told:
            self.backfill.write_due()
        if not self._outbox:
            self.backfill.write_earlier_settlements(receipt.held if is_told else None)
        if is_told and receipt.held not in [patch.id for patch in waiting_patches(self._session, self.run)]:
            return write()
        return receipt

    def write_steps(self, spool: Spool, write: Callable[[Spool], Receipt]) -> Receipt:
        """Write a script's events, with the keys and ids that they had in the recording."""
        self.backfill.write_due()
        with self:
            receipt = write(type(spool)(spool.folder, self._as_steps(spool)))
            self._note_step()
        return receipt

    def take_turn(self, identity: bytes) -> Turn:
        """Come to a call. It gets a step id, in case an update has to make it."""
        return Turn(step_id(f"{self._name} check", identity, self.occurrence(identity)))

    def take_answer(self, identity: bytes, behavior: str, fire_key: str) -> tuple[Event, bool] | None:
        """The next recorded response to a request, and whether it has been served before."""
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
            if found:
                database.run("UPDATE replay SET misses = 0")
            self._note_step()
        return (self._session.log.events.at(self.recorded, found[1]), bool(found[2])) if found else None

    def request_of(self, response: Event) -> str:
        """The payload of a recorded response's request. The replay is given the values to which it refers."""
        request = self._session.log.events.at(self.recorded, response.caused_by or 0).payload
        self.backfill.write_due()
        self.backfill.copy_values(request, self._outbox)
        return request

    def offer_again(self, response_seq: int) -> None:
        """Offer an answer again, since its call was held or refused."""
        self._database.run("UPDATE answers SET used = 0 WHERE response_seq = ?", response_seq)

    def before_response(self, recorded: Event) -> None:
        """A served call's request has been written. Write what came before its response in the recording."""
        self.backfill.write_within(recorded.caused_by or 0)
        self.pacing.before_answer(recorded.caused_by or 0, self._session.caller.pause)
        self.backfill.copy_values(recorded.payload, self._outbox)

    def note_miss(self, request: str, identity: bytes) -> None:
        """A call has no recorded answer, and may not be made."""
        with self as database:
            database.run("INSERT INTO missed VALUES (?)", request)
            in_a_row = database.value("UPDATE replay SET misses = misses + 1 RETURNING misses")
            repeats = self.occurrence(b"miss " + identity)
            self.pacing.give_up()
        if in_a_row >= _MAX_MISSES_IN_A_ROW or repeats >= _MAX_MISSES_OF_ONE_REQUEST:
            self.stop(DivergedError("it kept asking for calls that are not recorded, and was stopped"))

    def missed(self) -> list[str]:
        return [request for (request,) in self._database.rows("SELECT request FROM missed ORDER BY rowid")]

    def pass_react(self) -> tuple[int, list[tuple[int, int]], bool]:
        """Come to a `react`, which always runs. Returns what `Resuming.pass_react` would for a new one."""
        if self._call:
            return 0, [], False
        self.backfill.write_due()
        with self:
            return self.occurrence("react"), [], False

    def _as_steps(self, spool: Spool) -> Iterator[Draft]:
        step_marks, minting, is_awaited = self._emit_marks(), set(), self.pacing.awaits_any
        graph = cache(lambda: self._session.projection.graph(self.run))
        for draft in spool:
            if draft.type != "run.ended":
                self._make_step(draft, step_marks)
            if is_awaited:
                self.pacing.note_emit(self.identity.in_check(draft.payload))
            # Once the batch mints an id of a kind, nobody knows yet which are free.
            if draft.type == "object.created" and not draft.ids:
                if draft.label in minting or not self._give_recorded_id(draft, graph):
                    minting.add(draft.label)
            yield draft

    def _note_step(self) -> None:
        super()._note_step()
        self._database.run("DELETE FROM reads")

    def _give_recorded_id(self, draft: Draft, graph: Callable[[], Graph]) -> bool:
        """Creations that run side by side are numbered by chance, and the script may pass an id on to a call."""
        first = "DELETE FROM ids WHERE seq = (SELECT min(seq) FROM ids WHERE creation = ?) RETURNING id"
        recorded = self._database.value(first, self.identity.in_check(draft.payload))
        if not recorded or graph().version(recorded):
            return False
        draft.ids, draft.payload = {"id": recorded}, f'{draft.payload[:-1]},"id":{dumps(recorded)}}}'
        return True
