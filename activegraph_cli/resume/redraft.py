"""A recorded event as a draft for a replay, in which seqs and ids may have moved."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.jsontext import Pairs, dumps, evaluate, parse
from activegraph_cli.log import validate
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import OBJECT_FIELDS

if TYPE_CHECKING:
    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_ID_FIELDS = {**OBJECT_FIELDS, "frame.opened": ("parent_frame",), "frame.closed": ("frame",)}


def redraft(
    session: Session, run: Run, recorded: Run, event: Stored, ids: dict[str, str], cause: int | None
) -> tuple[Draft, str | None]:
    """With a creation's recorded id. `ids` are those that have moved, and `cause` is the new seq, if that is known."""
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
    if isinstance(value, Pairs):
        return Pairs((key, renamed(member, ids)) for key, member in value)
    if isinstance(value, list):
        return [renamed(item, ids) for item in value]
    return ids.get(value, value) if type(value) is str else value
