"""Backfill: in a check, writing the recorded events that today's script does not write itself.

The script then finds the run as it was when it was recorded. These events are what a served call's command wrote,
what only an earlier attempt wrote, what an operator did between attempts, what the script waited for, and fillers for
events that are ignored.
"""

from __future__ import annotations

import marshal
import re
from typing import TYPE_CHECKING

from activegraph_cli.jsontext import Pairs, dumps, evaluate, fields_in, parse, paths
from activegraph_cli.log import validate
from activegraph_cli.log.append import Appender
from activegraph_cli.log.digest import Stored
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import END, LABEL_FIELDS, OBJECT_FIELDS, REQUESTS, RESPONSES, api_of
from activegraph_cli.log.spool import Spool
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
_ID_FIELDS = {**OBJECT_FIELDS, "frame.opened": ("parent_frame",), "frame.closed": ("frame",)}


def refers_to_values(event: Stored) -> bool:
    """Whether an event is of a kind that may. What a caller emitted as a request is only text."""
    return event.type in RESPONSES or (event.type in REQUESTS and bool(api_of(event.payload)))


def filler_for(event: Stored) -> Stored:
    return Stored(event.seq, FILLER, "runtime", None, 0, None, None, None, None, None, None, None, "{}")


class Backfill:
    """The recorded events that wait to be written to a replay, kept in its attempt's database."""

    # A condition on `answers`. A call that was backfilled is not served as well.
    NOT_WRITTEN = "NOT EXISTS (SELECT 1 FROM backfill WHERE backfill.seq = answers.seq AND placed IS NOT NULL)"

    def __init__(self, session: Session, run: Run, recorded: Run, attempt: Attempt, outbox: Outbox | None) -> None:
        self._session = session
        self._run = run
        self._recorded = recorded
        self._attempt = attempt
        self._outbox = outbox

    def add(self, events: Iterable[tuple[Stored, bool, int | None]]) -> None:
        """With each event: whether it is due when the run reaches its seq, and the request that it is due with."""
        rows = ((event.seq, marshal.dumps(tuple(event)), by_seq, request) for event, by_seq, request in events)
        with self._attempt as database:
            database.run_many("INSERT INTO backfill VALUES (?, ?, ?, ?, NULL)", rows)

    @property
    def has_more_from_others(self) -> bool:
        """Whether any event from outside, or any answer to a patch, is still to be written."""
        outside = "SELECT 1 FROM outside JOIN backfill USING (seq) WHERE placed IS NULL"
        with self._attempt as database:
            return bool(database.one(f"{outside} UNION ALL SELECT 1 FROM settlements LIMIT 1"))

    @property
    def next_due(self) -> int:
        """The lowest recorded seq at which an event waits to be written."""
        with self._attempt as database:
            return database.value("SELECT min(seq) FROM backfill WHERE by_seq AND placed IS NULL") or END

    def placed(self) -> dict[int, int]:
        """For each event that was written, its new seq and its recorded one."""
        with self._attempt as database:
            return dict(database.rows("SELECT placed, seq FROM backfill WHERE placed"))

    def add_settlement(self, events: list[Stored], proposal: Stored, gap: int, is_before_last: bool) -> None:
        """Add a `patch.applied` with the events that follow it, or a `patch.rejected`."""
        self.add((event, False, None) for event in events)
        row = (events[0].seq, events[-1].seq, asked_for(self._attempt.identity, proposal.payload), gap, is_before_last)
        with self._attempt as database:
            database.run("INSERT INTO settlements VALUES (?, ?, ?, ?, ?)", *row)

    def add_outside(self, events: list[Stored]) -> None:
        self.add((event, False, None) for event in events)
        with self._attempt as database:
            database.run_many("INSERT INTO outside VALUES (?)", [(event.seq,) for event in events])

    def write_due(self) -> None:
        """Write the events whose recorded seqs the run has reached, and the answers to patches that are due."""
        waiting = "SELECT seq, event FROM backfill WHERE by_seq AND placed IS NULL ORDER BY seq LIMIT 1"
        with self._attempt as database:
            while True:
                if due := next((found for found in self._settlements(database) if found[2] <= self._head()), None):
                    self._settle(database, *due[:2])
                elif (first := database.one(waiting)) and first[0] <= self._head() + 1:
                    self._write(database, Stored(*marshal.loads(first[1])), None)
                else:
                    return

    def write_earlier_settlements(self, held: str | None) -> None:
        """The last attempt found these patches answered, so the script must not be kept waiting for them.

        `held` is the patch that the script has just been told of, which is answered at once.
        """
        with self._attempt as database:
            if any(is_before_last for *_, is_before_last in self._settlements(database)):
                self.write_due()
            for seq, patch, _, is_before_last in self._settlements(database) if held else ():
                if is_before_last and patch.id == held:
                    return self._settle(database, seq, patch)
        return None

    def write_awaited(self, in_any_place: bool) -> None:
        """Write what came from outside by this point of the recording, or with `in_any_place` at least the next."""
        waiting = "SELECT seq, event FROM outside JOIN backfill USING (seq) WHERE placed IS NULL ORDER BY seq LIMIT 1"
        with self._attempt as database:
            self.write_due()
            while (first := database.one(waiting)) and (in_any_place or first[0] <= self._head() + 1):
                self._write(database, Stored(*marshal.loads(first[1])), None)
                self.write_due()
                in_any_place = False

    def copy_values(self, payload: str, outbox: Outbox | None) -> None:
        """Give the replay the values to which a recorded request or response refers."""
        if '{"$' in payload:
            values = self._session.values
            for draft in values(self._run).lacking(payload, values(self._recorded)):
                self._append(draft, outbox)

    def write_within(self, request_seq: int) -> None:
        """Write what the command of a recorded request wrote. `request_seq` is the recording's."""
        due = "SELECT event FROM backfill WHERE request = ? AND placed IS NULL ORDER BY seq"
        with self._attempt as database:
            for (event,) in database.rows(due, request_seq):
                self._write(database, Stored(*marshal.loads(event)), self._outbox)

    def _head(self) -> int:
        return self._session.log.events.head(self._run)

    def _settlements(self, database: Database) -> Iterator[tuple[int, Patch, int, bool]]:
        """For each waiting patch that has a recorded answer: its seq, the patch, when it is due, and `is_before_last`.

        An answer goes only to a patch that asks for the very same, so that no approval stands for another request.
        """
        if not database.one("SELECT 1 FROM settlements LIMIT 1"):
            return
        sql = "SELECT seq, gap, is_before_last FROM settlements WHERE asked_for = ? ORDER BY seq LIMIT 1"
        for patch in waiting_patches(self._session, self._run):
            if found := database.one(sql, asked_for(self._attempt.identity, patch.proposal.payload)):
                yield found[0], patch, patch.proposal.seq + found[1], found[2]

    def _settle(self, database: Database, seq: int, patch: Patch) -> None:
        last_seq = database.value("DELETE FROM settlements WHERE seq = ? RETURNING last_seq", seq)
        for (event,) in database.rows(
            "SELECT event FROM backfill WHERE seq BETWEEN ? AND ? ORDER BY seq", seq, last_seq
        ):
            stored = Stored(*marshal.loads(event))
            self._write(database, for_patch(stored, patch.id), None, patch.proposal.seq if stored.seq == seq else None)

    def _write(self, database: Database, event: Stored, outbox: Outbox | None, cause: int | None = None) -> None:
        session, placed = self._session, 0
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


def redraft(
    session: Session, run: Run, recorded: Run, event: Stored, ids: dict[str, str], cause: int | None
) -> tuple[Draft, str | None]:
    """A recorded event as the replay's next draft, and the recorded id of the object that it creates, if any.

    `ids` maps the ids that have changed, and `cause` is the new seq of the event's cause, if that is known.
    """
    draft, old_id = draft_after(session.log.events.head(run), event, ids, cause)
    graph = session.projection.graph
    # An object keeps its id, unless today's code has taken that.
    if old_id and old_id not in ids and graph(run).version(old_id):
        if graph(recorded, event.seq).history(old_id) == [event.seq]:
            draft.label, draft.ids = str(fields_in(draft.payload).get("kind")), None
            draft.payload = without_id(draft.payload)
    return draft, old_id


def draft_after(head: int, event: Stored, ids: dict[str, str], cause: int | None) -> tuple[Draft, str | None]:
    """What `redraft` gives when the replay's last seq is `head`, if the event's id is free."""
    type, payload = event.type, dumps(renamed(parse(event.payload), ids)) if ids else event.payload
    if event.caused_by and not cause:
        cause = min(max(event.caused_by + head + 1 - event.seq, 1), head)
    draft = Draft(type, payload, event.actor, cause, event.ctx, event.idem, event.model or event.tool)
    draft.req_hash = event.req_hash
    if type == "object.created":
        old_id = str(fields_in(event.payload).get("id"))
        draft.ids = {"id": ids.get(old_id, old_id)}
        return draft, old_id
    if type in _ID_FIELDS:
        fields = fields_in(payload)
        draft.ids = {name: fields[name] for name in _ID_FIELDS[type] if validate.is_text(fields.get(name))}
    if type == "frame.opened":
        draft.payload = evaluate("SELECT json_remove(?, '$.frame')", payload)[0]
    return draft, None


def without_id(payload: str) -> str:
    return str(evaluate("SELECT json_remove(?, '$.id')", payload)[0])


def renamed(value: object, ids: dict[str, str]) -> object:
    """A parsed value with these ids replaced, wherever one is a whole string."""
    if isinstance(value, Pairs):
        return Pairs((key, renamed(member, ids)) for key, member in value)
    if isinstance(value, list):
        return [renamed(item, ids) for item in value]
    return ids.get(value, value) if type(value) is str else value
