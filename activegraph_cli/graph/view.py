"""A bounded part of a run, as context for a body or a gate.

It holds no seq, time or ctx, so that a prompt made of it is the same in a replay.
"""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.graph.changes import edge_fields
from activegraph_cli.jsontext import Raw, byte_length, dumps

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from activegraph_cli.graph.overlay import Overlay
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.model import Event

MIN_BYTES, DEFAULT_BYTES, MAX_BYTES = 100, 64 << 10, 64 << 20
_BOOKKEEPING = ("behavior.", "llm.", "tool.", "run.", "pack.", "budget.", "trial.", "value.", "x.active_graph.")


class View(NamedTuple):
    """The bounds of a view: which kinds, how many edges away, how many recent events, and how many bytes."""

    kinds: Sequence[str] = ()
    depth: int | None = None
    recent: int = 0
    max_bytes: int = DEFAULT_BYTES


def is_news(event: Event) -> bool:
    """Whether a view shows the event. It omits the runtime's own records, whose number and order depend on timing."""
    return not event.type.startswith(_BOOKKEEPING)


def view_of(source: Overlay, view: View, around: Sequence[str]) -> dict[str, object]:
    """Build a view.

    Past its size, the farthest objects and the oldest events are left out. Events take at most half.
    """
    parts: dict[str, list[Raw]] = {"objects": [], "edges": [], "events": []}
    room, truncated = view.max_bytes - len(dumps(parts | {"truncated": False})), False
    for_events = room // 2
    for event in _newest_first(source.graph, view.recent):
        text = Raw(dumps({"type": event.type, "actor": event.actor, "payload": Raw(event.payload)}))
        if truncated := (size := byte_length(text) + 1) > for_events:
            break
        parts["events"].append(text)
        room, for_events = room - size, for_events - size
    parts["events"].reverse()
    shown: set[str] = set()
    for object_id, data in _candidates(source, view, around):
        if object_id in shown:
            continue
        shown.add(object_id)
        node = Raw(dumps({"id": object_id, "kind": source.kind(object_id), "data": Raw(data)}))
        edges = [
            Raw(dumps(edge_fields(triple, None if data == "{}" else data)))
            for triple, data in source.edges_at(object_id).items()
            if triple[0] in shown and triple[2] in shown
        ]
        room -= sum(byte_length(text) + 1 for text in (node, *edges))
        if room < 0:
            truncated = True
            break
        parts["objects"].append(node)
        parts["edges"] += edges
    return {**parts, "truncated": truncated}


def _candidates(source: Overlay, view: View, around: Sequence[str]) -> Iterable[tuple[str, str]]:
    if around and (view.depth is not None or not view.kinds):
        return _near(source, around, 1 if view.depth is None else view.depth, view.kinds)
    return chain(_near(source, around, 0, ()), *(source.objects(kind) for kind in view.kinds or (None,)))


def _near(source: Overlay, around: Sequence[str], depth: int, kinds: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The objects around some others, nearest first.

    The walk passes through any kind, along edges in both directions.
    """
    ring, seen = list(around), set(around)
    for distance in range(depth + 1):
        for object_id in ring:
            if (not distance or not kinds or source.kind(object_id) in kinds) and (data := source.data(object_id)):
                yield object_id, data
        if distance == depth or not ring:
            return
        ends = (end for object_id in ring for triple in source.edges_at(object_id) for end in triple[::2])
        ring = [end for end in dict.fromkeys(ends) if end not in seen]
        seen.update(ring)


def _newest_first(graph: Graph, count: int) -> Iterator[Event]:
    until = graph.seq
    while count and until:
        after = max(0, until - 64)
        for event in reversed(
            list(filter(is_news, graph.projection.log.events.read(graph.run, after, until)))[-count:]
        ):
            yield event
            count -= 1
        until = after
