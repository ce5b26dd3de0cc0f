"""The versions of each object and edge over a span of events, from which the page can show the graph at any seq."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.jsontext import parse, raw_members
from activegraph_cli.jsontext.patch import merge
from activegraph_cli.log.validate import is_text
from activegraph_cli.pictures.report.texts import name

if TYPE_CHECKING:
    from activegraph_cli.graph.model import Node
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.model import Event
    from activegraph_cli.pictures.report.texts import Texts

# Of the graph as it stood before the span, beyond the objects that the span's events name.
_MAX_OLDER_OBJECTS = 2000
_MAX_OLDER_EDGES = 5000


class Version(NamedTuple):
    """One version of an object.

    `data` is a number in `Texts`. It is None after a removal, and after a patch to data that had to be cut.
    """

    seq: int
    number: int
    kind: str
    alive: bool
    data: int | None


class GraphVersions:
    """A collector of the versions that a span of events makes, and of the older ones that they build on."""

    def __init__(self, before: Graph, texts: Texts, hidden: frozenset[str]) -> None:
        """`before` is the graph just before the span's first event. Objects of the `hidden` kinds are left out."""
        self._before = before
        self._texts = texts
        self._hidden = hidden
        # The end of an edge at which there never was an object has no versions.
        self._objects: dict[str, list[Version]] = {}
        self._edges: dict[tuple[str, str, str], list[tuple[int, bool]]] = {}

    def note(self, event: Event) -> list[str]:
        """Takes in the span's next event, and returns the objects that it names."""
        if event.type.startswith("object."):
            shown = (key for key in _strings(event, "id") if key.partition("#")[0] not in self._hidden)
            return [self._note_object(object_id, event.seq) for object_id in shown]
        if event.type.startswith("relation.") and (triple := _strings(event, "src", "kind", "dst")):
            src, kind, dst = self._know(triple[0]), name(triple[1]), self._know(triple[2])
            self._edges.setdefault((src, kind, dst), []).append((event.seq, event.type == "relation.created"))
            return [src, dst]
        return []

    def add_older(self) -> tuple[int, int]:
        """Adds what there is room for of the graph before the span. Returns how many objects and edges did not fit."""
        objects, edges = self._before.counts()
        unnamed = (
            node
            for node in self._before.nodes()
            if name(node.id) not in self._objects and node.kind not in self._hidden
        )
        for node in islice(unnamed, _MAX_OLDER_OBJECTS):
            self._know(node.id)
        objects -= sum(v[0].alive and v[0].seq <= self._before.seq for v in self._objects.values() if v)
        known = (e for e in self._before.edges() if name(e.src) in self._objects and name(e.dst) in self._objects)
        for edge in islice(known, _MAX_OLDER_EDGES):
            self._edges.setdefault((name(edge.src), name(edge.kind), name(edge.dst)), []).insert(0, (edge.seq, True))
            edges -= 1
        return objects, edges

    def count_unknown(self) -> int:
        """How many versions have no data in the page."""
        return sum(v.alive and v.data is None for versions in self._objects.values() for v in versions)

    def listed(self) -> dict[str, object]:
        return {
            "objects": list(self._objects.items()),
            "edges": [(*triple, changes) for triple, changes in self._edges.items()],
        }

    def _know(self, object_id: str) -> str:
        key = name(object_id)
        if key not in self._objects:
            old = self._before.version(object_id) if self._before.seq else None
            self._objects[key] = [self._version(old, self._before.data(old))] if old else []
        return key

    def _note_object(self, object_id: str, seq: int) -> str:
        key = self._know(object_id)
        node = self._before.at(seq).version(object_id)
        if node and node.seq == seq:
            versions = self._objects[key]
            data = node.text if node.base_seq == seq else self._patched(versions[-1], node.text)
            versions.append(self._version(node, data))
        return key

    def _patched(self, previous: Version, patch: str) -> str | None:
        # Asking the projection instead would cost a large object's size, and all its patches, at each version.
        data = None if previous.data is None else self._texts.whole(previous.data)
        return None if data is None else merge(data, [patch])

    def _version(self, node: Node, data: str | None) -> Version:
        number = self._texts.add(data) if data is not None and node.alive_since else None
        return Version(node.seq, node.version, name(node.kind), bool(node.alive_since), number)


def _strings(event: Event, *fields: str) -> list[str]:
    """Those fields of the payload, or nothing if one is not text, since the graph ignores such an event."""
    found = raw_members(event.payload)
    values = [parse(found.get(field, "null")) for field in fields]
    return values if all(map(is_text, values)) else []
