"""A run's graph during a round, which is brought up to date only when a match needs that."""

from __future__ import annotations

from activegraph_cli.jsontext import parse
from activegraph_cli.log.model import GRAPH_TYPES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.graph.snapshot import Graph

_ANY_REMOVAL = ()


class GraphCache:
    """A snapshot of the graph, and a note of the objects and edges that have changed since it was taken.

    Catching up after every firing would be slow. A match can be tested on the old snapshot as long as nothing that it
    depends on has changed. `noted_until` is the last seq whose changes are noted.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.noted_until = graph.seq
        # An object's id, or the id and the kind of an edge at it.
        self._touched: set[object] = set()

    def catch_up(self) -> None:
        self.graph = self.graph.projection.graph(self.graph.run)
        self.noted_until = self.graph.seq
        self._touched.clear()

    def note_log(self) -> None:
        """Note the changes of the events that have been stored since `noted_until`."""
        events, run = self.graph.projection.log.events, self.graph.run
        head = events.head(run)
        for event in events.read(run, self.noted_until, head, GRAPH_TYPES):
            self.note(event.type, event.payload)
        self.noted_until = head

    def note(self, type: str, payload: str) -> None:
        fields = dict(parse(payload))
        if type.startswith("relation."):
            self._touched.update((str(fields.get(end)), str(fields.get("kind"))) for end in ("src", "dst"))
        else:
            self._touched.add(str(fields.get("id")))
        if type == "object.removed":  # its edges go too, which may satisfy a match's --absent
            self._touched.add(_ANY_REMOVAL)

    def is_stale_for(self, object_ids: tuple[str, ...], edge_kinds: set[str]) -> bool:
        """Whether one of these objects, or an edge of these kinds at one, may have changed since the snapshot."""
        touched = self._touched
        return bool(edge_kinds and _ANY_REMOVAL in touched) or any(
            object_id in touched or any((object_id, kind) in touched for kind in edge_kinds) for object_id in object_ids
        )
