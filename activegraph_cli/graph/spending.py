"""What a lineage has spent, counted from its events since the latest checkpoint."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from activegraph_cli.graph.checkpoints import Checkpoints
from activegraph_cli.log.model import REQUESTS, RESPONSES
from activegraph_cli.log.usage import figures_in

if TYPE_CHECKING:
    from activegraph_cli.graph.projection import Projection
    from activegraph_cli.log.model import Event, Run

MEASURES = ("events", "firings", "calls", "tokens", "cost", "time")


class Spending:
    """A run's use of each measure that a budget can limit.

    `cost` is in dollars. `time` is the seconds in firings and in calls outside them, so a pause costs nothing.
    """

    def __init__(self, projection: Projection, run: Run) -> None:
        self._projection = projection
        self._run = run
        self._checkpoints = kept = Checkpoints(projection, run, "spending", projection.log.events.head(run))
        self._used: dict[str, float] = json.loads(kept.figures) if kept.seq else dict.fromkeys(MEASURES, 0)

    def now(self) -> dict[str, float]:
        used = self._used
        for event in self._projection.log.events.read(self._run, int(used["events"])):
            self._count(event)
        self._checkpoints.offer(int(used["events"]), json.dumps(used))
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
