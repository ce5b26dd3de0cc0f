"""Resuming: deciding, for each step of a script or a firing, whether an earlier attempt has done it already.

`plan` fills the database from the log before the script starts. The script's commands then tick off the steps.
"""

from __future__ import annotations

from activegraph_cli.hashing import sha3
from activegraph_cli.log import marks
from activegraph_cli.log.model import END, STEP_KEY_PREFIX
from activegraph_cli.resume.attempt import COUNTS_TABLE, Attempt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.log.spool import Spool
    from activegraph_cli.session import Session

TABLES = (
    # `position` is the furthest seq that the attempt has passed, and `reached` the seq of its latest step.
    "CREATE TABLE attempt (number, position DEFAULT 0, reached DEFAULT 0, reordered DEFAULT 0)",
    COUNTS_TABLE,
    # The recorded emits, requests and firings that lie ahead. Reads stop short of the first.
    "CREATE TABLE steps (seq INTEGER PRIMARY KEY, request, reacts, react, round, ok)",
    "CREATE INDEX steps_by_request ON steps (request) WHERE request IS NOT NULL",
    # The recorded steps that this attempt has not taken.
    "CREATE TABLE unreached (seq INTEGER PRIMARY KEY, idem)",
    "CREATE INDEX unreached_by_idem ON unreached (idem)",
    # The calls that may be served.
    "CREATE TABLE answers (seq INTEGER PRIMARY KEY, place, request, response_seq, used DEFAULT 0)",
    "CREATE INDEX answers_by_request ON answers (request, used, place)",
    # The events that the command of a request wrote, at any depth.
    "CREATE TABLE nested (request, place, seq, PRIMARY KEY (request, place, seq)) WITHOUT ROWID",
)


class Resuming(Attempt):
    """An attempt on a run that earlier attempts have written to. What they finished is served, and the rest is made."""

    def __init__(self, session: Session, path: str, run: Run, call: str = "") -> None:
        super().__init__(session, path, run, call)
        self.number = self._database.value("SELECT number FROM attempt")

    def horizon(self) -> int:
        """The last seq that reads may see."""
        ahead = self._database.value("SELECT min(seq) FROM steps WHERE seq > (SELECT position FROM attempt)")
        return (ahead or END) - 1

    def move_to(self, seq: int) -> None:
        """Let reads see the run up to this seq."""
        self._database.run("UPDATE attempt SET position = ?1 WHERE position < ?1", seq)

    def write_steps(self, spool: Spool, write: Callable[[Spool], Receipt]) -> Receipt:
        """Write a script's events. The append skips those that are recorded, by their keys."""
        with self:
            receipt = write(type(spool)(spool.folder, self._as_steps(spool)))
            self.move_to(max(receipt.last_seq or 0, receipt.seq or 0))
            if (receipt.last_seq or 0) >= self.number:
                self._note_order(END)
        return receipt

    def take_answer(self, request: str, renews: bool) -> Event | None:
        """The next recorded response to a request that this attempt has not been served."""
        identity = sha3(request.encode())
        unused = "SELECT seq, place, response_seq FROM answers WHERE request = ? AND used = 0 ORDER BY place, seq"
        with self as database:
            seq, place, response_seq = database.one(f"{unused} LIMIT 1", identity) or (0, END, 0)
            database.run("UPDATE answers SET used = 1 WHERE seq = ?", seq)
            # The failed tries before it are the same step.
            passed = database.rows("DELETE FROM steps WHERE request = ? AND seq <= ? RETURNING seq", identity, place)
            if passed:
                self.move_to(min(passed)[0])
            if is_served := seq and not renews:
                database.run("DELETE FROM unreached WHERE seq = ?", seq)
                self._pass_nested(identity, place)
            self._note_order(seq if is_served else END)
        return self._session.log.events.at(self._run, response_seq) if seq else None

    def pass_react(self) -> tuple[int, list[tuple[int, int]], bool]:
        """Come to a `react`. Returns its number, the round and outcome of each recorded firing, and if it finished."""
        if self._call:  # it is passed with the call, and must not take the number of one of the script's
            return 0, [], False
        with self as database:
            number = self._count("react")
            database.run("DELETE FROM unreached WHERE seq IN (SELECT seq FROM steps WHERE react = ?)", number)
            firings = sorted(database.rows("DELETE FROM steps WHERE react = ? RETURNING seq, round, ok", number))
            self.move_to(firings[-1][0] if firings else 0)
            # The next step may be a trap's, written before this react or when it was cut short.
            is_behind = (database.value("SELECT reacts FROM steps WHERE seq = ?", self.horizon() + 1) or 0) >= number
        outcomes = [(round, ok) for _, round, ok in firings if ok is not None]
        return number, outcomes, is_behind and not (firings and firings[-1][2] is None)

    def ending_marks(self) -> dict[str, object]:
        """The marks of `run.ended`, from which a check learns what the last attempt did."""
        found = {
            marks.UNREACHED: [seq for (seq,) in self._database.rows("SELECT seq FROM unreached ORDER BY seq")],
            marks.REORDERED: bool(self._database.value("SELECT reordered FROM attempt")),
        }
        return {name: value for name, value in found.items() if value}

    def _note_order(self, seq: int) -> None:
        """A new step counts as END, since it is logged after all the recorded ones."""
        if not self._call:
            self._database.run("UPDATE attempt SET reordered = reordered OR reached > ?1, reached = ?1", seq)

    def _pass_nested(self, request: bytes, place: int) -> None:
        """A command that is served does not run, so its steps count as taken, and those of its failed tries too."""
        database, inner = self._database, "SELECT seq FROM nested WHERE request = ? AND place <= ?"
        for seq, idem in database.rows(f"DELETE FROM unreached WHERE seq IN ({inner}) RETURNING *", request, place):
            database.run("DELETE FROM steps WHERE seq = ?", seq)
            database.run("UPDATE answers SET used = 1 WHERE seq = ?", seq)
            if (idem or "").startswith(STEP_KEY_PREFIX):
                self._count(idem.split(":")[1])
        database.run("DELETE FROM nested WHERE request = ? AND place <= ?", request, place)

    def _as_steps(self, spool: Spool) -> Iterator[Draft]:
        database, step_marks = self._database, self.step_marks()
        is_catching_up = database.one("SELECT 1 FROM unreached LIMIT 1")
        for draft in spool:
            if draft.type == "run.ended":
                draft.ctx = marks.added(draft.ctx, self.ending_marks())
                yield draft
                continue
            has_own_key = bool(draft.idem)
            self._make_step(draft, step_marks)
            if is_catching_up:
                # A step that was held has its key, and more after a colon.
                taken = "DELETE FROM unreached WHERE idem = ?1 OR idem BETWEEN ?1 || ':' AND ?1 || ';' RETURNING seq"
                seq = database.value(taken, draft.idem)
                if seq or not has_own_key:
                    self._note_order(seq or END)
            yield draft
