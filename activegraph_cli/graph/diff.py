"""How two graphs differ. Only what either run touched after their shared prefix is looked at."""

from __future__ import annotations

from activegraph_cli.jsontext import Raw, members
from activegraph_cli.jsontext.compare import same_value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.graph.snapshot import Graph


def diff(a: Graph, b: Graph) -> dict[str, object]:
    shared = min(a.run.shared_prefix(b.run), a.seq, b.seq)
    return {
        "a": a.run.id,
        "b": b.run.id,
        "objects": _objects(a, b, shared),
        "relations": _relations(a, b, shared),
        "patches": _patches(a, b),
    }


def _objects(a: Graph, b: Graph, shared: int) -> dict[str, list[object]]:
    found: dict[str, list[object]] = {"added": [], "removed": [], "changed": []}
    for object_id in sorted(a.objects_touched(shared) | b.objects_touched(shared)):
        old, new = a.node(object_id), b.node(object_id)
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
    for triple in sorted(a.edges_touched(shared) | b.edges_touched(shared)):
        old, new = a.edge(*triple), b.edge(*triple)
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


def _patches(a: Graph, b: Graph) -> list[object]:
    fork_point = b.run.ancestors.get(a.run.rid)
    if fork_point is None:
        return []
    patches: list[object] = []
    for event in b.projection.log.events.read(b.run, fork_point, b.seq, ("object.updated",)):
        fields = members(event.payload)
        patches.append({"seq": event.seq, "id": fields.get("id"), "patch": fields.get("patch")})
    return patches
