"""Committing many quick firings together, since a commit takes longer than a quick function does.

Such a function runs before its `behavior.started` is stored. If it turns out to be slow, or uses the store (which makes
it wait for that event), the batch so far is stored and the firing is started in the usual way. So every body sees the
log as if each firing had been committed by itself.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from activegraph_cli.errors import HeldError, InvalidError, MovedError, UnauthorizedError
from activegraph_cli.log.model import GRAPH_TYPES
from activegraph_cli.log.spool import Spool

if TYPE_CHECKING:
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.reactor.behavior import Behavior
    from activegraph_cli.reactor.firing import Firing
    from activegraph_cli.write.run_writer import RunWriter

PATIENCE_S = 0.01
_LONGEST_S = 0.05
_MOST_PROBATION = 256


class FiringBatch:
    """The firings that have run and are not stored yet, and a record of which behaviours are fit to be batched."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._firings: list[Firing] = []
        self._spool = Spool(folder)
        self._since = 0.0
        # By behaviour: how many firings in a row have gone well, and how many it takes to be trusted.
        self._streaks: dict[str, int] = {}
        self._probation: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self._firings)

    @property
    def has_waited_enough(self) -> bool:
        return bool(self._firings) and time.monotonic() - self._since > _LONGEST_S

    def trusts(self, behavior: Behavior) -> bool:
        """Whether the behaviour's next firing may be batched: it runs in a worker, has no view, and has done well
        lately.
        """
        is_plain = behavior.is_resident and not behavior.view
        return is_plain and self._streaks.get(behavior.name, 0) >= self._probation.get(behavior.name, 2)

    def note(self, behavior: Behavior, went_well: bool) -> None:
        """Count a firing's outcome. A setback after a short streak doubles the streak that the behaviour needs."""
        name, streak = behavior.name, self._streaks.get(behavior.name, 0)
        self._streaks[name] = streak + 1 if went_well else 0
        if not went_well and streak:
            probation = self._probation.get(name, 2)
            self._probation[name] = 2 if streak > 4 * probation else min(2 * probation, _MOST_PROBATION)

    def add(self, firing: Firing, drafts: list[Draft]) -> None:
        self._since = self._since if self._firings else time.monotonic()
        self._firings.append(firing)
        self._spool.extend(drafts)

    def store(self, writer: RunWriter, unmoved_since: int) -> tuple[list[Firing], int]:
        """Commit the batch and empty it. Returns its firings, and the last seq written.

        That seq is 0 if nothing was stored, because the graph has moved or one firing would be held or refused. The
        caller then commits them one by one.
        """
        firings, spool, self._firings, self._spool = self._firings, self._spool, [], Spool(self._folder)
        try:
            return firings, writer.write_judged(
                spool, durable=False, premises=[(unmoved_since, GRAPH_TYPES)]
            ).last_seq or 0
        except (HeldError, InvalidError, MovedError, UnauthorizedError):
            return firings, 0
