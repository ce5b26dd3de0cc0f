"""Listing the patches that wait for approval, and approving or rejecting each of them once."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.errors import Error, InvalidError, NotFoundError, StorageError, UnauthorizedError
from activegraph_cli.graph.overlay import Change, Overlay
from activegraph_cli.jsontext import Raw, dumps, member_texts, parse
from activegraph_cli.log import validate
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import APPLIED, GRAPH_TYPES, PATCH_TYPES, PROMOTED, REJECTED
from activegraph_cli.log.spool import Spool
from activegraph_cli.write.lifecycle import require_live
from activegraph_cli.write.optimistic import until_unmoved
from activegraph_cli.write.policy.patches import applied_count, patches_of
from activegraph_cli.write.rules import Enabled
from activegraph_cli.write.run_writer import RunWriter
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.graph.changes import Fields
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.write.policy.patches import Patch

_MARKER_NAME = "$ applied"


def listed(session: Session, run_id: str, with_settled: bool) -> Iterator[Fields]:
    run = Scope(session).visible_run(run_id)
    for patch in patches_of(session.log.events, run).values():
        if patch.settlement and not with_settled:
            continue
        now, drafts = session.projection.graph(run), patch.drafts(session.settings)
        described: Fields = {"patch": patch.id, "run": run.id, "seq": patch.proposal.seq, "status": patch.status}
        described |= {name: Raw(patch.fields.get(name, "null")) for name in ("author", "reason", "base")}
        if patch.settlement:
            described["settlement"] = Raw(patch.settlement.payload)
        else:
            described["stale"] = _conflict(now, patch, drafts) is not None
        changes = [change.described() for change in _changes(now.at(patch.proposal.seq), drafts)]
        yield described | {"diff": changes, "events": Raw(patch.fields["events"] if drafts else "[]")}


def listed_in_all_runs(session: Session, with_settled: bool) -> Iterator[Fields]:
    for summary in session.log.runs.summaries("live", None):
        try:
            yield from listed(session, summary["run"], with_settled)
        except (NotFoundError, StorageError, InvalidError) as error:
            session.warn(f"run {summary['run']} is left out: {error}")


def _changes(graph: Graph, drafts: list[Draft]) -> Iterator[Change]:
    overlay = Overlay(lambda: graph)
    for draft in drafts:
        if draft.type in GRAPH_TYPES:
            is_new = draft.type == "object.created" and not draft.ids
            yield from overlay.changes(draft.type, draft.payload, (draft.name or "$new") if is_new else None)
        elif draft.type == "tool.requested":
            yield Change("call", draft.label or "", {"request": Raw(draft.payload)})
        elif draft.type == "pack.enabled":
            yield Change("load", Enabled.of(draft.payload, 0).name, {"pack": Raw(draft.payload)})
        else:
            yield Change("emit", draft.type, {"payload": Raw(draft.payload)})


def _conflict(now: Graph, patch: Patch, drafts: list[Draft]) -> str | None:
    """Say what the patch depends on that has changed since it was proposed, or return None.

    An edge depends only on the existence of its ends, and not on their data.
    """
    then, log = now.at(patch.proposal.seq), now.projection.log
    stored = log.preview(now.run)
    for draft in drafts:
        # The append would skip the line, and the patch would be applied only in part.
        if draft.idem and then.seq < (seq := stored.seq_of_idem(draft.idem, True) or 0) <= now.seq:
            return f"its idem key {draft.idem} was used at seq {seq}"
        if draft.type == PROMOTED:  # a later promotion of the fork has created the same objects already
            fork = member_texts(draft.payload).get("fork")
            for marker in log.events.read(now.run, then.seq, now.seq, (PROMOTED,)):
                if member_texts(marker.payload).get("fork") == fork:
                    return f"its fork was promoted at seq {marker.seq}"
        if draft.type not in GRAPH_TYPES or not (ids := draft.ids):
            continue
        for field, object_id in ids.items():
            old, new = then.node(object_id), now.node(object_id)
            if old and not (new and new.alive_since == old.alive_since):
                return f"{object_id} was removed"
            if field == "id" and (old and old.seq) != (new and new.seq):
                return f"{object_id} is at version {new and new.version}, and was at {old.version if old else 0}"
        for added in now.edges(end=ids["id"]) if draft.type == "object.removed" else ():
            if added.seq > then.seq:  # it would go with the object, and the diff does not show it
                return f"{added.src} -[:{added.kind}]-> {added.dst} has changed"
        if "src" in ids:
            triple = (ids["src"], parse(member_texts(draft.payload)["kind"]), ids["dst"])
            if (edge := now.edge_version(*triple)) and edge.seq > then.seq:
                return "{} -[:{}]-> {} has changed".format(*triple)
    return None


def approve_patch(session: Session, run_id: str, patch_id: str, by: str) -> Fields:
    def settle(run: Run, head: int, patch: Patch) -> None:
        drafts = patch.drafts(session.settings)
        if by.strip().casefold() in {patch.text("author"), *(draft.actor for draft in drafts)}:
            raise UnauthorizedError(f"{by} is an author of {patch_id}, and cannot approve it")
        if conflict := _conflict(session.projection.graph(run, head), patch, drafts):
            _write(
                session, run, head, patch, REJECTED, {"by": None, "reason": f"conflict: {conflict}", "conflict": True}
            )
            return
        drafts = [] if patch.is_call else drafts
        for n, draft in enumerate(drafts, 1):
            draft.caused_by, draft.idem = draft.caused_by or _MARKER_NAME, draft.idem or f"patch:{patch_id}:{n}"
        fields = {"by": by, "author": patch.text("author"), "reason": patch.text("reason"), "events": len(drafts)}
        _write(session, run, head, patch, APPLIED, fields, drafts)

    result = _settle(session, run_id, patch_id, settle)
    if result["status"] == "rejected":
        message = f"{patch_id} is stale, and was rejected as a {parse(str(result['reason']))}"
        raise Error(message, hint="make the change again, on the graph as it is now", result=result)
    return result


def reject_patch(session: Session, run_id: str, patch_id: str, by: str | None, reason: str) -> Fields:
    def settle(run: Run, head: int, patch: Patch) -> None:
        _write(session, run, head, patch, REJECTED, {"by": by, "reason": reason})

    return _settle(session, run_id, patch_id, settle)


def _settle(session: Session, run_id: str, patch_id: str, settle: Callable[[Run, int, Patch], None]) -> Fields:
    """Call `settle` on a patch that still waits, and describe the outcome. It is tried again if the run moves."""
    events, run = session.log.events, session.log.runs.get(run_id)

    def work() -> Fields:
        head = events.head(run)
        if (patch := patches_of(events, run).get(patch_id)) is None:
            hint = f"`active-graph pending --run {run_id}` lists those that wait"
            raise NotFoundError(f"run {run_id} has no patch {patch_id}", hint=hint)
        if patch.settlement is None:
            require_live(session, run)
            settle(run, head, patch)
            patch = patches_of(events, run)[patch_id]
        elif (
            patch.was_settled_by_script
            and (attempt := Scope(session).attempt_on(run))
            and attempt.horizon() < patch.settlement.seq
        ):
            attempt.move_to(patch.settlement.seq + applied_count(patch.settlement))  # a resumed script's own step
        else:
            raise InvalidError(f"{patch_id} was {patch.status} already, at seq {patch.settlement.seq}")
        assert patch.settlement
        seq, count = patch.settlement.seq, applied_count(patch.settlement)
        result: Fields = {"run": run_id, "patch": patch_id, "status": patch.status, "seq": seq}
        result |= {name: Raw(text) for name, text in patch.outcome.items() if name in ("by", "reason", "conflict")}
        return result | ({"count": count, "first_seq": seq + 1, "last_seq": seq + count} if count else {})

    return until_unmoved(work)


def _write(
    session: Session, run: Run, head: int, patch: Patch, type: str, fields: Fields, then: list[Draft] | None = None
) -> None:
    """Write the event that settles a patch, followed by `then`, unless the run has moved since `head`."""
    payload = session.settings.redacted(dumps({"patch": patch.id} | fields))
    marker = Draft(type, payload, caused_by=patch.proposal.seq, idem=f"patch:{patch.id}", name=_MARKER_NAME)
    with suppress(InvalidError):  # a name that is no valid actor is kept only in the payload
        marker.actor = validate.actor(dict(parse(payload))["by"])
    premise = (head, (*GRAPH_TYPES, *PATCH_TYPES, PROMOTED))
    RunWriter(session, run).write_for_caller(Spool(session.folder, [marker, *(then or ())]), [premise])
