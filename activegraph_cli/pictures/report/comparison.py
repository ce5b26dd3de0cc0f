"""The report's diff of two runs, field by field. It stops at fixed limits, where `diff` holds its whole answer."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

from activegraph_cli.graph.snapshot import visible
from activegraph_cli.jsontext import dumps, parse
from activegraph_cli.jsontext.compare import MISSING, differences
from activegraph_cli.pictures.report.texts import name

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.pictures.report.texts import Texts

MAX_COMPARED = 20_000
MAX_LISTED = 500
_MAX_PATHS = 20
_MAX_KEY_CHARS = 1000


class Comparison:
    """The objects and edges in which two graphs differ, counted, and listed up to a limit."""

    def __init__(self, old: Graph, new: Graph, texts: Texts, hidden: frozenset[str]) -> None:
        self._graphs = (old, new)
        self._texts = texts
        self._hidden = hidden
        self.shared = min(old.run.shared_prefix(new.run), old.seq, new.seq)
        self.is_partial = False
        self.unlisted = 0
        self.objects = self._compare("objects", "id")
        self.edges = self._compare("edges", "src", "kind", "dst")

    def _compare(self, table: str, *columns: str) -> dict[str, object]:
        counts = {"added": 0, "removed": 0, "changed": 0}
        rows: list[object] = []
        for key in self._touched(table, *columns):
            if table == "objects" and key[0].partition("#")[0] in self._hidden:
                continue
            old, new = (_data(graph, key) for graph in self._graphs)
            paths = list(islice(_differences(old, new), _MAX_PATHS + 1))
            if not paths:
                continue
            change = "added" if old is None else "removed" if new is None else "changed"
            counts[change] += 1
            if len(rows) == MAX_LISTED:
                self.unlisted += 1
                continue
            listed = [(name(path), self._number(one), self._number(other)) for path, one, other in paths[:_MAX_PATHS]]
            rows.append({"change": change, "key": [*map(name, key)], "paths": listed, "more": len(paths) > _MAX_PATHS})
        return {"counts": counts, "rows": rows}

    def _touched(self, table: str, *columns: str) -> list[tuple[str, ...]]:
        """The keys that either run's first changes past the shared events touch."""
        changes = f"{visible(table, f'{table}_by_seq')} AND seq > ?3"
        fits = f"length({' || '.join(columns)}) <= {_MAX_KEY_CHARS}"
        fitting = f"SELECT DISTINCT {', '.join(columns)} {changes} AND {fits} LIMIT {MAX_COMPARED + 1}"
        found = []
        for graph in reversed(self._graphs):
            found.append(graph.rows(fitting, self.shared))
            if len(found[-1]) > MAX_COMPARED or graph.rows(f"SELECT 1 {changes} AND NOT {fits} LIMIT 1", self.shared):
                self.is_partial = True
        return list(dict.fromkeys(key for keys in found for key in keys[:MAX_COMPARED]))

    def _number(self, value: object) -> int | None:
        return None if value is MISSING else self._texts.add(dumps(value))


def _data(graph: Graph, key: tuple[str, ...]) -> str | None:
    if len(key) == 1:
        node = graph.node(*key)
        return graph.data(node) if node else None
    edge = graph.edge(*key)
    return edge.data or "{}" if edge else None


def _differences(old: str | None, new: str | None) -> Iterator[tuple[str, object, object]]:
    if old != new:
        yield from differences(*(MISSING if data is None else parse(data) for data in (old, new)))
