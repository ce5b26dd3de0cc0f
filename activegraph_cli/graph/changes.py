"""Planned changes to a graph, which become both the events that make them and a command's result."""

from __future__ import annotations

from activegraph_cli.jsontext import Raw, dumps, spelled_members
from activegraph_cli.jsontext.compare import same_value
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import OBJECT_FIELDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Sequence

    from activegraph_cli.graph.snapshot import Graph

Triple = tuple[str, str, str]
Fields = dict[str, object]


def object_data(graph: Graph, object_id: str) -> str | None:
    node = graph.node(object_id)
    return graph.data(node) if node else None


def edge_data(graph: Graph, triple: Triple) -> str | None:
    """An edge's data, or None if there is no such edge. An edge without data counts as having an empty object."""
    edge = graph.edge(*triple)
    return (edge.data or "{}") if edge else None


def edges_at(graph: Graph, object_id: str) -> list[Triple]:
    return [(edge.src, edge.kind, edge.dst) for edge in graph.edges(end=object_id)]


def edge_fields(triple: Triple, data: str | None = None) -> Fields:
    src, kind, dst = triple
    return {"src": src, "kind": kind, "dst": dst, **({"data": Raw(data)} if data else {})}


class Changes:
    """A set of changes to a graph's objects and edges. A new object has no id yet, so the nth is called "$n"."""

    def __init__(self, own_ids: Collection[str] = ()) -> None:
        # The kinds whose objects keep the ids that they come with.
        self.own_ids = own_ids
        # Name -> the id that the object has where it comes from, its kind and its data.
        self.created: dict[str, tuple[str, str, str]] = {}
        self.revived: dict[str, str] = {}
        self.updated: list[Fields] = []
        self.removed: list[str] = []
        self.edges_created: dict[Triple, str | None] = {}
        self.edges_updated: dict[Triple, str | None] = {}
        self.edges_removed: list[Triple] = []

    def create(self, source_id: str, kind: str, data: str) -> str:
        name = f"${len(self.created) + 1}"
        self.created[name] = (source_id, kind, data)
        return name

    def change_object(self, object_id: str, old: str | None, new: str | None) -> None:
        """Add an update, a removal or a revival. `old` or `new` is None where the object is removed."""
        if new is None:
            self.removed.append(object_id)
        elif old is None:
            self.revived[object_id] = new
        elif patch := _patch_between(old, new):
            self.updated.append({"id": object_id, "patch": Raw(patch)})
        else:
            self.updated.append({"id": object_id, "data": Raw(new)})

    def put_edge(self, triple: Triple, data: str | None, exists: bool) -> None:
        (self.edges_updated if exists else self.edges_created)[triple] = data

    def drafts(self, actor: str) -> Iterator[Draft]:
        """The events that make the changes. Creations come first and in order, so that their ids can be matched up."""
        for name, (source_id, kind, data) in self.created.items():
            ids = {"id": source_id} if kind in self.own_ids else {}
            payload: Fields = {"kind": kind, "data": Raw(data), **ids}
            yield Draft("object.created", dumps(payload), actor, label=kind, ids=ids or None, name=name)
        for line, (type, payload) in enumerate(self._other_events(), len(self.created) + 1):
            ids = {field: str(payload[field]) for field in OBJECT_FIELDS[type]}
            # Names are looked up only on a numbered line, and elsewhere a "$" is the user's own.
            has_name = any(end in self.created for end in ids.values())
            yield Draft(type, dumps(payload), actor, ids=ids, line=line if has_name else 0)

    def described(self, minted: Sequence[str] = ()) -> Fields:
        """The changes as a command's result. `minted` holds the ids of the new objects, once they are stored."""
        ids = dict(zip(self.created, minted, strict=False))

        def listed(edges: dict[Triple, str | None]) -> list[Fields]:
            return [
                edge_fields((ids.get(src, src), kind, ids.get(dst, dst)), data)
                for (src, kind, dst), data in edges.items()
            ]

        return {
            "objects": {
                "created": [
                    {"id": ids.get(name, name), "from": source, "kind": kind, "data": Raw(data)}
                    for name, (source, kind, data) in self.created.items()
                ],
                "revived": self._revivals(),
                "updated": self.updated,
                "removed": [{"id": object_id} for object_id in self.removed],
            },
            "relations": {
                "created": listed(self.edges_created),
                "updated": listed(self.edges_updated),
                "removed": [edge_fields(triple) for triple in self.edges_removed],
            },
        }

    def _revivals(self) -> list[Fields]:
        return [{"id": object_id, "data": Raw(data)} for object_id, data in self.revived.items()]

    def _other_events(self) -> Iterator[tuple[str, Fields]]:
        for fields in (*self._revivals(), *self.updated):
            yield "object.updated" if "patch" in fields else "object.replaced", fields
        # A removed edge gets its own event even if its object is removed too, so that policies on edges see it.
        for triple in self.edges_removed:
            yield "relation.removed", edge_fields(triple)
        for object_id in self.removed:
            yield "object.removed", {"id": object_id}
        # New edges come last, or the removal of an object would remove them too.
        for triple, data in (self.edges_updated | self.edges_created).items():
            yield "relation.created", edge_fields(triple, data)


def _patch_between(old: str, new: str) -> str | None:
    """The merge patch (RFC 7386) that leads from one compact text to another.

    There is none if `new` is no object, or has a new null, which a patch would read as a deletion.
    """
    if new[0] != "{":
        return None
    before, after = spelled_members(old) if old[0] == "{" else {}, spelled_members(new)
    members = [f"{spelling}:null" for key, (spelling, _) in before.items() if key not in after]
    for key, (spelling, value) in after.items():
        was = before[key][1] if key in before else None
        if was is not None and same_value(was, value):
            continue
        change = _patch_between(was or "{}", value) if value[0] == "{" else value
        if change in (None, "null"):
            return None
        members.append(f"{spelling}:{change}")
    return "{" + ",".join(members) + "}"
