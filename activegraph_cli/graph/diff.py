"""How two graphs differ. Only what either run touched after their shared prefix is looked at."""

from __future__ import annotations

from activegraph_cli.graph.snapshot import Graph
from activegraph_cli.jsontext import Raw, raw_members
from activegraph_cli.jsontext.compare import same_value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    from activegraph_cli.graph.model import Node

    Key = TypeVar("Key")
    Found = TypeVar("Found")

_KEYS_PER_QUERY = 100


def diff(a: Graph, b: Graph, hidden: frozenset[str] = frozenset()) -> dict[str, object]:
    """Objects of the `hidden` kinds are passed over."""
    shared = min(a.run.shared_prefix(b.run), a.seq, b.seq)
    return {
        "a": a.run.id,
        "b": b.run.id,
        "objects": _objects(a, b, shared, hidden),
        "relations": _relations(a, b, shared),
        "patches": _patches(a, b, hidden),
    }


def _both_sides(
    keys: list[Key], a: Graph, b: Graph, look_up: Callable[[Graph, list[Key]], dict[Key, Found]]
) -> Iterator[tuple[Key, Found | None, Found | None]]:
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        some = keys[start : start + _KEYS_PER_QUERY]
        old, new = look_up(a, some), look_up(b, some)
        yield from ((key, old.get(key), new.get(key)) for key in some)


def _alive(graph: Graph, object_ids: list[str]) -> dict[str, Node]:
    return {node.id: node for node in graph.versions(object_ids).values() if node.alive_since}


def _objects(a: Graph, b: Graph, shared: int, hidden: frozenset[str]) -> dict[str, list[object]]:
    found: dict[str, list[object]] = {"added": [], "removed": [], "changed": []}
    touched = sorted(
        key for key in a.objects_touched(shared) | b.objects_touched(shared) if key.partition("#")[0] not in hidden
    )
    for object_id, old, new in _both_sides(touched, a, b, _alive):
        if old and new:
            before, after = a.data(old), b.data(new)
            if not same_value(before, after):
                found["changed"].append({"id": object_id, "from": Raw(before), "to": Raw(after)})
        elif new:
            found["added"].append({"id": object_id, "kind": new.kind, "data": Raw(b.data(new))})
        elif old:
            found["removed"].append({"id": object_id, "kind": old.kind})
    return found


def _relations(a: Graph, b: Graph, shared: int) -> dict[str, list[object]]:
    found: dict[str, list[object]] = {"added": [], "removed": [], "changed": []}
    touched = sorted(a.edges_touched(shared) | b.edges_touched(shared))
    for triple, old, new in _both_sides(touched, a, b, Graph.edges_among):
        named: dict[str, object] = dict(zip(("src", "kind", "dst"), triple, strict=True))
        if old and new:
            before, after = old.data or "{}", new.data or "{}"
            if not same_value(before, after):
                found["changed"].append(named | {"from": Raw(before), "to": Raw(after)})
        elif new:
            found["added"].append(named | ({"data": Raw(new.data)} if new.data else {}))
        elif old:
            found["removed"].append(named)
    return found


def _patches(a: Graph, b: Graph, hidden: frozenset[str]) -> list[object]:
    fork_point = b.run.ancestors.get(a.run.rid)
    if fork_point is None:
        return []
    patches: list[object] = []
    for event in b.projection.log.events.read(b.run, fork_point, b.seq, ("object.updated",)):
        fields = raw_members(event.payload)
        if fields.get("id", "")[1:].partition("#")[0] not in hidden:
            patches.append({"seq": event.seq, "id": fields.get("id"), "patch": fields.get("patch")})
    return patches
