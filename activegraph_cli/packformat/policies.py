"""Finding the policies and schemas that apply to a change."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.log.model import GRAPH_TYPES
from activegraph_cli.packformat.model import OBJECT_ACTIONS, fits

if TYPE_CHECKING:
    from activegraph_cli.jsontext.schema import Schema
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.packformat.loaded import Loaded
    from activegraph_cli.packformat.model import Policy


class Policies:
    """The policies and schemas of all of a run's packs. The tools that fit `approvals` need approval too."""

    def __init__(self, packs: list[Loaded], approvals: list[str]) -> None:
        self._approvals = approvals
        self._packs = packs
        self._limiting = [policy for loaded in packs for policy in loaded.policies if policy.require != "allow"]
        self._schemas: dict[str, list[tuple[str, Schema]]] = {}
        self._kinds = {kind for loaded in packs for kind, schema in loaded.pack.kinds.items() if schema != "{}"}
        # A gate's view may show anything, and the removal of any object may take a guarded edge along.
        self._watch_all = any(policy.gates or {"link", "unlink"} & {*policy.actions} for policy in self._limiting)

    def watch(self, draft: Draft) -> bool:
        """Whether the draft is a change to the graph that a policy or a schema may apply to."""
        if draft.type not in GRAPH_TYPES:
            return False
        if self._watch_all or draft.type.startswith("relation."):
            return self._watch_all
        kind = draft.ids["id"].partition("#")[0] if draft.ids else draft.label or ""
        if kind.startswith("$"):  # a name, which may stand for any kind
            return bool(self._kinds or self._limiting)
        return kind in self._kinds or any(
            fits(kind, policy.kinds) and any(action in policy.actions for action in OBJECT_ACTIONS)
            for policy in self._limiting
        )

    def holds_call(self, name: str) -> bool:
        """Case does not count, since a slip there would let the tool run."""
        folded = [pattern.casefold() for pattern in self._approvals]
        return fits(name, self._approvals) or fits(name.casefold(), folded)

    def binding(self, action: str, kind: str, actor: str) -> list[tuple[Loaded, Policy]]:
        """The policies that cover a change, except those from which a narrower `allow` of the same pack exempts it."""
        found = []
        for loaded in self._packs:
            covering = [policy for policy in loaded.policies if policy.covers(action, kind, actor)]
            allowed = [policy.narrowness for policy in covering if policy.require == "allow"]
            found += [
                (loaded, policy)
                for policy in covering
                if policy.require != "allow" and not any(narrowness > policy.narrowness for narrowness in allowed)
            ]
        return found

    def schema_fault(self, kind: str, data: str) -> str | None:
        if kind not in self._kinds:
            return None
        if kind not in self._schemas:
            from activegraph_cli.jsontext.schema import Schema

            packs = [loaded.pack for loaded in self._packs]
            self._schemas[kind] = [(pack.name, Schema(pack.kinds[kind])) for pack in packs if kind in pack.kinds]
        for name, schema in self._schemas[kind]:
            if fault := schema.fault(data):
                return f"the schema of {kind} in the pack {name}: {fault}"
        return None
