"""The open tries of an attempt: the latest request of each step that is not known to have an answer.

The next identical call is the same step again, so it takes over that try and its step id. That is not so for another
worker that is busy with something else, nor for a call with other input.
"""

from __future__ import annotations

import time

from activegraph_cli.jsontext import dumps
from activegraph_cli.log.outcome import ANSWER, EMPTY, outcome_of
from activegraph_cli.log.tries import is_running, latest_response
from activegraph_cli.steps.inherited_input import read_for
from activegraph_cli.steps.pacing import ARGUMENTS_CHARS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run
    from activegraph_cli.steps.answers import Turn
    from activegraph_cli.steps.identity import Identity
    from activegraph_cli.steps.inherited_input import Read
    from activegraph_cli.steps.matching import Candidate

TABLES = (
    """CREATE TABLE tries (
      identity,
      seq,                  -- 0 for a step that has been given its id but no request, since it was held or refused.
      step_id,
      made_at,              -- When this attempt made it, if it did.
      rank,                 -- Their order: the seq of one that is over, or the time when it was last seen running.
      failure,              -- The seq of its response, if that is known to be a failure.
      worker, arguments,    -- For one that a worker of this attempt made: its name, and the first half of its errand.
      bare, unknown_label,  -- For one of an earlier attempt: see `matching`, and its label if its outcome is unknown.
      has_input DEFAULT 0,  -- Whether its command read input. Then it goes only to a call that has compared its own.
      input_seq, read       -- For that: what `matching` needs of an earlier attempt's, or else the input as JSON.
    )""",
    "CREATE INDEX tries_by_identity ON tries (identity, has_input, rank)",
    "CREATE INDEX tries_by_worker ON tries (identity, worker, rank) WHERE worker IS NOT NULL",
    "CREATE INDEX tries_by_arguments ON tries (identity, arguments, rank) WHERE arguments IS NOT NULL",
    "CREATE INDEX tries_alike ON tries (bare, has_input, seq) WHERE bare IS NOT NULL",
    "CREATE INDEX tries_unknown ON tries (unknown_label, seq) WHERE unknown_label IS NOT NULL",
)
# To save a statement, a new call notes its time only in `tries`. It is copied before a row leaves that table.
STEPPED_AT = "max(stepped_at, coalesce((SELECT made_at FROM tries ORDER BY rowid DESC LIMIT 1), 0))"
_COPY_STEPPED_AT = f"UPDATE progress SET stepped_at = {STEPPED_AT}"
_ADD = "INSERT INTO tries (identity, seq, step_id, made_at, rank, worker, arguments) VALUES (?, ?, ?, ?, ?, ?, ?)"
_COLUMNS = "SELECT rowid, seq, step_id, made_at, failure, arguments FROM tries"
# A try that was killed has told nobody. It is looked for among this many identical calls that may still be running.
_MAX_PROBES = 8
# A loop tries its last item again, and a pool one of the last few. Each costs a comparison of inputs.
_MAX_INPUTS_COMPARED = 64
_MAX_AT_ONCE = 1000
_IS_SERVED = "EXISTS (SELECT 1 FROM steps WHERE steps.seq = tries.seq AND response_seq {})"
_AT_RANK = f"{_COLUMNS} WHERE identity = ? AND has_input IN (0, 1) AND rank = ?"


class OpenTries:
    def __init__(self, database: Database, log: Log, run: Run) -> None:
        self._database = database
        self._log = log
        self._run = run

    def add(self, turn: Turn, seq: int) -> None:
        """A call is about to be made."""
        values = turn.identity, seq, turn.step_id, time.monotonic(), time.monotonic_ns(), *_asker(turn)
        turn.try_row = self._database.value(f"{_ADD} RETURNING rowid", *values)

    def put_back(self, turn: Turn, is_own: bool) -> None:
        """A call was not made. `is_own` says that its last try is of this attempt."""
        self._database.run(_COPY_STEPPED_AT)
        made_at = time.monotonic() if is_own else None
        values = turn.identity, turn.last_try, turn.step_id, made_at, turn.last_try, None, None
        turn.try_row = self._database.value(f"{_ADD} RETURNING rowid", *values)
        if turn.last_try and turn.terms.input and turn.terms.input.matched:
            self.note_input(turn, turn.terms.input.matched)

    def note_input(self, turn: Turn, read: Read) -> None:
        sql = "UPDATE tries SET has_input = 1, read = ? WHERE rowid = ? AND step_id = ?"
        self._database.run(sql, dumps(read), turn.try_row, turn.step_id)

    def note_end(self, turn: Turn, is_answered: bool) -> None:
        """A call that was added is over."""
        row = "rowid = ? AND step_id = ?"
        if is_answered:
            self._database.run(_COPY_STEPPED_AT)
            self._database.run(f"DELETE FROM tries WHERE {row}", turn.try_row, turn.step_id)
        else:
            self._database.run(f"UPDATE tries SET rank = seq WHERE {row}", turn.try_row, turn.step_id)

    def first(self, identity: bytes) -> int:
        """The seq of the first try at this request that an earlier attempt made and that read no input, or 0."""
        sql = "SELECT seq, bare FROM tries WHERE identity = ? AND has_input = 0 ORDER BY rank LIMIT 1"
        found = self._database.one(sql, identity)
        return found[0] if found and found[1] else 0

    def alike(self, bare: bytes, identity: bytes, most: int) -> Iterator[Candidate]:
        """The tries of earlier attempts that have this bare identity.

        First come those that read input, since any other would fit too, and then one with the very same request.
        """
        sql = "SELECT seq, identity, input_seq FROM tries WHERE bare = ? AND has_input = ? ORDER BY seq"
        yield from self._database.rows(f"{sql} LIMIT ?", bare, 1, most)
        if seq := self.first(identity):
            yield seq, identity, None
        yield from self._database.rows(f"{sql} LIMIT ?", bare, 0, most)

    def with_same_input(self, turn: Turn, identity: Identity) -> int:
        """The rank of one of this attempt's latest tries whose command read what the turn's would, or 0."""
        if not (today := turn.terms.input):
            return 0
        sql = "SELECT rank, seq, read FROM tries WHERE identity = ? AND has_input = 1 ORDER BY rank DESC LIMIT ?"
        for rank, seq, text in self._database.rows(sql, turn.identity, _MAX_INPUTS_COMPARED):
            if text and not today.is_used_up(read := read_for(text)) and today.matches(read, identity):
                if not is_running(self._log, self._run, seq):
                    return int(rank)
        return 0

    def has(self, identity: bytes, seq: int) -> bool:
        return bool(self._database.one(_AT_RANK, identity, seq))

    def take(self, turn: Turn, rank: int) -> None:
        """Give the turn the try with this rank, or else the oldest at its request that is not running, if any."""
        database, probes = self._database, 0
        found = rank and database.one(_AT_RANK, turn.identity, rank)
        now = time.monotonic_ns()
        while probes < _MAX_PROBES and (found := found or self._oldest_for(turn, now)):
            (row, seq, step_id, is_own, failure, _), found = found, None
            if is_own and is_running(self._log, self._run, seq):  # an identical call beside this one
                database.run("UPDATE tries SET rank = ? WHERE rowid = ?", time.monotonic_ns(), row)
                probes += 1
                continue
            database.run(_COPY_STEPPED_AT)
            database.run("DELETE FROM tries WHERE rowid = ?", row)
            response = latest_response(self._log, self._run, seq) if is_own else None
            if not response or outcome_of(response.payload) not in (ANSWER, EMPTY):
                turn.last_try, turn.step_id, turn.last_failure = seq, step_id, failure or 0
                return

    def _oldest_for(self, turn: Turn, before: int) -> Any:
        sql = f"{_COLUMNS} WHERE identity = ? AND has_input = 0 AND rank < ? {{}} ORDER BY rank LIMIT 1"
        found, (worker, arguments) = self._database.one(sql.format(""), turn.identity, before), _asker(turn)
        if not (found and found[-1] and worker):
            return found
        own = self._database.one(sql.format("AND worker = ?"), turn.identity, before, worker)
        return own or self._database.one(sql.format("AND arguments = ?"), turn.identity, before, arguments)

    def all_unknown(self) -> list[int]:
        """What `unknown` gives for every name, less the tries that are to be served as failures."""
        sql = f"SELECT seq FROM tries WHERE unknown_label IS NOT NULL AND NOT {_IS_SERVED.format('')}"
        return sorted(seq for (seq,) in self._database.rows(sql))

    def is_any_running(self) -> bool:
        """Whether one of the latest calls of this attempt is being made."""
        sql = "SELECT seq FROM tries WHERE made_at AND seq ORDER BY rowid DESC LIMIT ?"
        return any(is_running(self._log, self._run, seq) for (seq,) in self._database.rows(sql, _MAX_AT_ONCE))

    def unknown(self, label: str) -> list[int]:
        """The seqs of the earlier attempts' tries of this name whose outcome was unknown when this one began.

        One that has been served as a failure is left out, since the script has come to it and gone on.
        """
        sql = f"SELECT seq FROM tries WHERE unknown_label = ? AND NOT {_IS_SERVED.format('AND taken IS NOT NULL')}"
        return [seq for (seq,) in self._database.rows(sql, label)]


def _asker(turn: Turn) -> tuple[str, str] | tuple[None, None]:
    worker, errand = turn.terms.worker
    return (worker, errand[:ARGUMENTS_CHARS]) if worker and errand else (None, None)
