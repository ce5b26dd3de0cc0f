"""What a lineage has spent, counted from its events.

The projection keeps running totals, so only new events are read.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.graph.snapshot import visible
from activegraph_cli.log.model import REQUESTS, RESPONSES
from activegraph_cli.log.usage import figures_in

if TYPE_CHECKING:
    from activegraph_cli.graph.projection import Projection
    from activegraph_cli.log.model import Event, Run

MEASURES = ("events", "firings", "calls", "tokens", "cost", "time")
_EVENTS_PER_TOTAL = 500


class Spending:
    """A run's use of each measure that a budget can limit.

    `cost` is in dollars. `time` is the seconds in firings and in calls outside them, so a pause costs nothing.
    """

    def __init__(self, projection: Projection, run: Run) -> None:
        self._projection = projection
        self._run = run
        sql = f"SELECT max(seq), firings, calls, tokens, cost, time {visible('spending')}"
        (row,) = projection.graph(run).rows(sql)
        self._used: dict[str, float] = {name: value or 0 for name, value in zip(MEASURES, row, strict=True)}
        self._kept_at = self._used["events"]

    def now(self) -> dict[str, float]:
        used = self._used
        for event in self._projection.log.events.read(self._run, int(used["events"])):
            self._count(event)
        if used["events"] - self._kept_at >= _EVENTS_PER_TOTAL:
            self._kept_at = used["events"]
            sql = "INSERT OR IGNORE INTO spending VALUES (?, ?, ?, ?, ?, ?, ?)"
            rid = self._run.slices_in(0, int(used["events"]))[-1].rid
            self._projection.write(self._projection.graph(self._run), sql, [(rid, *used.values())])
        return used | {"cost": round(used["cost"], 10), "time": round(used["time"], 3)}

    def _count(self, event: Event) -> None:
        used = self._used
        used["events"] = event.seq
        used["calls"] += event.type in REQUESTS
        if event.type == "behavior.started":
            used["firings"] += 1
        elif event.type == "behavior.completed":
            if event.caused_by:
                used["time"] += (
                    max(event.ts_ms - self._projection.log.events.at(self._run, event.caused_by).ts_ms, 0) / 1000
                )
        elif event.ctx:
            figures = figures_in(event.ctx)
            used["tokens"] += max(figures.tokens or 0, 0)
            used["cost"] += max(figures.cost_usd or 0.0, 0)
            if event.type in RESPONSES and event.actor == "runtime":  # in a firing, the behaviour is the actor
                used["time"] += max(figures.dur_ms or 0, 0) / 1000
