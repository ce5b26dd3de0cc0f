"""Queries on which firings a lineage has had, and on how far each behaviour has handled its events."""

from __future__ import annotations

from activegraph_cli.graph.snapshot import newest, visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.graph.snapshot import Graph

_STATE = "SELECT state " + newest("firings", "firings_by_key", "key = ?3")


def state_of(graph: Graph, fire_key: str) -> str | None:
    """The state of the key's newest attempt: "started", "ok", "failed", or "waiting" for an approval."""
    found = graph.rows(_STATE, fire_key)
    return found[0][0] if found else None


def marks_of(graph: Graph, fire_key: str) -> list[tuple[int, str]]:
    """The seq and state of each of the key's started and completed events."""
    return sorted(graph.rows(f"SELECT seq, state {visible('firings', 'firings_by_key')} AND key = ?3", fire_key))


def unsettled(graph: Graph, behavior: str, after: int) -> dict[str, tuple[str, int]]:
    """(state, started seq) by key, for the behaviour's firings since `after` that failed or were cut short."""
    sql = (
        f"SELECT key, state, started_seq, max(seq) {visible('firings')} AND seq > ?3 AND +key >= ?4 AND +key < ?5"
        " GROUP BY key HAVING state <> 'ok'"
    )
    return {key: (state, seq) for key, state, seq, _ in graph.rows(sql, after, *_starting_with(f"{behavior}|"))}


def failed_since(graph: Graph, since: int) -> list[str]:
    """The keys of the firings whose newest attempt has failed, at this seq or later."""
    sql = f"SELECT key, state, max(seq) {visible('firings')} AND seq >= ?3 GROUP BY key HAVING state = 'failed'"
    return [key for key, *_ in sorted(graph.rows(sql, since), key=lambda row: row[2])]


def handled_until(graph: Graph, behavior: str, definition: str) -> int:
    """The seq up to which the behaviour, as now defined, has nothing left to do.

    A fork inherits what its ancestors had handled by the fork point.
    """
    sql = f"SELECT max(handled) {visible('cursors')} AND behavior = ?3 AND definition = ?4"
    return graph.rows(sql, behavior, definition)[0][0] or 0


def record_handled(graph: Graph, cursors: list[tuple[str, str, int]]) -> None:
    """Store cursors, each a behaviour, its definition and a seq.

    `graph` has every firing for the events up to that seq.
    """
    rows: list[tuple[object, ...]] = [(graph.run.rid, *cursor, graph.seq) for cursor in cursors]
    graph.projection.write(graph, "INSERT OR REPLACE INTO cursors VALUES (?, ?, ?, ?, ?)", rows)


def _starting_with(prefix: str) -> tuple[str, str]:
    return prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)
