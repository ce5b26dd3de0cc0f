"""The calls behind an object, for `explain`."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Any

from activegraph_cli.graph import firings
from activegraph_cli.inspection.calls import Calls
from activegraph_cli.jsontext import fields_in
from activegraph_cli.log import marks
from activegraph_cli.log.model import GRAPH_TYPES, LABEL_FIELDS, REQUESTS

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_MAX_CHANGES = 20
_MAX_CALLS = 500
_MAX_BEFORE = 5


def calls_behind(session: Session, graph: Graph, history: list[dict[str, Any]]) -> list[dict[str, object]]:
    """The calls that led to an object's creation and to its latest changes, as `explain` lists those.

    Each has the seq of the change that it `led_to`, and its `link`. That is `cause` if it is among the change's causes,
    and `firing` if a firing among them made it. Where a change has no cause, it is `before` for the script's calls
    since its last change to the graph.
    """
    calls, found = Calls(session, graph.run, graph.seq), dict[int, dict[str, object]]()
    for change in [*history[:1], *history[1:][-_MAX_CHANGES:]]:
        for link, seq in _linked(calls, graph, change):
            if len(found) < _MAX_CALLS and (call := calls.at(seq)).seq not in found:
                found[call.seq] = call.row() | {"led_to": change["seq"], "link": link}
    return [found[seq] for seq in sorted(found)]


def _linked(calls: Calls, graph: Graph, change: dict[str, Any]) -> Iterator[tuple[str, int]]:
    for cause in reversed(change["causes"]):
        if cause["type"] in LABEL_FIELDS:
            yield "cause", cause["seq"]
        elif cause["type"] == "behavior.started":
            yield from (("firing", seq) for seq in _of_firing(calls, graph, cause["seq"]))
    if not change["causes"]:
        yield from (("before", seq) for seq in _before(calls, change["seq"]))


def _of_firing(calls: Calls, graph: Graph, started: int) -> Iterator[int]:
    """Those of its earlier tries too, since the last one was served them."""
    events, key = calls.log.events, str(fields_in(calls.log.events.at(calls.run, started).payload).get("fire_key"))
    tries = firings.marks_of(graph, key) or [(started, "started")]
    for (seq, state), (end, _) in zip(tries, [*tries[1:], (calls.until, "")], strict=True):
        if state == "started":
            yield from (event.seq for event in events.read(calls.run, seq, end, REQUESTS) if event.caused_by == seq)


def _before(calls: Calls, seq: int) -> Iterator[int]:
    events, start = calls.log.events, -1
    for _ in range(_MAX_BEFORE):
        if (seq := events.last(_before_seq(calls.run, seq), REQUESTS)) <= max(start, 0):
            return
        start = events.last(_before_seq(calls.run, seq), GRAPH_TYPES) if start < 0 else start
        request = events.at(calls.run, seq)
        if marks.CALL in marks.Marks(request.type, request.ctx) and not request.caused_by:
            yield seq


def _before_seq(run: Run, seq: int) -> Run:
    earlier = copy(run)
    earlier.horizon = seq - 1
    return earlier
