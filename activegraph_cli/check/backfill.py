"""Backfill: in a check, writing the recorded events that today's script does not write itself.

The script then finds the run as it was when it was recorded. These events are what a served call's command wrote,
what only an earlier attempt wrote, what an operator did between attempts, what the script waited for, and fillers for
events that are ignored.
"""

from __future__ import annotations

import marshal
import re
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.jsontext import Pairs, evaluate, paths
from activegraph_cli.log.append import Appender
from activegraph_cli.log.digest import Stored
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import END, LABEL_FIELDS, has_references
from activegraph_cli.log.spool import Spool
from activegraph_cli.steps.redraft import redraft, refers_to_values
from activegraph_cli.write.policy.patches import patches_of

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.attempt import Attempt
    from activegraph_cli.steps.identity import Identity
    from activegraph_cli.write.outbox import Outbox
    from activegraph_cli.write.policy.patches import Patch

# Takes the place of a recorded event that is ignored, so that the later ones get their recorded seqs.
FILLER = "x.active_graph.ignored"
TABLES = (
    # `placed` is the seq that the event got, or 0 if it went to an outbox.
    "CREATE TABLE backfill (seq INTEGER PRIMARY KEY, event, by_seq, request, placed)",
    "CREATE INDEX backfill_by_request ON backfill (request)",
    "CREATE INDEX backfill_due ON backfill (seq) WHERE by_seq AND placed IS NULL",
    # An operator's answer to a patch, whose events have the recorded seqs from `seq` to `last_seq`. `asked_for` is the
    # identity of the events that were proposed, and `gap` the number of events between the proposal and the answer.
    # One that `is_before_last` was there when the last attempt began.
    "CREATE TABLE settlements (seq INTEGER PRIMARY KEY, last_seq, asked_for, gap, is_before_last)",
    # The events that others wrote while the script ran.
    "CREATE TABLE outside (seq INTEGER PRIMARY KEY)",
    # The objects that could not keep their recorded ids.
    "CREATE TABLE renamed (old PRIMARY KEY, new)",
)
# A condition on `answers`. A call that was backfilled is not served as well.
NOT_WRITTEN = "NOT EXISTS (SELECT 1 FROM backfill WHERE backfill.seq = answers.seq AND placed IS NOT NULL)"


def filler_for(event: Stored) -> Stored:
    return Stored(event.seq, FILLER, "runtime", None, 0, None, None, None, None, None, None, None, "{}")


def add(database: Database, events: Iterable[tuple[Stored, bool, int | None]]) -> None:
    """Add events to a new attempt's tables.

    With each event: whether it is due when the run reaches its seq, and the request that it is due with.
    """
    rows = ((event.seq, marshal.dumps(tuple(event)), by_seq, request) for event, by_seq, request in events)
    database.run_many("INSERT INTO backfill VALUES (?, ?, ?, ?, NULL)", rows)


def add_settlement(database: Database, events: list[Stored], asked: bytes, gap: int, is_before_last: bool) -> None:
    """Add a `patch.applied` with the events that follow it, or a `patch.rejected`."""
    add(database, ((event, False, None) for event in events))
    row = (events[0].seq, events[-1].seq, asked, gap, is_before_last)
    database.run("INSERT INTO settlements VALUES (?, ?, ?, ?, ?)", *row)


def add_outside(database: Database, events: list[Stored]) -> None:
    add(database, ((event, False, None) for event in events))
    database.run_many("INSERT INTO outside VALUES (?)", [(event.seq,) for event in events])


class _DueAnswer(NamedTuple):
    """A recorded answer to a patch that waits in the replay. It is due once the replay has the seq `due_at`."""

    seq: int
    patch: Patch
    due_at: int
    is_before_last: bool


class Backfill:
    """The recorded events that wait to be written to a replay, kept in its attempt's database."""

    def __init__(self, session: Session, recorded: Run, attempt: Attempt, outbox: Outbox | None) -> None:
        self._session = session
        self._run = attempt.run
        self._recorded = recorded
        self._attempt = attempt
        self._database = attempt.database
        self._outbox = outbox
        self._is_needed = "backfill" in attempt.filled

    @property
    def has_more_from_others(self) -> bool:
        """Whether any event from outside, or any answer to a patch, is still to be written."""
        outside = "SELECT 1 FROM outside JOIN backfill USING (seq) WHERE placed IS NULL"
        return bool(self._database.one(f"{outside} UNION ALL SELECT 1 FROM settlements LIMIT 1"))

    @property
    def next_due(self) -> int:
        """The lowest recorded seq at which an event waits to be written."""
        return self._database.value("SELECT min(seq) FROM backfill WHERE by_seq AND placed IS NULL") or END

    def placed(self) -> dict[int, int]:
        """For each event that was written, its new seq and its recorded one."""
        return dict(self._database.rows("SELECT placed, seq FROM backfill WHERE placed"))

    def write_due(self) -> None:
        """Write the events whose recorded seqs the run has reached, and the answers to patches that are due."""
        if not self._is_needed:
            return
        waiting = "SELECT seq, event FROM backfill WHERE by_seq AND placed IS NULL ORDER BY seq LIMIT 1"
        with self._attempt:
            while True:
                if due := next((found for found in self._settlements() if found.due_at <= self._head()), None):
                    self._settle(due)
                elif (first := self._database.one(waiting)) and first[0] <= self._head() + 1:
                    self._write(_loaded(first[1]), None)
                else:
                    return

    def write_earlier_settlements(self, held: str | None) -> None:
        """Answer the patches that the last attempt found answered, so that the script is not kept waiting for them.

        `held` is the patch that the script has just been told of, which is answered at once.
        """
        if "settlements" not in self._attempt.filled:
            return
        with self._attempt:
            if any(found.is_before_last for found in self._settlements()):
                self.write_due()
            for found in self._settlements() if held else ():
                if found.is_before_last and found.patch.id == held:
                    self._settle(found)
                    return

    def write_awaited(self, in_any_place: bool) -> None:
        """Write what came from outside by this point of the recording, or with `in_any_place` at least the next."""
        waiting = "SELECT seq, event FROM outside JOIN backfill USING (seq) WHERE placed IS NULL ORDER BY seq LIMIT 1"
        with self._attempt:
            self.write_due()
            while (first := self._database.one(waiting)) and (in_any_place or first[0] <= self._head() + 1):
                self._write(_loaded(first[1]), None)
                self.write_due()
                in_any_place = False

    def write_within(self, request_seq: int) -> None:
        """Write what the command of a recorded request wrote. `request_seq` is the recording's."""
        if not self._is_needed:
            return
        due = "SELECT event FROM backfill WHERE request = ? AND placed IS NULL ORDER BY seq"
        with self._attempt:
            for (event,) in self._database.rows(due, request_seq):
                self._write(_loaded(event), self._outbox)

    def copy_values(self, payload: str, outbox: Outbox | None) -> None:
        """Give the replay the values to which a recorded request or response refers."""
        if has_references(payload):
            values = self._session.values
            for draft in values(self._run).lacking(payload, values(self._recorded)):
                self._append(draft, outbox)

    def _head(self) -> int:
        return self._session.log.events.head(self._run)

    def _settlements(self) -> Iterator[_DueAnswer]:
        """The recorded answer of each waiting patch that has one.

        An answer goes only to a patch that asks for the very same, so that no approval stands for another request.
        """
        if not self._database.one("SELECT 1 FROM settlements LIMIT 1"):
            return
        sql = "SELECT seq, gap, is_before_last FROM settlements WHERE asked_for = ? ORDER BY seq LIMIT 1"
        for patch in waiting_patches(self._session, self._run):
            if found := self._database.one(sql, asked_for(self._attempt.identity, patch.proposal.payload)):
                yield _DueAnswer(found[0], patch, patch.proposal.seq + found[1], found[2])

    def _settle(self, settlement: _DueAnswer) -> None:
        seq, patch = settlement.seq, settlement.patch
        last_seq = self._database.value("DELETE FROM settlements WHERE seq = ? RETURNING last_seq", seq)
        sql = "SELECT event FROM backfill WHERE seq BETWEEN ? AND ? ORDER BY seq"
        for event in (_loaded(row[0]) for row in self._database.rows(sql, seq, last_seq)):
            self._write(for_patch(event, patch.id), None, patch.proposal.seq if event.seq == seq else None)

    def _write(self, event: Stored, outbox: Outbox | None, cause: int | None = None) -> None:
        session, database, placed = self._session, self._database, 0
        if refers_to_values(event):
            self.copy_values(event.payload, outbox)
        cause = cause or database.value("SELECT placed FROM backfill WHERE seq = ?", event.caused_by)
        ids = dict(database.rows("SELECT old, new FROM renamed"))
        draft, old_id = redraft(session, self._run, self._recorded, event, ids, cause)
        if outbox and not cause:
            draft.caused_by = None
        if outbox and event.type not in LABEL_FIELDS:
            outbox.put(Spool(session.folder, [draft]))
        else:
            receipt = self._append(draft, outbox)
            placed = receipt.last_seq or 0
            if old_id and receipt.id != old_id:
                database.run("INSERT OR REPLACE INTO renamed VALUES (?, ?)", old_id, receipt.id)
        database.run("UPDATE backfill SET placed = ? WHERE seq = ?", placed, event.seq)

    def _append(self, draft: Draft, outbox: Outbox | None) -> Receipt:
        session = self._session
        appender = Appender(session.log, self._run, session.folder, session.settings.chain, session.warn)
        appender.inherits_keys = True
        return appender.append(Spool(session.folder, [outbox.adopt(draft) if outbox else draft]), durable=False)


def _loaded(row: bytes) -> Stored:
    return Stored(*marshal.loads(row))


def waiting_patches(session: Session, run: Run) -> list[Patch]:
    return [patch for patch in patches_of(session.log.events, run).values() if patch.settlement is None]


def asked_for(identity: Identity, proposal: str) -> bytes:
    """The identity of the events that a `patch.proposed` holds."""
    value = identity.of_proposal(proposal)
    return paths.fingerprint(dict(value).get("events") if isinstance(value, Pairs) else value)


def for_patch(event: Stored, patch_id: str) -> Stored:
    """An event of a settlement, for a patch that may have another id today."""
    idem = event.idem and re.sub(r"^patch:p\d+", f"patch:{patch_id}", event.idem)
    if not event.type.startswith("patch."):
        return event._replace(idem=idem)
    return event._replace(idem=idem, payload=evaluate("SELECT json_set(?, '$.patch', ?)", event.payload, patch_id)[0])
