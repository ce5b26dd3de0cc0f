"""Backfill: in a check, writing the recorded events that today's script does not write itself.

The script then finds the run as it was when it was recorded. These events are what a served call's command wrote,
what only an earlier attempt wrote, what an operator did between attempts, and fillers for events that are ignored.
"""

from __future__ import annotations

import marshal
from typing import TYPE_CHECKING

from activegraph_cli.jsontext import Pairs, dumps, evaluate, parse
from activegraph_cli.log import validate
from activegraph_cli.log.append import Appender
from activegraph_cli.log.digest import Stored
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import LABEL_FIELDS, OBJECT_FIELDS
from activegraph_cli.log.spool import Spool

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.model import Run
    from activegraph_cli.resume.attempt import Attempt
    from activegraph_cli.session import Session
    from activegraph_cli.write.outbox import Outbox

# Takes the place of a recorded event that is ignored, so that the later ones get their recorded seqs.
FILLER = "x.active_graph.ignored"
TABLES = (
    # `placed` is the seq that the event got, or 0 if it went to an outbox.
    "CREATE TABLE backfill (seq INTEGER PRIMARY KEY, event, by_seq, request, placed)",
    "CREATE INDEX backfill_by_request ON backfill (request)",
    "CREATE INDEX backfill_due ON backfill (seq) WHERE by_seq AND placed IS NULL",
    # The objects that could not keep their recorded ids.
    "CREATE TABLE renamed (old PRIMARY KEY, new)",
)
_ID_FIELDS = {**OBJECT_FIELDS, "frame.opened": ("parent_frame",), "frame.closed": ("frame",)}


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

    def placed(self) -> dict[int, int]:
        """For each event that was written, its new seq and its recorded one."""
        with self._attempt as database:
            return dict(database.rows("SELECT placed, seq FROM backfill WHERE placed"))

    def write_due(self) -> None:
        """Write the events whose recorded seqs the run has reached."""
        waiting = "SELECT seq, event FROM backfill WHERE by_seq AND placed IS NULL ORDER BY seq LIMIT 1"
        with self._attempt as database:
            while (first := database.one(waiting)) and first[0] <= self._session.log.events.head(self._run) + 1:
                self._write(database, Stored(*marshal.loads(first[1])), None)

    def write_within(self, request_seq: int) -> None:
        """Write what the command of a recorded request wrote. `request_seq` is the recording's."""
        due = "SELECT event FROM backfill WHERE request = ? AND placed IS NULL ORDER BY seq"
        with self._attempt as database:
            for (event,) in database.rows(due, request_seq):
                self._write(database, Stored(*marshal.loads(event)), self._outbox)

    def _write(self, database: Database, event: Stored, outbox: Outbox | None) -> None:
        session, placed = self._session, 0
        cause = database.value("SELECT placed FROM backfill WHERE seq = ?", event.caused_by)
        ids = dict(database.rows("SELECT old, new FROM renamed"))
        draft, old_id = redraft(session, self._run, self._recorded, event, ids, cause)
        if outbox and not cause:
            draft.caused_by = None
        if outbox and event.type not in LABEL_FIELDS:
            outbox.put(Spool(session.folder, [draft]))
        else:
            appender = Appender(session.log, self._run, session.folder, session.settings.chain, session.warn)
            appender.inherits_keys = True
            receipt = appender.append(Spool(session.folder, [outbox.adopt(draft) if outbox else draft]), durable=False)
            placed = receipt.last_seq or 0
            if old_id and receipt.id != old_id:
                database.run("INSERT OR REPLACE INTO renamed VALUES (?, ?)", old_id, receipt.id)
        database.run("UPDATE backfill SET placed = ? WHERE seq = ?", placed, event.seq)


def redraft(
    session: Session, run: Run, recorded: Run, event: Stored, ids: dict[str, str], cause: int | None
) -> tuple[Draft, str | None]:
    """A recorded event as a draft for the replay, and the recorded id of the object that it creates, if any.

    `ids` maps the ids that have changed, and `cause` is the new seq of the event's cause, if that is known.
    """
    payload = dumps(renamed(parse(event.payload), ids)) if ids else event.payload
    if event.caused_by and not cause:
        head = session.log.events.head(run)
        cause = min(max(event.caused_by + head + 1 - event.seq, 1), head)
    draft = Draft(event.type, payload, event.actor, cause, event.ctx, event.idem, event.model or event.tool)
    fields = dict(parse(payload))
    draft.ids = {name: fields[name] for name in _ID_FIELDS.get(event.type, ()) if validate.is_text(fields.get(name))}
    draft.req_hash = event.req_hash
    if event.type == "frame.opened":
        draft.payload = evaluate("SELECT json_remove(?, '$.frame')", payload)[0]
    if event.type != "object.created":
        return draft, None
    # It keeps its id, unless today's code has taken that.
    old_id, graph = str(dict(parse(event.payload)).get("id")), session.projection.graph
    if graph(run).version(old_id) and old_id not in ids and graph(recorded, event.seq).history(old_id) == [event.seq]:
        draft.label, draft.payload = str(fields.get("kind")), without_id(payload)
    else:
        draft.ids = {"id": ids.get(old_id, old_id)}
    return draft, old_id


def without_id(payload: str) -> str:
    return str(evaluate("SELECT json_remove(?, '$.id')", payload)[0])


def renamed(value: object, ids: dict[str, str]) -> object:
    """A parsed value with these ids replaced, wherever one is a whole string."""
    if isinstance(value, Pairs):
        return Pairs((key, renamed(member, ids)) for key, member in value)
    if isinstance(value, list):
        return [renamed(item, ids) for item in value]
    return ids.get(value, value) if type(value) is str else value
