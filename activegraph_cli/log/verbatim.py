"""Turning a stored event into a draft that the append stores unchanged."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from activegraph_cli.log import validate
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import OBJECT_FIELDS

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.log.digest import Stored


def verbatim_draft(event: Stored, fields: Mapping[str, Any]) -> Draft:
    """The draft for a stored event. `fields` are the parsed members of its payload."""
    draft = Draft(event.type, event.payload, event.actor, event.caused_by, event.ctx, event.idem)
    draft.label, draft.req_hash = event.tool if event.model is None else event.model, event.req_hash
    draft.verbatim = (event.ts_ms, event.chain)
    named = ("id",) if event.type == "object.created" else OBJECT_FIELDS.get(event.type, ())
    draft.ids = {name: fields[name] for name in named if validate.is_text(fields.get(name))} or None
    if event.type == "frame.opened" and type(fields.get("frame")) is str:
        draft.label = validate.frame_id(fields["frame"])
    if event.type == "run.ended" and fields.get("status") not in ("done", "failed"):
        raise validate.refuse("payload.status", "done or failed", fields.get("status"))
    return draft
