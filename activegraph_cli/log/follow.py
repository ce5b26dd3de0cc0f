"""Following a run: reading its events as they arrive."""

from __future__ import annotations

from activegraph_cli.errors import PurgedError
from activegraph_cli.log.model import END

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Event, Run


def watch(
    log: Log,
    run: Run,
    after: int,
    until: int = END,
    types: Collection[str] | None = None,
    actor: str | None = None,
    timeout_s: float | None = None,
) -> Iterator[Event | None]:
    """Events as they arrive, and None each time it has caught up. It ends when the run does."""
    for _ in log.pauses(timeout_s):
        # In this order, so that the last events of a run that ends meanwhile are still read.
        status = log.runs.status(run)
        if status == "purged":
            raise PurgedError(f"run {run.id} was purged")
        head = min(log.events.head(run), until)
        yield from log.events.read(run, after, head, types, actor)
        if status != "live" or head == until:
            return
        after = max(after, head)
        yield None
