"""The report's cost, tokens and latency. They are strings, since a browser's numbers are exact only to 53 bits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.log.usage import figures_in
from activegraph_cli.pictures.report.texts import name

if TYPE_CHECKING:
    from activegraph_cli.log.model import Event
    from activegraph_cli.log.usage import Tally, Usage

MAX_ROWS = 50


def of_event(event: Event) -> list[str | None]:
    """An event's cost and duration, where its ctx gives them."""
    found = figures_in(event.ctx)
    return [None if figure is None else repr(float(figure)) for figure in (found.cost_usd, found.dur_ms)]


def totals(usage: Usage) -> dict[str, str | None]:
    return _row(usage.total())


def tables(usage: Usage) -> dict[str, list[object]]:
    return {
        dimension: [{"name": name(key), **_row(tally)} for key, tally in usage.ranked(dimension)[:MAX_ROWS]]
        for dimension in usage.tallies
    }


def count_unlisted(usage: Usage) -> int:
    return sum(max(0, len(tallies) - MAX_ROWS) for tallies in usage.tallies.values())


def _row(tally: Tally) -> dict[str, str | None]:
    row = {"events": tally.n, "cost_usd": tally.cost, "tokens": tally.tokens, "dur_ms": tally.dur_ms}
    latency = tally.latency() if tally.timed else {}
    return {key: None if figure is None else str(figure) for key, figure in (row | latency).items()}
