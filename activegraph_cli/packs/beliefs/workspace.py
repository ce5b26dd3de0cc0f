"""The pack's objects, read by id, changed in memory, and written back as batch lines."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2s
from typing import Any

from activegraph_cli import Context, InvalidError

Record = dict[str, Any]
DEFAULT_USER = "user"
_STATE = "belief_state#1"


class Workspace:
    def __init__(self, context: Context) -> None:
        _check_settings(context.settings)
        self.context = context
        self.settings = context.settings
        self._objects: dict[str, Record | None] = {}
        self._stored: dict[str, str] = {}
        self._edges: dict[tuple[str, str, str], float] = {}
        self._before: dict[str, str] = {}
        # Of the texts that have been embedded so far.
        self.vectors: dict[str, str] = {}
        self.state = self.get_or_make(_STATE, {"count": 0})

    @property
    def now(self) -> float:
        """The latest time that a percept has given. The wall clock is never read."""
        return float(self.state.get("clock", 0))

    def peek(self, object_id: str) -> Record | None:
        """An object's data, which must not be changed."""
        if object_id not in self._objects:
            found = self.context.store.graph(self.context.run, id=object_id)
            self._objects[object_id] = found[0]["data"] if found else None
        return self._objects[object_id]

    def get(self, object_id: str) -> Record | None:
        """An object's data. Changes to it are kept."""
        data = self.peek(object_id)
        if object_id not in self._before:
            self._before[object_id] = json.dumps(data)
            self._stored.setdefault(object_id, self._before[object_id])
        return data

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the block fails, its changes are undone, apart from those to data that was got before it."""
        self._before, edges = {}, dict(self._edges)
        self.get(_STATE)
        try:
            yield
        except Exception:
            self._objects |= {object_id: json.loads(text) for object_id, text in self._before.items()}
            self._edges, self.state = edges, self.get_or_make(_STATE, {})
            raise

    def get_or_make(self, object_id: str, data: Record) -> Record:
        if (found := self.get(object_id)) is None:
            found = self._objects[object_id] = data
        return found

    def link(self, src: str, kind: str, dst: str, weight: float) -> None:
        self._edges[src, kind, dst] = round(weight, 3)

    def lines(self) -> Iterator[Record]:
        for object_id, stored in self._stored.items():
            if (data := self._objects[object_id]) is not None and stored == "null":
                payload = {"kind": object_id.partition("#")[0], "id": object_id, "data": data}
                yield {"type": "object.created", "payload": payload}
            elif data is not None and json.dumps(data) != stored:
                if patch := _patch(json.loads(stored), data):
                    yield {"type": "object.updated", "payload": {"id": object_id, "patch": patch}}
        for (src, kind, dst), weight in self._edges.items():
            payload = {"src": src, "kind": kind, "dst": dst, "data": {"weight": weight}}
            yield {"type": "relation.created", "payload": payload}


def keyed(kind: str, *parts: object) -> str:
    """An id that can be worked out, and so needs no search."""
    return f"{kind}#k{blake2s(json.dumps(parts).encode(), digest_size=8).hexdigest()}"


def _patch(old: Record, new: Record) -> Record:
    patch: Record = dict.fromkeys(key for key in old if key not in new)
    for key, value in new.items():
        if key not in old or old[key] != value:
            patch[key] = _patch(old[key], value) if isinstance(old.get(key), dict) else value
    return patch


def _check_settings(settings: Record) -> None:
    rates, caps = [settings["decay"], *settings["decay_by_tag"].values()], settings["caps"]
    for holds, rule in [
        (all(type(rate) in (int, float) and 0 < rate <= 1 for rate in rates), "a decay is above 0 and at most 1"),
        (len(caps) == 3 and all(type(cap) is int and cap >= 0 for cap in caps), "caps are three whole numbers"),
        (settings["half_life_days"] > 0, "half_life_days is above 0"),
        (min(settings["neighbours"], settings["stack"]) > 0, "neighbours and stack are above 0"),
    ]:
        if not holds:
            raise InvalidError(f"a setting of beliefs is wrong: {rule}", hint="`pack-load beliefs --set` changes it")
