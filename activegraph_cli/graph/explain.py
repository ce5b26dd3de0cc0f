"""The `explain` report: the events that created and changed an object, and their causes."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.jsontext import Raw, raw_members
from activegraph_cli.log.model import APPLIED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.model import Event

# Where every event causes the next, listing all causes of every change would be quadratic.
MAX_CAUSES_PER_CHANGE = 100


def explain(graph: Graph, object_id: str) -> dict[str, object]:
    node = graph.version(object_id)
    if node is None:
        hint = f"`active-graph graph --run {graph.run.id}` lists the objects"
        raise InvalidError(f"run {graph.run.id} has no object {quoted(object_id)}", hint=hint)
    causes = _Causes(graph)
    explained: dict[str, object] = {
        "object": Raw(node.json(graph.data(node))),
        "chain": causes.leading_to(node.caused_seq, graph.seq),
        "history": [causes.change(seq) for seq in graph.history(object_id)],
    }
    return explained if node.alive_since else explained | {"removed": True}


def _step(event: Event) -> dict[str, object]:
    return {"seq": event.seq, "type": event.type, "actor": event.actor, "caused_by": event.caused_by}


class _Causes:
    """A reader of chains of causes, which remembers each event that it has read."""

    def __init__(self, graph: Graph) -> None:
        self._run = graph.run
        self._events = graph.projection.log.events
        self._steps: dict[int, dict[str, object]] = {}

    def leading_to(self, seq: object, most: int) -> list[dict[str, object]]:
        """An event and its nearest causes, oldest first."""
        chain: list[dict[str, object]] = []
        while isinstance(seq, int) and len(chain) < most:
            if seq not in self._steps:
                self._steps[seq] = _step(self._events.at(self._run, seq))
            chain.append(self._steps[seq])
            seq = chain[-1]["caused_by"]
        return chain[::-1]

    def change(self, seq: int) -> dict[str, object]:
        event = self._events.at(self._run, seq)
        change = _step(event) | {"causes": self.leading_to(event.caused_by, MAX_CAUSES_PER_CHANGE)}
        if approval := self._approval(event):
            change["approval"] = approval
        return change | {"patch": raw_members(event.payload)["patch"]} if event.type == "object.updated" else change

    def _approval(self, event: Event) -> dict[str, object] | None:
        """Who asked and who agreed, if the event is part of an approved patch."""
        for cause in reversed(self.leading_to(event.caused_by, MAX_CAUSES_PER_CHANGE)):
            if cause["type"] == APPLIED and isinstance(seq := cause["seq"], int):
                fields = raw_members(self._events.at(self._run, seq).payload)
                if (count := fields.get("events", "")).isdecimal() and event.seq <= seq + int(count):
                    return {name: fields.get(name) for name in ("patch", "author", "reason", "by")}
                break
        return None
