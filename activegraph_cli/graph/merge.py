"""The three-way merge of a fork's graph into its parent's. Only what the fork touched since the base is looked at."""

from __future__ import annotations

from activegraph_cli.graph.changes import Changes, edge_data, edge_fields, edges_at, object_data
from activegraph_cli.jsontext import Raw
from activegraph_cli.jsontext.threeway import merged, same
from activegraph_cli.log.validate import ordinal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from activegraph_cli.graph.changes import Fields, Triple
    from activegraph_cli.graph.snapshot import Graph


class ForkMerge:
    """A merge of one fork into its parent, worked out as `changes` and `conflicts`.

    The base is the fork's graph at `base_seq`. `promoted_as` gives the parent's id for an object that the fork
    created and has promoted before. An id of one of the kinds `own_ids` means the same object in both runs.
    `changes` is of use only if there are no `conflicts`.
    """

    def __init__(
        self,
        parent: Graph,
        fork: Graph,
        base_seq: int,
        promoted_as: Callable[[str], str | None],
        own_ids: Collection[str],
    ) -> None:
        self.changes = Changes(own_ids)
        self.conflicts: list[Fields] = []
        # True also if the parent has made the same edits, so that nothing is left to change.
        self.fork_has_changed = False
        self._parent, self._fork = parent, fork
        self._base, self._fork_point = fork.at(base_seq), fork.at(fork.run.own.after)
        self._promoted_as = promoted_as
        self._parent_ids: dict[str, str | None] = {}
        self._new_names: dict[str, str] = {}
        # Also those whose removal is a conflict, so that one answer lists their edges too.
        self._removals: list[str] = []
        # By the parent's ids: the edges that the fork has touched, and whether it still has each.
        self._fork_has_edge: dict[Triple, bool] = {}
        self._merge_all()

    def _merge_all(self) -> None:
        fork, base_seq = self._fork, self._base.seq
        for node in sorted(fork.versions(fork.objects_touched(base_seq)).values(), key=lambda node: node.caused_seq):
            data = fork.data(node) if node.alive_since else None
            if parent_id := self._parent_id(node.id):
                self._merge_object(node.id, parent_id, data)
            elif data is not None:
                self.fork_has_changed = True
                self._new_names[node.id] = self.changes.create(node.id, node.kind, data)
        # An edge can be older than the new object at its end, and is promoted with that object all the same.
        following = {triple for object_id in self._new_names for triple in edges_at(fork, object_id)}
        versions = [fork.edge_version(*triple) for triple in fork.edges_touched(base_seq) | following]
        for edge in sorted(filter(None, versions), key=lambda edge: (edge.seq, edge.src, edge.kind, edge.dst)):
            triple = (edge.src, edge.kind, edge.dst)
            if edge.alive and triple in following:
                self._add_edge_of_new_object(triple, edge.data)
            else:
                self._merge_edge(triple, bool(edge.alive), edge.data)
        for object_id in self._removals:
            self._check_edges_of_removed(object_id)

    def _parent_id(self, object_id: str) -> str | None:
        """The parent's id for a fork's object, or None if it lacks it. The same id there may be another object."""
        if object_id not in self._parent_ids:
            is_shared = self._fork_point.version(object_id) is not None
            if object_id.partition("#")[0] in self.changes.own_ids:
                is_shared = self._parent.version(object_id) is not None
            self._parent_ids[object_id] = object_id if is_shared else self._promoted_as(object_id)
        return self._parent_ids[object_id]

    def _merge_object(self, object_id: str, parent_id: str, theirs: str | None) -> None:
        base = object_data(self._base, object_id)
        if same(base, theirs):
            return
        ours = object_data(self._parent, parent_id)
        if ours and not theirs:
            self._removals.append(parent_id)
        subject: Fields = {"id": parent_id, **({"from": object_id} if object_id != parent_id else {})}
        if not same(ours, result := self._merge_data(subject, base, ours, theirs)):
            self.changes.change_object(parent_id, ours, result)

    def _merge_data(self, subject: Fields, base: str | None, ours: str | None, theirs: str | None) -> str | None:
        self.fork_has_changed = True
        result, clashes = merged(base, ours, theirs)
        reason = "removed_in_parent" if ours is None else "removed_in_fork" if theirs is None else "both_changed"
        for path, *values in clashes:
            sides = {side: Raw(value) for side, value in zip(("base", "parent", "fork"), values, strict=True) if value}
            self.conflicts.append({"reason": reason, **subject, "path": path, **sides})
        return result

    def _add_edge_of_new_object(self, triple: Triple, data: str | None) -> None:
        src, dst = (self._new_names.get(end) or self._parent_id(end) or end for end in triple[::2])
        self._check_ends(triple)
        self.changes.put_edge((src, triple[1], dst), data, exists=False)

    def _merge_edge(self, triple: Triple, is_alive: bool, data: str | None) -> None:
        in_parent = self._in_parent(triple)
        base, theirs = edge_data(self._base, triple), (data or "{}") if is_alive else None
        if base or theirs:  # or else it came and went, and its ends may mean other objects in the parent
            self._fork_has_edge[in_parent] = is_alive
        if same(base, theirs) or (base is None and not self._check_ends(triple)):
            return
        ours = edge_data(self._parent, in_parent)
        result = self._merge_data({"relation": edge_fields(in_parent)}, base, ours, theirs)
        if same(ours, result):
            return
        if result is None:
            self.changes.edges_removed.append(in_parent)
        else:
            self.changes.put_edge(in_parent, None if (result, data) == ("{}", None) else result, ours is not None)

    def _in_parent(self, triple: Triple) -> Triple:
        src, kind, dst = triple
        return self._parent_id(src) or src, kind, self._parent_id(dst) or dst

    def _check_ends(self, triple: Triple) -> bool:
        """Whether a new edge would join the same things in the parent as it does in the fork."""
        before = len(self.conflicts)
        for end in dict.fromkeys(end for end in triple[::2] if end not in self._new_names):
            parent_id = self._parent_id(end)
            if parent_id is None:
                # The parent may give this id to any object, and a "$" would be taken for a name.
                if ordinal(end) or end[0] == "$":
                    self.conflicts.append({"reason": "edge_to_unknown", "id": end, "relation": edge_fields(triple)})
            elif self._fork.node(end) and not (parent_id in self.changes.revived or self._parent.node(parent_id)):
                self.conflicts.append({"reason": "edge_to_removed", "id": parent_id, "relation": edge_fields(triple)})
        return len(self.conflicts) == before

    def _check_edges_of_removed(self, object_id: str) -> None:
        for edge in self._parent.edges(end=object_id):
            triple = (edge.src, edge.kind, edge.dst)
            if triple not in self._fork_has_edge:
                self.conflicts.append({"reason": "would_lose_edge", "id": object_id, "relation": edge_fields(triple)})
            elif self._fork_has_edge[triple]:  # the fork made it again after the removal
                self.changes.edges_updated.setdefault(triple, edge.data)
