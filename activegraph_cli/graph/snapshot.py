"""A run's graph as of one seq. Of each object and edge, the newest version within the lineage's cut-offs wins."""

from __future__ import annotations

from activegraph_cli.errors import damaged
from activegraph_cli.graph.model import OBJECT_COLUMNS, Edge, Node
from activegraph_cli.jsontext import quote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any, Protocol

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run

    class RowSource(Protocol):
        """What a graph needs of the projection that holds its rows."""

        log: Log

        def graph(self, run: Run, at: int | None = None) -> Graph: ...

        def rows(self, graph: Graph, sql: str, *values: object, paged: bool = False) -> list[Any]: ...

        def write(self, graph: Graph, sql: str, rows: list[tuple[object, ...]]) -> None: ...


_EDGE_COLUMNS = "src, kind, dst, alive, data"


def visible(table: str, index: str | None = None) -> str:
    """The FROM and WHERE for the rows of a table that a graph can see."""
    using = f"INDEXED BY {index}" if index else ""
    return (
        f"FROM lineage l CROSS JOIN {table} t {using} ON t.rid = l.rid AND t.seq <= min(l.until, ?2) WHERE l.run = ?1"
    )


def newest(table: str, index: str, key: str) -> str:
    """The FROM and WHERE for a key's newest visible row.

    It takes one probe a slice, however many versions there are.
    """
    source = f"{table} t INDEXED BY {index}"
    last = f"SELECT max(seq) FROM {source} WHERE rid = l.rid AND {key} AND seq <= min(l.until, ?2)"
    return (
        f"FROM lineage l CROSS JOIN {source} ON t.rid = l.rid AND {key} AND t.seq = ({last})"
        " WHERE l.run = ?1 ORDER BY l.after DESC LIMIT 1"
    )


# Each query names its index: with no statistics, the planner may prefer a range of seqs, which grows.
_EDGES_BY_SRC = "sqlite_autoindex_edges_1"
_OBJECT = visible("objects", "objects_by_id")
_NEWEST_OBJECT = f"SELECT {OBJECT_COLUMNS} {newest('objects', 'objects_by_id', 't.id = ?3')}"
_NEWEST_EDGE = f"SELECT seq, {_EDGE_COLUMNS} " + newest("edges", _EDGES_BY_SRC, "src = ?3 AND kind = ?4 AND dst = ?5")
_NEWEST_OBJECTS = f"""
SELECT {", ".join(f"o.{column}" for column in OBJECT_COLUMNS.split(", "))} FROM json_each(?3) j
CROSS JOIN objects o ON o.rowid = (SELECT t.rowid {newest("objects", "objects_by_id", "t.id = j.value")})"""
_IS_LISTED = "src = j.value ->> 0 AND kind = j.value ->> 1 AND dst = j.value ->> 2"
_NEWEST_EDGES = f"""
SELECT seq, {_EDGE_COLUMNS} FROM json_each(?3) j CROSS JOIN edges INDEXED BY {_EDGES_BY_SRC}
ON {_IS_LISTED} AND (rid, seq) = (SELECT t.rid, t.seq {newest("edges", _EDGES_BY_SRC, _IS_LISTED)}) WHERE alive"""
_EDGES_FROM, _EDGES_TO = visible("edges", _EDGES_BY_SRC), visible("edges", "edges_by_dst")
_NO_NEWER_EDGE = (
    f"NOT EXISTS (SELECT 1 {_EDGES_FROM} AND (t.src, t.kind, t.dst) = (e.src, e.kind, e.dst) AND t.seq > e.seq)"
)
# What slice ?3 created from seq ?4 to ?5 and has not been removed or created again since.
_CURRENT_EDGES = (
    f"FROM edges e INDEXED BY edges_by_seq WHERE rid = ?3 AND seq > ?4 AND seq <= ?5 AND alive AND {_NO_NEWER_EDGE}"
)
_CURRENT_OBJECTS = f"""
FROM objects c INDEXED BY {{index}}
CROSS JOIN objects o ON o.rowid = (SELECT t.rowid {newest("objects", "objects_by_id", "t.id = c.id")})
WHERE c.rid = ?3 AND c.seq > ?4 AND c.seq <= ?5 AND c.seq = c.caused_seq AND o.caused_seq = c.seq AND o.alive_since"""


class Graph:
    """A read-only view of one run's objects and edges as of one seq."""

    def __init__(self, projection: RowSource, run: Run, seq: int) -> None:
        self.projection = projection
        self.run = run
        self.seq = seq

    def at(self, seq: int) -> Graph:
        """The same run's graph at an earlier seq."""
        return Graph(self.projection, self.run, seq)

    def rows(self, sql: str, *values: object) -> list[Any]:
        return self.projection.rows(self, sql, *values)

    def version(self, object_id: str) -> Node | None:
        """An object's newest version, even if that is its removal."""
        found = self.rows(_NEWEST_OBJECT, object_id)
        return Node(*found[0]) if found else None

    def versions(self, object_ids: Iterable[str]) -> dict[str, Node]:
        """The newest version of each of many objects, by id."""
        return {row[1]: Node(*row) for row in self.rows(_NEWEST_OBJECTS, f"[{','.join(map(quote, object_ids))}]")}

    def node(self, object_id: str) -> Node | None:
        node = self.version(object_id)
        return node if node and node.alive_since else None

    def data(self, node: Node) -> str:
        if node.base_seq == node.seq:
            return node.text
        from activegraph_cli.jsontext.patch import merge

        sql = f"SELECT body {_OBJECT} AND id = ?3 AND seq >= ?4 ORDER BY l.after, seq"
        base, *patches = [text for (text,) in self.at(node.seq).rows(sql, node.id, node.base_seq)]
        return merge(base, patches)

    def history(self, object_id: str) -> list[int]:
        return [seq for (seq,) in self.rows(f"SELECT seq {_OBJECT} AND id = ?3 ORDER BY l.after, seq", object_id)]

    def nodes(self, kind: str | None = None) -> Iterator[Node]:
        """The objects that exist, in the order of their creation."""
        index, of_kind = ("objects_by_seq", "?6 IS NULL") if kind is None else ("objects_by_kind", "c.kind = ?6")
        columns = ", ".join(f"o.{column}" for column in OBJECT_COLUMNS.split(", "))
        sql = f"SELECT c.seq, {columns} {_CURRENT_OBJECTS.format(index=index)} AND {of_kind} ORDER BY c.seq"
        return (Node(*row[1:]) for row in self._paged(sql, kind))

    def edge_version(self, src: str, kind: str, dst: str) -> Edge | None:
        found = self.rows(_NEWEST_EDGE, src, kind, dst)
        return Edge(*found[0]) if found else None

    def edges_among(self, triples: list[tuple[str, str, str]]) -> dict[tuple[str, str, str], Edge]:
        listed = ",".join([f"[{quote(src)},{quote(kind)},{quote(dst)}]" for src, kind, dst in triples])
        return {row[1:4]: Edge(*row) for row in self.rows(_NEWEST_EDGES, f"[{listed}]")}

    def edge(self, src: str, kind: str, dst: str) -> Edge | None:
        edge = self.edge_version(src, kind, dst)
        return edge if edge and edge.alive else None

    def edge_versions_at(self, object_id: str, outgoing: bool, kind: str | None = None) -> list[Edge]:
        """The newest version of each edge from or to an object, removals included, in no order."""
        source = f"{_EDGES_FROM} AND src = ?3" if outgoing else f"{_EDGES_TO} AND dst = ?3"
        of_kind, values = ("AND kind = ?4", (object_id, kind)) if kind is not None else ("", (object_id,))
        sql = f"SELECT max(seq), {_EDGE_COLUMNS} {source} {of_kind} GROUP BY src, kind, dst"
        return [Edge(*row) for row in self.rows(sql, *values)]

    def has_edge_at(self, object_id: str, outgoing: bool, kind: str) -> bool:
        index, end = (_EDGES_BY_SRC, "src") if outgoing else ("edges_by_dst", "dst")
        return bool(
            self.rows(
                f"SELECT 1 FROM lineage s CROSS JOIN edges e INDEXED BY {index} ON e.rid = s.rid WHERE s.run = ?1"
                f" AND e.seq <= min(s.until, ?2) AND e.{end} = ?3 AND e.kind = ?4 AND e.alive"
                f" AND {_NO_NEWER_EDGE} LIMIT 1",
                *(object_id, kind),
            )
        )

    def edges(
        self, kind: str | None = None, src: str | None = None, dst: str | None = None, end: str | None = None
    ) -> Iterator[Edge]:
        """The edges that exist, in the order of their newest creation. `end` is an object at either end."""
        if (src, dst, end) == (None, None, None):
            sql = f"SELECT seq, {_EDGE_COLUMNS} {_CURRENT_EDGES} AND (?6 IS NULL OR kind = ?6) ORDER BY seq"
            return (Edge(*row) for row in self._paged(sql, kind))
        sides = [(src, True)] if src else [(dst, False)] if dst else [(end, True), (end, False)]
        found = {
            edge.seq: edge
            for object_id, outgoing in sides
            for edge in self.edge_versions_at(object_id or "", outgoing, kind)
            if edge.alive and src in (None, edge.src) and dst in (None, edge.dst) and end in (None, edge.src, edge.dst)
        }
        return (found[seq] for seq in sorted(found))

    def counts(self) -> tuple[int, int]:
        """How many objects and edges there are."""
        both = f"SELECT (SELECT count(*) {_CURRENT_OBJECTS.format(index='objects_by_seq')}), count(*) {_CURRENT_EDGES}"
        slices = self.run.slices_in(0, self.seq)
        counted = [self.rows(both, part.rid, part.after, part.until)[0] for part in slices]
        return sum(nodes for nodes, _ in counted), sum(edges for _, edges in counted)

    def objects_touched(self, after: int) -> set[str]:
        sql = f"SELECT id {visible('objects', 'objects_by_seq')} AND seq > ?3"
        return {object_id for (object_id,) in self.rows(sql, after)}

    def edges_touched(self, after: int) -> set[tuple[str, str, str]]:
        return set(self.rows(f"SELECT src, kind, dst {visible('edges', 'edges_by_seq')} AND seq > ?3", after))

    def _paged(self, sql: str, *values: object) -> Iterator[Any]:
        """The rows of a query on slice ?3 from seq ?4 to ?5, whose first column is the seq."""
        for part in self.run.slices_in(0, self.seq):
            after = part.after
            while page := self.projection.rows(self, sql, part.rid, after, part.until, *values, paged=True):
                if page[-1][0] <= after:  # or else the pages might never end
                    raise damaged("the projection", "its rows are out of order")
                after = page[-1][0]
                yield from page
