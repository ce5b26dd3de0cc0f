"""A stored graph with unstored events applied on top, to show what each would change before it is written."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.graph.changes import edge_data, edge_fields, object_data
from activegraph_cli.jsontext import Raw, member_texts, parse
from activegraph_cli.jsontext.patch import merge

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.graph.changes import Fields, Triple
    from activegraph_cli.graph.snapshot import Graph


class Change(NamedTuple):
    """One effect of an event, as a policy sees it.

    `subject` names the object, edge or call, and `ends` are the objects in it. `before` or `after` is None where there
    is no data.
    """

    action: str
    kind: str
    subject: Fields
    ends: tuple[str, ...] = ()
    before: str | None = None
    after: str | None = None

    def described(self) -> Fields:
        sides = {side: Raw(data) for side, data in (("from", self.before), ("to", self.after)) if data is not None}
        return {"action": self.action, "kind": self.kind, **self.subject, **sides}

    def __str__(self) -> str:
        return f"{self.action} " + (f" -[:{self.kind}]-> ".join(self.ends) or self.kind)


class Overlay:
    """A graph plus pending changes.

    `stored` gives the graph, and is called only when needed: new objects do not need it.
    """

    def __init__(self, stored: Callable[[], Graph]) -> None:
        self._stored = stored
        self._objects: dict[str, str | None] = {}
        self._new_kinds: dict[str, str] = {}
        self._edges_by_end: dict[str, dict[Triple, str | None]] = defaultdict(dict)

    @cached_property
    def graph(self) -> Graph:
        return self._stored()

    def kind(self, object_id: str) -> str:
        return self._new_kinds.get(object_id) or object_id.partition("#")[0]

    def data(self, object_id: str) -> str | None:
        return self._objects[object_id] if object_id in self._objects else object_data(self.graph, object_id)

    def objects(self, kind: str | None) -> Iterator[tuple[str, str]]:
        for node in self.graph.nodes(kind):
            if node.id not in self._objects:
                yield node.id, self.graph.data(node)
        for object_id, data in self._objects.items():
            if data is not None and kind in (None, self.kind(object_id)):
                yield object_id, data

    def edges_at(self, object_id: str) -> dict[Triple, str]:
        edges: dict[Triple, str | None]
        edges = {(edge.src, edge.kind, edge.dst): edge.data or "{}" for edge in self.graph.edges(end=object_id)}
        edges |= self._edges_by_end.get(object_id, {})
        return {triple: data for triple, data in edges.items() if data is not None}

    def changes(self, type: str, payload: str, new_id: str | None = None) -> Iterator[Change]:
        """Yield a graph event's changes.

        Each takes effect when the next is asked for. `new_id` is a creation's minted id.
        """
        fields = member_texts(payload)
        data = "{}" if fields.get("data", "null") == "null" else fields["data"]
        if type.startswith("relation."):
            triple = (parse(fields["src"]), parse(fields["kind"]), parse(fields["dst"]))
            yield from self._set_edge(triple, data if type == "relation.created" else None)
        elif new_id:
            self._new_kinds[new_id] = parse(fields["kind"])
            yield from self._set_object("create", new_id, None, data)
        else:
            yield from self._change_object(type, parse(fields["id"]), fields.get("patch", "{}"), data)

    def _change_object(self, type: str, object_id: str, patch: str, data: str) -> Iterator[Change]:
        before = self.data(object_id)
        if type == "object.updated":
            yield from self._set_object("update", object_id, before, before and merge(before, [patch]))
        elif type == "object.removed":
            for triple in self.edges_at(object_id) if before else ():
                yield from self._set_edge(triple, None)
            yield from self._set_object("remove", object_id, before, None)
        elif before:
            yield from self._set_object("update", object_id, before, data)
        elif object_id in self._objects or self.graph.version(object_id):
            # A removed object comes back under its id, which counts as both an update and a creation.
            yield Change("update", self.kind(object_id), {"id": object_id}, (object_id,), None, data)
            yield from self._set_object("create", object_id, None, data)
        elif type == "object.created":
            yield from self._set_object("create", object_id, None, data)
        else:
            yield from self._set_object("update", object_id, None, None)

    def _set_object(self, action: str, object_id: str, before: str | None, after: str | None) -> Iterator[Change]:
        yield Change(action, self.kind(object_id), {"id": object_id}, (object_id,), before, after)
        if before or after:
            self._objects[object_id] = after

    def _set_edge(self, triple: Triple, after: str | None) -> Iterator[Change]:
        src, kind, dst = triple
        known = self._edges_by_end[src]
        before = known[triple] if triple in known else edge_data(self.graph, triple)
        yield Change("link" if after else "unlink", kind, edge_fields(triple), (src, dst), before, after)
        known[triple] = self._edges_by_end[dst][triple] = after
