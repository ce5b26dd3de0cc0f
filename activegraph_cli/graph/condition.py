"""A `--where` expression. It runs in an empty database of its own, so it sees the match and nothing else."""

from __future__ import annotations

from activegraph_cli.db import forks
from activegraph_cli.db.driver import sqlite
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import evaluate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping
    from typing import Any

    from activegraph_cli.graph.model import Node
    from activegraph_cli.graph.snapshot import Graph

_COLUMNS = ("obj_id", "id", "kind", "data", "created_by", "caused_seq", "version")
_STEPS_PER_TICK = 1_000_000
_MAX_TICKS = 50
_MAX_GROWTH = 1 << 20
# Each of these can make a value of any size in one step, which a progress handler cannot stop.
_GROWING = {"zeroblob": 1, "randomblob": 1, "replace": 3, "printf": -1, "format": -1}
_HINT = "see `active-graph help patterns`"


def _growth(name: str, arguments: tuple[Any, ...]) -> int:
    """At most how much longer a function's result is than its arguments."""
    if name == "replace":
        text, old, new = map(str, arguments)
        return text.count(old) * (len(new) - len(old))
    if name in ("printf", "format"):
        import re

        form = str(arguments[0])
        sizes = re.findall(r"\d+", "".join(re.findall(r"%[^a-zA-Z%]*", form)))
        return sum(map(int, sizes)) + sum(map(_integer, arguments[1:] if "*" in form else ()))
    return _integer(arguments[0])


def _integer(value: object) -> int:
    return abs(int(evaluate("SELECT coalesce(CAST(? AS INTEGER), 0)", value)[0]))


class Condition:
    """A checked SQL expression over a pattern's variables, with a bound on the steps that it may take."""

    def __init__(self, expression: str, variables: Collection[str]) -> None:
        for mark in (";", "--", "/*"):
            if mark in expression:
                raise InvalidError(f"where: column {expression.index(mark) + 1}: {mark} is not allowed", hint=_HINT)
        words = set("".join(c if c.isalnum() or c == "_" else " " for c in expression.lower()).split())
        # With one variable, a column needs no prefix.
        self.variables = [name for name in variables if name.lower() in words or len(variables) == 1]
        self._reads_data = "data" in words
        self._ticks, self._refusal = 0, ""
        self._connection = sqlite.connect(":memory:", check_same_thread=False)
        self._connection.set_progress_handler(self._is_overdue, _STEPS_PER_TICK)
        for name in words & _GROWING.keys():
            self._connection.create_function(name, _GROWING[name], self._bounded(name))
        tables = [
            "(SELECT " + ", ".join(f":{column}{n} AS {column}" for column in _COLUMNS) + f') AS "{name}"'
            for n, name in enumerate(self.variables)
        ]
        source = "FROM " + (", ".join(tables) or "(SELECT 1)")
        self._sql = f"SELECT 1 {source} WHERE ({expression})"
        self._parameters = [f"{column}{n}" for n in range(len(tables)) for column in _COLUMNS]
        # The second form has no brackets, so only a whole expression fits both.
        for sql in (self._sql, f"SELECT CASE WHEN {expression} THEN 1 END {source}"):
            self._run(f"EXPLAIN {sql}", [None] * len(self._parameters))

    def holds(self, graph: Graph, bound: Mapping[str, Node]) -> bool:
        values: list[object] = []
        for name in self.variables:
            node = bound[name]
            data = graph.data(node) if self._reads_data else None
            values += (node.id, node.id, node.kind, data, node.created_by, node.caused_seq, node.version)
        try:
            return self._run(self._sql, values)
        except InvalidError as error:
            error.message += " for " + ", ".join(bound[name].id for name in self.variables)
            raise

    def _run(self, sql: str, values: list[object] | list[None]) -> bool:
        self._ticks, self._refusal = 0, ""
        forks.begin(self)
        try:
            return bool(self._connection.execute(sql, dict(zip(self._parameters, values, strict=True))).fetchall())
        except (sqlite.Error, sqlite.Warning, ValueError, MemoryError) as cause:
            reason = self._refusal or str(cause) or "it takes too much memory"
            raise InvalidError(f"where: {reason}", hint=_HINT) from None
        finally:
            forks.end(self)

    def _is_overdue(self) -> bool:
        self._ticks += 1
        if self._ticks > _MAX_TICKS:
            self._refusal = "it takes too long"
        return bool(self._refusal)

    def _bounded(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            if _growth(name, arguments) > _MAX_GROWTH:
                self._refusal = f"{name}() would add over {_MAX_GROWTH >> 20} MiB"
                raise OverflowError
            return evaluate(f"SELECT {name}({','.join('?' * len(arguments))})", *arguments)[0]

        return call
