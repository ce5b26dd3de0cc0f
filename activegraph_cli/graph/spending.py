"""What a lineage has spent, counted from its events since the latest checkpoint."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from activegraph_cli.graph.checkpoints import Checkpoints
from activegraph_cli.log.model import CHARGED, REQUESTS, RESPONSES
from activegraph_cli.log.usage import figures_in

if TYPE_CHECKING:
    from activegraph_cli.graph.projection import Projection
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Event, Run

MEASURES = ("events", "firings", "calls", "tokens", "cost", "time")
# A fork's events stay its own.
CHARGED_MEASURES = MEASURES[1:]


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
            _count(used, self._projection.log, self._run, event)
        self._checkpoints.offer(int(used["events"]), json.dumps(used))
        return used | {"cost": round(used["cost"], 10), "time": round(used["time"], 3)}


def spent_by(log: Log, fork: Run) -> dict[str, float]:
    """What a fork has spent beyond what it inherits, by each measure that is charged and that it has used."""
    used = dict.fromkeys(MEASURES, 0.0) | {"firings": 0, "calls": 0, "tokens": 0}
    for event in log.events.read(fork, fork.own.after):
        _count(used, log, fork, event)
    return {name: used[name] for name in CHARGED_MEASURES if used[name]}


def _count(used: dict[str, float], log: Log, run: Run, event: Event) -> None:
    used["events"] = event.seq
    used["calls"] += event.type in REQUESTS
    if event.type == "behavior.started":
        used["firings"] += 1
    elif event.type == "behavior.completed":
        if event.caused_by:
            used["time"] += max(event.ts_ms - log.events.at(run, event.caused_by).ts_ms, 0) / 1000
    elif event.type == CHARGED:
        for name, amount in json.loads(event.payload).items():
            if name in CHARGED_MEASURES and type(amount) in (int, float):  # an imported one may hold anything
                used[name] += max(amount, 0)
    elif event.ctx:
        figures = figures_in(event.ctx)
        used["tokens"] += max(figures.tokens or 0, 0)
        used["cost"] += max(figures.cost_usd or 0.0, 0)
        if event.type in RESPONSES and event.actor == "runtime":  # in a firing, the behaviour is the actor
            used["time"] += max(figures.dur_ms or 0, 0) / 1000
