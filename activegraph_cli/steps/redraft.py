"""A recorded event as the next draft of another run: of a check's replay, or of a fork with another answer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.jsontext import Pairs, dumps, evaluate, fields_in, parse
from activegraph_cli.log import validate
from activegraph_cli.log.calls import Request
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import OBJECT_FIELDS, REQUESTS, RESPONSES

if TYPE_CHECKING:
    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_ID_FIELDS = {**OBJECT_FIELDS, "frame.opened": ("parent_frame",), "frame.closed": ("frame",)}


def is_packed_request(event: Stored) -> bool:
    return event.type in REQUESTS and Request(event.payload).kind.is_packed


def refers_to_values(event: Stored) -> bool:
    """Whether an event is of a kind that may. What a caller emitted as a request is only text."""
    return event.type in RESPONSES or is_packed_request(event)


def redraft(
    session: Session, run: Run, recorded: Run, event: Stored, ids: dict[str, str], cause: int | None
) -> tuple[Draft, str | None]:
    """A recorded event as the next draft of `run`, and the recorded id of the object that it creates, if any.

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
    """What `redraft` gives when the run's last seq is `head`, if the event's id is free."""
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
    """A parsed value with these ids or other texts replaced, wherever one is a whole string."""
    if isinstance(value, Pairs):
        return Pairs((key, renamed(member, ids)) for key, member in value)
    if isinstance(value, list):
        return [renamed(item, ids) for item in value]
    return ids.get(value, value) if type(value) is str else value
