"""The commands that erase runs: `purge` and `segment-rewrite`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.commands.declare import Param, command, run_option
from activegraph_cli.log import validate

if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


@command(
    "purge",
    run_option(),
    Param("--with-forks", "Erase its forks, and theirs, too. Sealed segments are rewritten at once."),
    Param("--dry-run", "Print the plan, and change nothing."),
    example="purge --run $R --with-forks --dry-run",
)
def purge(session: Session, run: str, with_forks: bool, dry_run: bool) -> Result:
    """Erase a run: its events, goal, tags and graph.

    It frees the run's key, also one that is remembered of a run that retention has erased. In a sealed segment
    the run is only marked (mode tombstone), and maintain or segment-rewrite removes its bytes. If a reader keeps
    the erasure from finishing, the exit status is 4, and a second try finishes it.
    """
    from activegraph_cli.upkeep import purge

    if session.settings.url:
        from activegraph_cli.upkeep.postgres import purge_shared

        return purge_shared(session, run, with_forks, dry_run)
    return purge.plan(session.sqlite_log().files, run, with_forks) if dry_run else purge.purge(session, run, with_forks)


@command(
    "segment-rewrite",
    Param("RUN", "A run in a sealed segment. It need not have been purged yet.", validate.run_name, required=True),
    example="segment-rewrite $SEALED_RUN",
)
def segment_rewrite(session: Session, run: str) -> Result:
    """Erase a run from its sealed segment.

    The segment is written anew, without this run and any other that was purged.
    """
    from activegraph_cli.upkeep.purge import rewrite

    return rewrite(session, run)
