"""The commands `promote` and `rollback`."""

from __future__ import annotations

from activegraph_cli.commands.declare import WITH_RPC, Param, command, number, run_option
from activegraph_cli.log import validate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session

_DRY_RUN = Param("--dry-run", "Show what would change, and write nothing.")
_ACTOR = Param("--actor ACTOR", "Who did it. The default is runtime.", default="runtime")


@command(
    "promote",
    Param("FORK", "The fork whose changes go to its parent.", validate.run_name, required=True),
    _DRY_RUN,
    _ACTOR,
    example="promote $B --dry-run",
    doors=WITH_RPC,
)
def promote(session: Session, fork: str, dry_run: bool, actor: str) -> Result:
    """Merge a fork's graph changes into its parent, all or nothing.

    The merge is three-way and by field. New objects are numbered afresh, and their edges follow them. If there
    are conflicts, the result lists them, nothing is written, and the exit status is 1. Promoting again merges
    only what the fork has done since.
    """
    from activegraph_cli.branches.promote import promote

    return promote(session, fork, actor=actor, dry_run=dry_run)


@command(
    "rollback",
    run_option(),
    number("--to SEQ", "The graph is to be as it was after this event.", required=True),
    _DRY_RUN,
    _ACTOR,
    example="rollback --run $R --to 2",
    doors=WITH_RPC,
)
def rollback(session: Session, run: str, to: int, dry_run: bool, actor: str) -> Result:
    """Return a run's graph to an earlier state, all or nothing.

    It appends ordinary graph events, so the history stays, and a rollback can itself be rolled back. Removed
    objects come back under their ids, and edges with their data.
    """
    from activegraph_cli.branches.rollback import rollback

    return rollback(session, run, to, actor=actor, dry_run=dry_run)
