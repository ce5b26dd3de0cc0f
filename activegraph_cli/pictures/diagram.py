"""Which objects and edges a drawing has. Users' text is only ever a label: boxes are named by number."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from activegraph_cli.pictures import labels

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.graph.model import Edge, Node
    from activegraph_cli.graph.snapshot import Graph

# (fill, border), given to the kinds in turn. Both are fixed, so that the dark text reads on any background.
COLOURS = (
    ("#dbeafe", "#2563eb"), ("#dcfce7", "#16a34a"), ("#fef3c7", "#d97706"), ("#f3e8ff", "#9333ea"),
    ("#ffe4e6", "#e11d48"), ("#cffafe", "#0891b2"), ("#ecfccb", "#65a30d"), ("#e2e8f0", "#475569"),
)  # fmt: skip


class Box(NamedTuple):
    """An object in a drawing.

    `colour` is an index into COLOURS, or None for an edge's end at which there is no object.
    """

    name: str
    title: str
    fields: list[tuple[str, str]]
    colour: int | None


class Arrow(NamedTuple):
    """An edge in a drawing, between two boxes that are given by name."""

    src: str
    dst: str
    label: str


# Each box comes before the arrows that name it.
Part: TypeAlias = Box | Arrow


def of_objects(
    graph: Graph, kind: str | None, object_id: str | None, with_edges: bool, hidden: frozenset[str] = frozenset()
) -> Iterator[Part]:
    """The objects of a kind and the edges between them, or one object and its neighbours."""
    sheet = _Sheet(graph)
    for node in graph.nodes(kind) if object_id is None else [graph.node(object_id)]:
        if node and kind in (None, node.kind) and node.kind not in hidden:
            yield sheet.box(node.id, node)
    if not with_edges:
        return
    if object_id is None:
        yield from sheet.arrows(e for e in graph.edges() if kind is None or {e.src, e.dst} <= sheet.names.keys())
    elif kind is None or sheet.names:
        yield from sheet.arrows(graph.edges(end=object_id))


def of_edges(graph: Graph, kind: str | None, src: str | None, dst: str | None, end: str | None) -> Iterator[Part]:
    return _Sheet(graph).arrows(graph.edges(kind, src, dst, end))


class _Sheet:
    """A drawing in progress, which numbers the boxes and gives each kind a colour."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._colours: dict[str, int] = {}
        self.names: dict[str, str] = {}

    def box(self, object_id: str, node: Node | None) -> Box:
        name = self.names[object_id] = f"n{len(self.names) + 1}"
        if node is None:
            return Box(name, labels.line(object_id), [("", "(missing)")], None)
        colour = self._colours.setdefault(node.kind, len(self._colours) % len(COLOURS))
        return Box(name, labels.line(object_id), labels.fields(self._graph.data(node)), colour)

    def arrows(self, edges: Iterable[Edge]) -> Iterator[Part]:
        for edge in edges:
            for end in (edge.src, edge.dst):
                if end not in self.names:
                    yield self.box(end, self._graph.node(end))
            yield Arrow(self.names[edge.src], self.names[edge.dst], labels.line(edge.kind))
