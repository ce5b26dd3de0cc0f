"""How two graphs differ. Only what either run touched after their shared prefix is looked at."""

from __future__ import annotations

from activegraph_cli.graph.snapshot import Graph, visible
from activegraph_cli.jsontext import Raw, raw_members
from activegraph_cli.jsontext.compare import same_value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    # An object's id alone, or an edge's source, kind and destination.
    GraphKey = tuple[str, ...]
    # A key, with its data in each graph, or None where it does not exist. An edge without data has "".
    GraphDifference = tuple[GraphKey, str | None, str | None]
    LookUp = Callable[[Graph, list[GraphKey]], Iterator[str | None]]

_KEYS_PER_QUERY = 100
_MAX_KEY_CHARS = 1000


class GraphDiff:
    """The objects and edges in which two graphs differ, first those that `b` touched.

    Objects of the `hidden` kinds are passed over. A `limit` bounds the memory: of each run only that many objects and
    that many edges are compared, and none with a very long key. `is_partial` says whether that has left any out.
    """

    def __init__(self, a: Graph, b: Graph, hidden: frozenset[str], limit: int | None = None) -> None:
        self.shared = min(a.run.shared_prefix(b.run), a.seq, b.seq)
        self.is_partial = False
        self._graphs = (a, b)
        self._hidden = hidden
        self._limit = limit

    def objects(self) -> Iterator[GraphDifference]:
        keys = [key for key in self._touched("objects", "id") if _kind_of(key[0]) not in self._hidden]
        return self._differing(keys, _data_of_objects)

    def edges(self) -> Iterator[GraphDifference]:
        return self._differing(self._touched("edges", "src", "kind", "dst"), _data_of_edges)

    def _touched(self, table: str, *columns: str) -> list[GraphKey]:
        changes = f"{visible(table, f'{table}_by_seq')} AND seq > ?3"
        every = f"SELECT DISTINCT {', '.join(columns)} {changes}"
        is_short = f"length({' || '.join(columns)}) <= {_MAX_KEY_CHARS}"
        keys: list[GraphKey] = []
        for graph in reversed(self._graphs):
            if self._limit is None:
                keys += graph.rows(every, self.shared)
                continue
            found = graph.rows(f"{every} AND {is_short} LIMIT {self._limit + 1}", self.shared)
            keys += found[: self._limit]
            if len(found) > self._limit or graph.rows(f"SELECT 1 {changes} AND NOT {is_short} LIMIT 1", self.shared):
                self.is_partial = True
        return list(dict.fromkeys(keys))

    def _differing(self, keys: list[GraphKey], look_up: LookUp) -> Iterator[GraphDifference]:
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            some = keys[start : start + _KEYS_PER_QUERY]
            for key, old, new in zip(some, *(look_up(graph, some) for graph in self._graphs), strict=True):
                if old != new and (old is None or new is None or not same_value(old or "{}", new or "{}")):
                    yield key, old, new


def _kind_of(object_id: str) -> str:
    return object_id.partition("#")[0]


def _data_of_objects(graph: Graph, keys: list[GraphKey]) -> Iterator[str | None]:
    nodes = graph.versions(object_id for (object_id,) in keys)
    for (object_id,) in keys:
        node = nodes.get(object_id)
        yield graph.data(node) if node and node.alive_since else None


def _data_of_edges(graph: Graph, keys: list[GraphKey]) -> Iterator[str | None]:
    triples = [(src, kind, dst) for src, kind, dst in keys]
    edges = graph.edges_among(triples)
    for triple in triples:
        yield edges[triple].data or "" if triple in edges else None


def diff(a: Graph, b: Graph, hidden: frozenset[str] = frozenset()) -> dict[str, object]:
    """The result of the command `diff`."""
    found = GraphDiff(a, b, hidden)
    return {
        "a": a.run.id,
        "b": b.run.id,
        "objects": _objects(found),
        "relations": _relations(found),
        "patches": _patches(a, b, hidden),
    }


def _objects(found: GraphDiff) -> dict[str, list[object]]:
    listed: dict[str, list[object]] = {"added": [], "removed": [], "changed": []}
    for (object_id,), old, new in sorted(found.objects()):
        if new is None:
            listed["removed"].append({"id": object_id, "kind": _kind_of(object_id)})
        elif old is None:
            listed["added"].append({"id": object_id, "kind": _kind_of(object_id), "data": Raw(new)})
        else:
            listed["changed"].append({"id": object_id, "from": Raw(old), "to": Raw(new)})
    return listed


def _relations(found: GraphDiff) -> dict[str, list[object]]:
    listed: dict[str, list[object]] = {"added": [], "removed": [], "changed": []}
    for triple, old, new in sorted(found.edges()):
        named: dict[str, object] = dict(zip(("src", "kind", "dst"), triple, strict=True))
        if new is None:
            listed["removed"].append(named)
        elif old is None:
            listed["added"].append(named | ({"data": Raw(new)} if new else {}))
        else:
            listed["changed"].append(named | {"from": Raw(old or "{}"), "to": Raw(new or "{}")})
    return listed


def _patches(a: Graph, b: Graph, hidden: frozenset[str]) -> list[object]:
    fork_point = b.run.ancestors.get(a.run.rid)
    if fork_point is None:
        return []
    patches: list[object] = []
    for event in b.projection.log.events.read(b.run, fork_point, b.seq, ("object.updated",)):
        fields = raw_members(event.payload)
        if _kind_of(fields.get("id", "")[1:]) not in hidden:
            patches.append({"seq": event.seq, "id": fields.get("id"), "patch": fields.get("patch")})
    return patches
