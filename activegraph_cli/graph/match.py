"""Finding a pattern's matches, for `query` and for behaviours alike. A match is its objects' ids, by variable."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError
from activegraph_cli.graph.condition import Condition
from activegraph_cli.graph.pattern import Pattern
from activegraph_cli.jsontext import Raw

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import TypeAlias

    from activegraph_cli.graph.model import Node
    from activegraph_cli.graph.snapshot import Graph

    Bound: TypeAlias = dict[str, Node]
    Match: TypeAlias = tuple[str, ...]


class Matcher:
    """A pattern with its `where` and its absent edges, which finds and tests matches in a graph."""

    def __init__(self, pattern: str, where: str | None = None, absent: Iterable[str] = ()) -> None:
        self._pattern = Pattern(pattern, absent)
        self.variables = list(self._pattern.kinds)
        self.edge_kinds = {kind for kind, _ in self._pattern.links} | {kind for _, kind, _ in self._pattern.absent}
        self._condition = Condition(where, self.variables) if where and where.strip() else None
        # If set, a `where` that fails on some data goes here and counts as false.
        self.on_fault: Callable[[InvalidError], None] | None = None

    def all(self, graph: Graph) -> Iterator[Match]:
        chain, kinds = self._pattern.chain, self._pattern.kinds
        tested = self._condition.variables if self._condition else ()
        # Begin at the variable that rules out the most candidates.
        start = max(range(len(chain)), key=lambda n: (kinds[chain[n]] is not None, chain[n] in tested))
        for node in graph.nodes(kinds[chain[start]]):
            yield from self._grow(graph, self._bind(graph, {}, chain[start], node), start, start)

    def containing(self, graph: Graph, object_ids: Iterable[str]) -> set[Match]:
        found: set[Match] = set()
        for object_id in object_ids:
            for n, variable in enumerate(self._pattern.chain):
                found.update(self._grow(graph, self._bind_id(graph, {}, variable, object_id), n, n))
        return found

    def touched_since(self, graph: Graph, seq: int) -> Iterable[Match]:
        """Matches that include all which did not hold at `seq`. The cost depends on what has changed since."""
        if seq == 0:
            return self.all(graph)
        chain, object_ids = self._pattern.chain, graph.objects_touched(seq)
        found: set[Match] = set()
        for src, kind, dst in graph.edges_touched(seq):
            if graph.edge(src, kind, dst) is None:
                object_ids.update(src if out else dst for _, absent, out in self._pattern.absent if absent == kind)
                continue
            for n, (linked_by, points_right) in enumerate(self._pattern.links):
                if linked_by == kind:
                    left, right = (src, dst) if points_right else (dst, src)
                    bound = self._bind_id(graph, self._bind_id(graph, {}, chain[n], left), chain[n + 1], right)
                    found.update(self._grow(graph, bound, n, n + 1))
        return found | self.containing(graph, object_ids)

    def test(self, graph: Graph, match: Match) -> Bound | None:
        """The match's objects, if it holds in this graph."""
        bound: Bound | None = {}
        for variable, object_id in zip(self.variables, match, strict=True):
            bound = self._bind_id(graph, bound, variable, object_id)
        return bound if bound and all(graph.edge(*edge) for edge in self._edges(bound)) else None

    def completed_at(self, graph: Graph, match: Match, floor: int = 0) -> int:
        """The seq since which a match of this graph has held at every event. The search stops at `floor`."""
        tested = self._condition.variables if self._condition else ()
        while bound := self.test(graph, match):
            edges = [graph.edge_version(*edge) for edge in self._edges(bound)]
            for variable, kind, outgoing in self._pattern.absent:
                edges += graph.edge_versions_at(bound[variable].id, outgoing, kind)
            born = max(node.alive_since for node in bound.values())
            changed = max([born, *(bound[name].seq for name in tested), *(edge.seq for edge in edges if edge)])
            if changed == born or changed <= floor:
                return changed
            graph = graph.at(changed - 1)
        return graph.seq + 1

    def _edges(self, bound: Bound) -> Iterator[tuple[str, str, str]]:
        chain = self._pattern.chain
        for n, (kind, points_right) in enumerate(self._pattern.links):
            left, right = bound[chain[n]].id, bound[chain[n + 1]].id
            yield (left, kind, right) if points_right else (right, kind, left)

    def _grow(self, graph: Graph, bound: Bound | None, left: int, right: int) -> Iterator[Match]:
        """Every way to extend `bound`, which covers the chain from `left` to `right`, to both ends."""
        chain, links = self._pattern.chain, self._pattern.links
        if bound is None:
            return
        if right < len(links):
            known, (kind, outgoing), variable = chain[right], links[right], chain[right + 1]
            right += 1
        elif left > 0:
            known, (kind, points_right), variable = chain[left], links[left - 1], chain[left - 1]
            outgoing, left = not points_right, left - 1
        else:
            yield tuple(bound[variable].id for variable in self.variables)
            return
        for edge in graph.edge_versions_at(bound[known].id, outgoing, kind):
            if edge.alive:
                wider = self._bind_id(graph, bound, variable, edge.dst if outgoing else edge.src)
                yield from self._grow(graph, wider, left, right)

    def _bind_id(self, graph: Graph, bound: Bound | None, variable: str, object_id: str) -> Bound | None:
        if bound is None or variable in bound:
            return bound if bound and bound[variable].id == object_id else None
        kind = self._pattern.kinds[variable]
        node = graph.node(object_id) if kind is None or object_id.startswith(f"{kind}#") else None
        return self._bind(graph, bound, variable, node) if node else None

    def _bind(self, graph: Graph, bound: Bound, variable: str, node: Node) -> Bound | None:
        wider, condition = {**bound, variable: node}, self._condition
        # The condition is tested once, as soon as it has all its variables.
        if condition and (variable in condition.variables or not bound):
            if all(name in wider for name in condition.variables) and not self._holds(condition, graph, wider):
                return None
        for name, kind, outgoing in self._pattern.absent:
            if name == variable and graph.has_edge_at(node.id, outgoing, kind):
                return None
        return wider

    def _holds(self, condition: Condition, graph: Graph, bound: Bound) -> bool:
        try:
            return condition.holds(graph, bound)
        except InvalidError as fault:
            if self.on_fault is None:
                raise
            self.on_fault(fault)
            return False


def describe(graph: Graph, bound: Bound, with_version: bool = False) -> dict[str, object]:
    """A match's objects, as a body is given them."""
    return {
        variable: {"id": node.id, "kind": node.kind, "data": Raw(graph.data(node)), "caused_seq": node.caused_seq}
        | ({"version": node.version} if with_version else {})
        for variable, node in bound.items()
    }


def log_order(seq: int, match: Match) -> tuple[object, ...]:
    """A sort key. Matches that one event completed go by their ids, with q#2 before q#10."""
    return seq, [(object_id.partition("#")[0], len(object_id), object_id) for object_id in match]


def query(graph: Graph, matcher: Matcher) -> Iterator[dict[str, object]]:
    found = list(matcher.all(graph))
    matcher.on_fault = lambda _: None  # from here on it meets older data, which the query is not about
    for seq, match in sorted(((matcher.completed_at(graph, m), m) for m in found), key=lambda pair: log_order(*pair)):
        nodes = zip(matcher.variables, map(graph.node, match), strict=True)
        bound = {variable: node for variable, node in nodes if node}
        yield {"key": "|".join(match), "seq": seq, "bind": describe(graph, bound, with_version=True)}
