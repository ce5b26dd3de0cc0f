"""Resuming: deciding, for each step of a script or a firing, whether an earlier attempt has done it already.

`plan` fills the database from the log before the script starts. The script's commands then tick off the steps.
"""

from __future__ import annotations

import os

from activegraph_cli.db import layout
from activegraph_cli.db.database import new_database
from activegraph_cli.log import marks
from activegraph_cli.log.model import APPLIED, END, REJECTED, STEP_KEY_PREFIX
from activegraph_cli.log.outcome import ANSWER, EMPTY, outcome_of
from activegraph_cli.log.tries import is_running, response_to
from activegraph_cli.steps.attempt import Attempt, Turn, lay_out, step_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.log.spool import Spool
    from activegraph_cli.steps.identity import Identity

_TABLES = (
    # `position` is the furthest seq that the attempt has passed, and `served_at` the place of the latest served call.
    # `has_retried` says that a failure has run again since then, so that the script may be on a new path.
    "CREATE TABLE progress (is_strict, position DEFAULT 0, served_at DEFAULT 0, has_retried DEFAULT 0,"
    " is_held DEFAULT 0)",
    # The recorded emits, requests and firings that lie ahead. Reads stop short of the first.
    "CREATE TABLE steps (seq INTEGER PRIMARY KEY, request, reacts, react, round, ok)",
    "CREATE INDEX steps_by_request ON steps (request) WHERE request IS NOT NULL",
    # The recorded steps that this attempt has not taken. An emit has a `new_name` if a mask has changed its key.
    "CREATE TABLE unreached (seq INTEGER PRIMARY KEY, idem, new_name)",
    "CREATE INDEX unreached_by_idem ON unreached (idem)",
    "CREATE INDEX unreached_by_name ON unreached (new_name) WHERE new_name IS NOT NULL",
    # The script's steps in the order in which this attempt took them, each as a range of seqs.
    "CREATE TABLE taken (first, last)",
    # The calls that are served. One that `is_step` was the script's own. `used` is 2 once a failure is listed as kept.
    "CREATE TABLE answers (seq INTEGER PRIMARY KEY, place, request, response_seq, outcome, is_step, overlapped, used)",
    "CREATE INDEX answers_by_request ON answers (request, used, place)",
    "CREATE INDEX answers_unused ON answers (place) WHERE used = 0 AND is_step AND outcome = 'answer'",
    # The latest request of each step that is not known to have an answer. One that `is_claimed` is about to get
    # another.
    "CREATE TABLE tries (step_id, request, seq, is_own DEFAULT 0, is_claimed DEFAULT 0)",
    "CREATE INDEX tries_by_request ON tries (request)",
    # The events that the command of a request wrote, at any depth, or that an inner script wrote, by its name.
    "CREATE TABLE nested (request, place, seq, PRIMARY KEY (request, place, seq)) WITHOUT ROWID",
)
_UNUSED = "FROM answers WHERE used = 0 AND is_step AND outcome = 'answer'"
# A step that was held has its key, and more after a colon.
_WITH_KEY = "(idem = ?1 OR idem BETWEEN ?1 || ':' AND ?1 || ';')"


class NewDatabase:
    """The database of a new attempt, which is filled within `with` and then appears whole.

    If another process has made it meanwhile, as two calls of one body may, that one stays.
    """

    def __init__(self, path: str, number: int, name: str, identity: Identity, is_strict: bool = False) -> None:
        self._path = path
        self._temporary = f"{path}-{os.urandom(4).hex()}"
        self._database = new_database(self._temporary)
        self._database.run("BEGIN")
        lay_out(self._database, _TABLES, number, name, identity)
        self._database.run("INSERT INTO progress (is_strict) VALUES (?)", is_strict)

    def __enter__(self) -> Database:
        return self._database

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            with self._database:
                if kind is not None:
                    return
                self._database.run("COMMIT")
                self._database.run("PRAGMA journal_mode = WAL")
            os.link(self._temporary, self._path)
        except FileExistsError:
            pass
        finally:
            layout.remove(self._temporary)


class Resuming(Attempt):
    """An attempt on a run that earlier attempts have written to. What they finished is served, and the rest is made."""

    def horizon(self) -> int:
        """The last seq that reads may see."""
        ahead = self._database.value("SELECT min(seq) FROM steps WHERE seq > (SELECT position FROM progress)")
        return (ahead or END) - 1

    def still_to_come(self) -> tuple[Run, int]:
        """The run that has the recorded steps, and a seq after which lie those that this attempt has not taken."""
        return self.run, self.horizon()

    def recorded_requests(self) -> Iterator[Event]:
        """The requests whose responses this attempt may be served."""
        for (seq,) in self._database.rows("SELECT seq FROM answers ORDER BY seq"):
            yield self._session.log.events.at(self.run, seq)

    def move_to(self, seq: int) -> None:
        """Let reads see the run up to this seq."""
        self._database.run("UPDATE progress SET position = ?1 WHERE position < ?1", seq)

    def around_write(self, write: Callable[[], Receipt], is_callers: bool) -> Receipt:
        receipt = write()
        if receipt.held and not self.is_over:
            self._database.run("UPDATE progress SET is_held = 1")
        return receipt

    def write_steps(self, spool: Spool, write: Callable[[Spool], Receipt]) -> Receipt:
        """Write a script's events. The append skips those that are recorded, by their keys."""
        self.require_running()
        with self:
            receipt = write(type(spool)(spool.folder, self._as_steps(spool)))
            self.move_to(max(receipt.last_seq or 0, receipt.seq or 0))
            if (receipt.last_seq or 0) >= self.number:
                self._note_taken(max(receipt.first_seq or 0, self.number), receipt.last_seq or 0)
            self._note_step()
        return receipt

    def take_turn(self, request: str, identity: bytes, renews: bool) -> Turn:
        """Come to a call. The nth identical request gets the nth recorded answer, and otherwise is to be made."""
        self.require_running()
        unused = "SELECT seq, place, response_seq FROM answers WHERE request = ? AND used = 0 ORDER BY place, seq"
        with self as database:
            seq, place, response_seq = database.one(f"{unused} LIMIT 1", identity) or (0, END, 0)
            database.run("UPDATE answers SET used = 1 WHERE seq = ?", seq)
            # The failed tries before it are the same step.
            passed = database.rows("DELETE FROM steps WHERE request = ? AND seq <= ? RETURNING seq", identity, place)
            if passed:
                self.move_to(min(passed)[0])
            if seq and not renews:
                self._note_served(identity, seq, place)
            turn = Turn() if seq and not renews else self._claim_try(identity)
            if not (seq or turn.last_try or self._call):
                turn.displaced = self._displaced_by(request)
        turn.answer = self._session.log.events.at(self.run, response_seq) if seq else None
        return turn

    def note_request(self, turn: Turn, seq: int) -> None:
        """The turn's request has been written."""
        with self as database:
            sql = "UPDATE tries SET step_id = ?, seq = ?, is_own = 1, is_claimed = 0 WHERE rowid = ? RETURNING request"
            identity = database.value(sql, turn.step_id, seq, turn.row)
            if marks.KEPT_FAILURES in turn.marks:
                database.run("UPDATE answers SET used = 2 WHERE request = ? AND used = 1", identity)
            if turn.last_try:
                database.run("UPDATE progress SET has_retried = 1")
            self._note_taken(seq, seq)
            self._note_step()

    def note_late_answer(self, turn: Turn) -> None:
        """The turn's last try has an answer after all, which is served."""
        with self as database:
            identity = database.value("DELETE FROM tries WHERE rowid = ? RETURNING request", turn.row)
            # So that a later request lists it as kept, in case only today's --ok-exit makes it an answer.
            database.run("INSERT OR IGNORE INTO answers VALUES (?1, ?1, ?2, 0, '', 0, 0, 1)", turn.last_try, identity)
            self._note_served(identity, turn.last_try, turn.last_try)

    def give_back(self, turn: Turn) -> None:
        """The turn's request was held or refused, and may be asked for again."""
        self._database.run("UPDATE tries SET is_claimed = 0 WHERE rowid = ?", turn.row)

    def pass_inner_script(self, name: str) -> None:
        """An inner `exec` is done already, so what its script wrote to this run counts as taken."""
        with self as database:
            self.move_to(database.value("SELECT max(seq) FROM nested WHERE request = ?", name) or 0)
            self._pass_nested(name, END)

    def pass_react(self) -> tuple[int, list[tuple[int, int]], bool]:
        """Come to a `react`. Returns its number, the round and outcome of each recorded firing, and if it finished."""
        self.require_running()
        if self._call:  # it is passed with the call, and must not take the number of one of the script's
            return 0, [], False
        with self as database:
            number = self.occurrence("react")
            database.run("DELETE FROM unreached WHERE seq IN (SELECT seq FROM steps WHERE react = ?)", number)
            firings = sorted(database.rows("DELETE FROM steps WHERE react = ? RETURNING seq, round, ok", number))
            self.move_to(firings[-1][0] if firings else 0)
            # The next step may be a trap's, written before this react or when it was cut short.
            is_behind = (database.value("SELECT reacts FROM steps WHERE seq = ?", self.horizon() + 1) or 0) >= number
        outcomes = [(round, ok) for _, round, ok in firings if ok is not None]
        return number, outcomes, is_behind and not (firings and firings[-1][2] is None)

    @property
    def was_held(self) -> bool:
        """Whether a step of this attempt had to wait for approval."""
        return bool(self._database.value("SELECT is_held FROM progress"))

    def failures_to_serve(self) -> list[int]:
        """The seqs of the failed requests that the script will be served."""
        sql = "SELECT seq FROM answers WHERE is_step AND outcome NOT IN (?, ?) ORDER BY seq"
        return [seq for (seq,) in self._database.rows(sql, ANSWER, EMPTY)]

    @property
    def has_taken_steps(self) -> bool:
        return bool(self._database.one("SELECT 1 FROM taken UNION ALL SELECT 1 FROM counts WHERE what = 'react'"))

    def other_tries(self) -> list[int]:
        """The seqs of the requests of earlier attempts that have no answer, and that this one has not come to."""
        return [seq for (seq,) in self._database.rows("SELECT seq FROM tries WHERE NOT (is_own OR is_claimed) AND seq")]

    def has_unanswered_steps(self) -> bool:
        return bool(self._database.one("SELECT 1 FROM tries LIMIT 1"))

    def unused_answers(self) -> list[tuple[int, bool]]:
        """The seq of each request of the script whose answer has not been served, and whether the script is past it."""
        return self._database.rows(f"SELECT seq, place < (SELECT served_at FROM progress) {_UNUSED} ORDER BY place")

    def ending_marks(self) -> dict[str, object]:
        """The marks of `run.ended`, from which a check learns what the last attempt did."""
        order = _as_ranges(self._database.rows("SELECT first, last FROM taken ORDER BY rowid"))
        is_reordered = self.number > 2 and len(order) > 2
        settled_at = self._session.log.events.last(self.run, (APPLIED, REJECTED))
        found = {
            marks.UNREACHED: [seq for (seq,) in self._database.rows("SELECT seq FROM unreached ORDER BY seq")],
            marks.REORDERED: is_reordered,
            marks.ORDER: is_reordered and order,
            marks.LAST_ATTEMPT: settled_at and self.number,
        }
        return {name: value for name, value in found.items() if value}

    def _claim_try(self, identity: bytes) -> Turn:
        """A call is another try at a step that has no answer yet, if there is one, and else a new step."""
        database, log = self._database, self._session.log
        sql = "SELECT rowid, step_id, seq, is_own FROM tries WHERE request = ? AND NOT is_claimed ORDER BY rowid"
        turn = Turn()
        for row, known_id, seq, is_own in database.rows(sql, identity):
            if is_own and is_running(log, self.run, seq):  # an identical call beside this one
                continue
            response = response_to(log, self.run, seq) if is_own else None
            if response and outcome_of(response.payload) in (ANSWER, EMPTY):
                database.run("DELETE FROM tries WHERE rowid = ?", row)
                continue
            turn.row, turn.step_id, turn.last_try = row, known_id, seq
            break
        turn.step_id = turn.step_id or step_id(self._name, identity, self.occurrence(identity))
        sql = "INSERT INTO tries VALUES (?, ?, 0, 0, 1) RETURNING rowid"
        turn.row = turn.row or database.value(sql, turn.step_id, identity)
        database.run("UPDATE tries SET is_claimed = 1 WHERE rowid = ?", turn.row)
        sql = "SELECT seq FROM answers WHERE request = ? AND used = 1 AND outcome <> ?"
        if kept := [seq for (seq,) in database.rows(sql, identity, ANSWER)]:
            turn.marks[marks.KEPT_FAILURES] = kept
        return turn

    def _displaced_by(self, request: str) -> int:
        """In a strict resume, the recorded request that the script should have come to, if its place is certain."""
        is_strict, served_at, has_retried = self._database.one("SELECT is_strict, served_at, has_retried FROM progress")
        ahead = f"SELECT seq, overlapped {_UNUSED} AND place > ? ORDER BY place LIMIT 1"
        seq, overlapped = (is_strict and self._database.one(ahead, served_at)) or (0, False)
        if not seq or overlapped:
            return 0
        # After a failure has run again, a call by another name may be one that the script could not make before.
        recorded = self._session.log.events.at(self.run, seq).payload
        return 0 if has_retried and recorded.partition('","')[0] != request.partition('","')[0] else int(seq)

    def _note_served(self, identity: bytes, seq: int, place: int) -> None:
        self._database.run("DELETE FROM unreached WHERE seq = ?", seq)
        if not self._call:
            self._database.run("UPDATE progress SET served_at = ?, has_retried = 0", place)
        self._note_taken(seq, seq)
        self._pass_nested(identity, place)

    def _note_taken(self, first: int, last: int) -> None:
        if not self._call:
            self._database.run("INSERT INTO taken VALUES (?, ?)", first, last)

    def _pass_nested(self, request: bytes | str, place: int) -> None:
        """A command that is served does not run, so its steps count as taken, and those of its failed tries too."""
        database, inner = self._database, "SELECT seq FROM nested WHERE request = ? AND place <= ?"
        taken = database.rows(f"DELETE FROM unreached WHERE seq IN ({inner}) RETURNING seq, idem", request, place)
        for seq, idem in taken:
            database.run("DELETE FROM steps WHERE seq = ?", seq)
            database.run("UPDATE answers SET used = 1 WHERE seq = ?", seq)
            if (idem or "").startswith(STEP_KEY_PREFIX):
                self.occurrence(idem.split(":")[1])
        database.run("DELETE FROM nested WHERE request = ? AND place <= ?", request, place)

    def _as_steps(self, spool: Spool) -> Iterator[Draft]:
        database, step_marks = self._database, self._emit_marks()
        is_catching_up = database.one("SELECT 1 FROM unreached LIMIT 1")
        for draft in spool:
            if draft.type == "run.ended":
                draft.ctx = marks.added(draft.ctx, self.ending_marks())
                yield draft
                continue
            has_own_key = bool(draft.idem)
            self._make_step(draft, step_marks)
            if is_catching_up:
                draft.idem = draft.idem if has_own_key else self._recorded_key(draft)
                if seq := database.value(f"DELETE FROM unreached WHERE {_WITH_KEY} RETURNING seq", draft.idem):
                    self._note_taken(seq, seq)
            yield draft

    def _recorded_key(self, draft: Draft) -> str | None:
        """The key under which an emit is recorded. It differs from today's if it was given under other masks."""
        database, is_recorded = self._database, f"SELECT 1 FROM unreached WHERE {_WITH_KEY}"
        if self.identity.masked_text(draft.payload) is draft.payload or database.one(is_recorded, draft.idem):
            return draft.idem
        if database.one(is_recorded, unmasked := self._key_of(draft, draft.payload)):
            return unmasked
        renamed = "SELECT idem FROM unreached WHERE new_name = ? ORDER BY seq LIMIT 1"
        return database.value(renamed, (draft.idem or "").split(":")[1]) or draft.idem


def _as_ranges(taken: list[tuple[int, int]]) -> list[int]:
    """Steps in the order taken, as the first and last seq of each stretch that follows the log's order."""
    place = {step: n for n, step in enumerate(sorted(set(taken)))}
    ranges: list[int] = []
    for before, step in zip([None, *taken], taken, strict=False):
        if before and place[step] == place[before] + 1:
            ranges[-1] = step[1]
        else:
            ranges += step
    return ranges
