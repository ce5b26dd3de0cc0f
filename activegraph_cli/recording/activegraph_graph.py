"""Translating the reference runtime's graph events into events of ours that leave the same graph."""

from __future__ import annotations

from activegraph_cli.jsontext import Raw, dumps, parse, raw_members, spelled_members
from activegraph_cli.jsontext.compare import same_value
from activegraph_cli.jsontext.patch import merge
from activegraph_cli.log import validate


class GraphEvents:
    """The translator for one run.

    It keeps the graph, since their update is no merge patch, and their edges are removed by id.
    """

    def __init__(self) -> None:
        self._data: dict[str, str] = {}
        self._edges: dict[str, tuple[str, str, str]] = {}
        # The ids of their edges: by the id of either end, and then by source, kind and target.
        self._edges_at: dict[str, dict[tuple[str, str, str], set[str]]] = {}

    def translated(self, type: str, payload: str) -> tuple[str, str] | None:
        """Our type and payload for one of their events, or None if it changes nothing in our graph."""
        change = {
            "object.created": self._create,
            "object.removed": self._remove,
            "patch.applied": self._patch,
            "relation.created": self._relate,
            "relation.removed": self._unrelate,
        }.get(type)
        found = change(raw_members(payload)) if change else None
        return found and (found[0], dumps(found[1]))

    def _create(self, payload: dict[str, Raw]) -> tuple[str, object]:
        made = _part(payload, "object")
        object_id, data = _text(made, "id"), made.get("data", Raw("{}"))
        self._data[object_id] = data
        return "object.created", {"kind": _text(made, "type"), "data": data, "id": object_id}

    def _remove(self, payload: dict[str, Raw]) -> tuple[str, object]:
        object_id = _text(payload, "id")
        self._data.pop(object_id, None)
        for parallel in self._edges_at.pop(object_id, {}).values():
            parallel.clear()
        return "object.removed", {"id": object_id}

    def _patch(self, payload: dict[str, Raw]) -> tuple[str, object] | None:
        patch = _part(payload, "patch")
        target, value = _text(patch, "target"), Raw(dumps(_part(patch, "value")))
        if (old := self._data.get(target)) is None:
            return None
        is_update = _text(patch, "op") == "update" and old[0] == "{"
        kept = spelled_members(old) | spelled_members(value) if is_update else spelled_members(value)
        self._data[target] = new = "{" + ",".join(f"{key}:{member}" for key, member in kept.values()) + "}"
        if is_update and same_value(merge(old, [value]), new):
            return "object.updated", {"id": target, "patch": value}
        return "object.replaced", {"id": target, "data": Raw(new)}

    def _relate(self, payload: dict[str, Raw]) -> tuple[str, object]:
        made = _part(payload, "relation")
        src, kind, dst = triple = (_text(made, "source"), _text(made, "type"), _text(made, "target"))
        self._edges[edge_id := _text(made, "id")] = triple
        parallel = self._edges_at.setdefault(src, {}).setdefault(triple, set())
        self._edges_at.setdefault(dst, {})[triple] = parallel
        parallel.add(edge_id)
        data = {} if made.get("data", "{}") == "{}" else {"data": made["data"]}
        return "relation.created", {"src": src, "kind": kind, "dst": dst, **data, "relation": edge_id}

    def _unrelate(self, payload: dict[str, Raw]) -> tuple[str, object] | None:
        triple = self._edges.pop(edge_id := _text(payload, "id"), None)
        parallel = self._edges_at.get(triple[0], {}).get(triple, set()) if triple else set()
        was_last = parallel == {edge_id}
        parallel.discard(edge_id)
        if not (triple and was_last):
            return None
        return "relation.removed", {"src": triple[0], "kind": triple[1], "dst": triple[2], "relation": edge_id}


def _part(fields: dict[str, Raw], name: str) -> dict[str, Raw]:
    if fields.get(name, "")[:1] != "{":
        raise validate.refuse(f"the payload's {name}", "a JSON object", fields.get(name))
    return raw_members(fields[name])


def _text(fields: dict[str, Raw], name: str) -> str:
    return validate.text(parse(fields.get(name, "null")), f"the payload's {name}")
