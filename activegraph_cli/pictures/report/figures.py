"""The report's cost, tokens and latency. They are strings, since a browser's numbers are exact only to 53 bits."""

from __future__ import annotations

from heapq import heappush, heappushpop
from typing import TYPE_CHECKING

from activegraph_cli.log.usage import figures_in
from activegraph_cli.pictures.report.texts import name

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.log.model import Event
    from activegraph_cli.log.usage import Tally, Usage

MAX_ROWS = 50
_MAX_RANKED = 8


def of_event(event: Event) -> list[str | None]:
    """An event's cost and duration, where its ctx gives them."""
    found = figures_in(event.ctx)
    return [None if figure is None else repr(float(figure)) for figure in (found.cost_usd, found.dur_ms)]


def totals(usage: Usage) -> dict[str, str | None]:
    return _row(usage.total()) | {name: spelled(count) for name, count in usage.outcomes().items()}


def spelled(figure: object) -> str | None:
    return None if figure is None else str(figure)


def leaders(events: Iterable[Event]) -> dict[str, list[tuple[float, Event]]]:
    """The most costly events and the slowest ones, each with its figure, the largest first."""
    found: dict[str, list[tuple[float, int, Event]]] = {"cost": [], "ms": []}
    for event in events:
        given = figures_in(event.ctx)
        for heap, figure in zip(found.values(), (given.cost_usd, given.dur_ms), strict=True):
            if figure and figure > 0:
                (heappush if len(heap) < _MAX_RANKED else heappushpop)(heap, (figure, -event.seq, event))
    return {name: [(figure, event) for figure, _, event in sorted(heap, reverse=True)] for name, heap in found.items()}


def tables(usage: Usage) -> dict[str, list[object]]:
    return {
        dimension: [{"name": name(key), **_row(tally)} for key, tally in usage.ranked(dimension)[:MAX_ROWS]]
        for dimension in usage.tallies
    }


def count_unlisted(usage: Usage) -> int:
    return sum(max(0, len(tallies) - MAX_ROWS) for tallies in usage.tallies.values())


def _row(tally: Tally) -> dict[str, str | None]:
    row = {"events": tally.n, "cost_usd": tally.cost, "tokens": tally.tokens, "dur_ms": tally.dur_ms}
    row |= {"calls": tally.calls, "failed": tally.failed, "unpriced": tally.unpriced}
    latency = tally.latency() if tally.timed else {}
    return {key: spelled(figure) for key, figure in (row | latency).items()}
