"""Whether there are any snapshots. Everyday commands ask this before they import the rest."""

from __future__ import annotations

from activegraph_cli.log.model import END

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run


def has_snapshots(log: Log, run: Run) -> bool:
    """Whether the run or an ancestor has taken one, even after the run was forked from it."""
    return any(next(log.snapshots.entries(part.rid, 0, END), None) for part in reversed(run.slices))
