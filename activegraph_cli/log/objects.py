"""Minting ids and knowing which objects exist, from the log's id index alone, so a write needs no projection.

A creation that raises its kind's counter is indexed as (kind, n). So within a run n grows with seq, and the counter
at any cut-off can be found by bisection. Whatever else begins or ends an object's life is indexed as (id, 1).
"""

from __future__ import annotations

from activegraph_cli.log.validate import ordinal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.interface import Writer

_MAX_REMEMBERED = 400_000
_UNKNOWN, _ALIVE, _REMOVED = range(3)
_ENDED_BY = {_UNKNOWN: None, _ALIVE: "object.removed", _REMOVED: "object.replaced"}


class ObjectIndex:
    """The id index as one write sees it, with the counters and the objects' states that it has looked up.

    It takes over what an `earlier` one knew, if nothing has been written since that one's last `seq`.
    """

    def __init__(self, writer: Writer, earlier: ObjectIndex | None = None) -> None:
        self._writer = writer
        self.seq = writer.last_seq
        self._counters: dict[str, int] = {}
        self._states: dict[str, int] = {}
        if earlier and earlier.seq == self.seq:
            self._counters, self._states = earlier._counters, earlier._states

    def mint(self, kind: str) -> tuple[str, tuple[str, int]]:
        """A new id, and its place in the index."""
        n = self._counters[kind] = (self._counters.get(kind) or self._writer.highest_ordinal(kind)) + 1
        self._remember(minted := f"{kind}#{n}", _ALIVE)
        return minted, (kind, n)

    def claim(self, object_id: str) -> tuple[str, int]:
        """Note a creation that gives its own id, and return its place in the index."""
        self._remember(object_id, _ALIVE)
        place = ordinal(object_id)
        if place and place[1] > (self._counters.get(place[0]) or self._writer.highest_ordinal(place[0])):
            self._counters[place[0]] = place[1]
            return place
        return object_id, 1

    def touch(self, object_id: str, type: str) -> tuple[bool, tuple[str, int] | None]:
        """Whether an event of that type finds the object, and the event's place in the index, if it has one."""
        state = self._states.get(object_id)
        if state is None:
            state = self._look_up(object_id)
            self._remember(object_id, state)
        if type == _ENDED_BY[state]:
            self._remember(object_id, _REMOVED if state == _ALIVE else _ALIVE)
            return True, (object_id, 1)
        return state == _ALIVE, None

    def _look_up(self, object_id: str) -> int:
        if "#" not in object_id:
            return _UNKNOWN
        if newest := self._writer.newest_indexed(object_id, 1):
            return _REMOVED if newest[1] == "object.removed" else _ALIVE
        place = ordinal(object_id)
        return _ALIVE if place and self._writer.newest_indexed(*place) else _UNKNOWN

    def _remember(self, object_id: str, state: int) -> None:
        if len(self._states) >= _MAX_REMEMBERED:
            self._states.clear()
        self._states[object_id] = state
