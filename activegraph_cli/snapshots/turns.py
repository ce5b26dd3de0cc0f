"""Taking a snapshot at each turn of a tool loop."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session


class TurnSnapshots:
    """The snapshots of one attempt."""

    def take(self, session: Session, run: Run, seq: int) -> None:
        """Keep the files as they are for the request at `seq`, which is written and is about to be sent."""
