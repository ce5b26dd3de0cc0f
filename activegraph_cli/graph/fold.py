"""Folding events into the projection: what each type of event does to the graph."""

from __future__ import annotations

from activegraph_cli.graph.model import Node
from activegraph_cli.jsontext import member_texts, value_at
from activegraph_cli.jsontext.patch import merge
from activegraph_cli.log.validate import is_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeAlias

    from activegraph_cli.db.database import Database
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.model import Event

    Fields: TypeAlias = dict[str, str]

# What a patch costs beyond its text. It also makes every version of a small object a whole copy.
_PATCH_OVERHEAD_BYTES = 256
_MAX_HELD_BYTES = 32 << 20
_BYTES_PER_ROW = 400


def _text(fields: Fields, name: str) -> str | None:
    """A field's string, or None if it is no valid name. The Bash port may have stored such a field."""
    spelled = fields.get(name, "null")
    if spelled[0] == '"' and "\\" not in spelled:
        return spelled[1:-1]
    value = value_at(spelled, 0)[0]
    return value if is_text(value) else None


def _data(fields: Fields) -> str | None:
    data = fields.get("data", "null")
    return None if data == "null" else data


class Fold:
    """A writer of the versions that one run's events make. `graph` is that run's, as far as it has been written."""

    def __init__(self, database: Database, graph: Graph, rid: int) -> None:
        self._database = database
        self._graph = graph
        self._rid = rid
        self._pending: dict[str, list[tuple[object, ...]]] = {"objects": [], "edges": [], "firings": []}
        # Holds every object with a pending row, so that a look-up that misses it can trust the file.
        self._recent: dict[str, tuple[Any, ...]] = {}
        self._unwritten: set[str] = set()
        self._held_bytes = 0

    def apply(self, page: list[Event]) -> None:
        parsed = [(event, member_texts(event.payload)) for event in page]
        created = {_text(fields, "id") or "" for event, fields in parsed if event.type == "object.created"}
        # Nearly all created ids are new, and one query here spares a look-up for each.
        self._unwritten = created - self._graph.versions(created).keys() if created else created
        for event, fields in parsed:
            _EFFECTS[event.type](self, event, fields)
        if self._held_bytes > _MAX_HELD_BYTES:
            self.flush()
            self._recent.clear()
            self._held_bytes = 0

    def flush(self) -> None:
        for table, rows in self._pending.items():
            if rows:
                self._database.run_many(f"INSERT INTO {table} VALUES ({self._rid}{', ?' * len(rows[0])})", rows)
                rows.clear()

    def _create(self, event: Event, fields: Fields) -> None:
        object_id, kind, seq = _text(fields, "id"), _text(fields, "kind"), event.seq
        if object_id is None or kind is None:
            return
        old, data = self._current(object_id), _data(fields) or "{}"
        version, alive_since = (old.version + 1, old.alive_since or seq) if old else (1, seq)
        self._put(seq, object_id, kind, event.actor, seq, version, alive_since, seq, len(data), data)

    def _update(self, event: Event, fields: Fields) -> None:
        old = self._current(_text(fields, "id"))
        if old is None or not old.alive_since or "patch" not in fields:
            return
        patch = fields["patch"]
        slack = old.slack - len(patch) - _PATCH_OVERHEAD_BYTES
        if slack >= 0:
            self._follow(old, event.seq, old.base_seq, slack, patch)
            return
        if old.base_seq != old.seq:
            self.flush()
        data = merge(self._graph.data(old), [patch])
        self._follow(old, event.seq, event.seq, len(data), data)

    def _replace(self, event: Event, fields: Fields) -> None:
        if old := self._current(_text(fields, "id")):
            data = _data(fields) or "{}"
            self._follow(old, event.seq, event.seq, len(data), data)

    def _remove(self, event: Event, fields: Fields) -> None:
        old, seq = self._current(_text(fields, "id")), event.seq
        if old is None or not old.alive_since:
            return
        self.flush()
        edges = [edge for outgoing in (True, False) for edge in self._graph.edge_versions_at(old.id, outgoing)]
        for src, kind, dst in {(edge.src, edge.kind, edge.dst) for edge in edges if edge.alive}:
            self._add("edges", (src, kind, dst, seq, 0, None), 0)
        self._put(seq, old.id, old.kind, old.created_by, old.caused_seq, old.version, 0, seq, 0, "null")

    def _relate(self, event: Event, fields: Fields) -> None:
        triple = (_text(fields, "src"), _text(fields, "kind"), _text(fields, "dst"))
        if None not in triple:
            alive = event.type == "relation.created"
            self._add(
                "edges",
                (*triple, event.seq, int(alive), _data(fields) if alive else None),
                len(event.payload),
            )

    def _note_firing(self, event: Event, fields: Fields) -> None:
        if event.type == "behavior.started":
            state, started_seq = "started", event.seq
        else:
            state = "ok" if fields.get("ok") == "true" else "waiting" if "waiting" in fields else "failed"
            started_seq = event.caused_by or 0
        self._add("firings", (event.seq, _text(fields, "fire_key"), state, started_seq), 0)

    def _current(self, object_id: str | None) -> Node | None:
        if object_id is None:
            return None
        if row := self._recent.get(object_id):
            return Node(*row)
        return None if object_id in self._unwritten else self._graph.version(object_id)

    def _follow(self, old: Node, seq: int, base_seq: int, slack: int, text: str) -> None:
        born = (old.id, old.kind, old.created_by, old.caused_seq)
        self._put(seq, *born, old.version + 1, old.alive_since or seq, base_seq, slack, text)

    def _put(self, *row: Any) -> None:
        """Queue a version of an object. `row` is the arguments of a `Node`."""
        self._recent[row[1]] = row
        self._pending["objects"].append(row)
        self._held_bytes += len(row[-1]) + _BYTES_PER_ROW

    def _add(self, table: str, row: tuple[object, ...], size: int) -> None:
        self._pending[table].append(row)
        self._held_bytes += size + _BYTES_PER_ROW


_EFFECTS = {
    "object.created": Fold._create,
    "object.updated": Fold._update,
    "object.replaced": Fold._replace,
    "object.removed": Fold._remove,
    "relation.created": Fold._relate,
    "relation.removed": Fold._relate,
    "behavior.started": Fold._note_firing,
    "behavior.completed": Fold._note_firing,
}
FOLDED_TYPES = tuple(_EFFECTS)
