"""What a run's packs say of one change."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.runtime.packs.model import OBJECT_ACTIONS, fits

if TYPE_CHECKING:
    from activegraph_cli.jsontext.schema import Schema
    from activegraph_cli.runtime.packs.loaded import Loaded
    from activegraph_cli.runtime.packs.model import Policy


class Policies:
    def __init__(self, packs: list[Loaded]) -> None:
        self._packs = packs
        self._limiting = [policy for loaded in packs for policy in loaded.pack.policies if policy.require != "allow"]
        self._schemas: dict[str, list[tuple[str, Schema]]] = {}
        self._kinds = {kind for loaded in packs for kind, schema in loaded.pack.kinds.items() if schema != "{}"}
        self.watch_graph = bool(self._kinds) or any(policy.actions != ["call"] for policy in self._limiting)
        self.has_gates = any(policy.gates for policy in self._limiting)
        # A gate's view may show anything, and the removal of any object may take a guarded edge along.
        self._watch_all = self.has_gates or any({"link", "unlink"} & {*policy.actions} for policy in self._limiting)

    def watch(self, object_kind: str | None) -> bool:
        """Whether changes to objects of a kind, or else to edges, need a look."""
        if self._watch_all or object_kind is None:
            return self._watch_all
        return object_kind in self._kinds or any(
            fits(object_kind, policy.kinds) and any(action in policy.actions for action in OBJECT_ACTIONS)
            for policy in self._limiting
        )

    def binding(self, action: str, kind: str, actor: str) -> list[tuple[Loaded, Policy]]:
        """Every policy that covers it, less those from which a narrower `allow` of the same pack exempts it."""
        found = []
        for loaded in self._packs:
            covering = [policy for policy in loaded.pack.policies if policy.covers(action, kind, actor)]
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
