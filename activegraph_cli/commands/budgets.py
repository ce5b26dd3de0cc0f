"""The command `budget`."""

from __future__ import annotations

from activegraph_cli.commands.declare import LOCAL, Param, command, number, run_option
from activegraph_cli.settings import seconds
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


def _dollars(text: str) -> float:
    try:
        return seconds(text)
    except ValueError:
        raise ValueError("a number of dollars, at most 1000000") from None


@command(
    "budget",
    run_option(),
    number("--events N", "The most events."),
    number("--firings N", "The most firings."),
    number("--calls N", "The most calls of tools and models. One that is served does not count."),
    number("--tokens N", "The most tokens."),
    Param("--cost USD", "The most dollars. A model without a price is then refused.", _dollars, kind="number"),
    Param("--time S", "The most seconds in firings and calls.", seconds, kind="number"),
    Param("--clear", "Drop the limits that are not given here."),
    example="budget --run $R --firings 100 --cost 2.50",
    doors=LOCAL,
)
def budget(session: Session, run: str, clear: bool, **given: float | None) -> Result:
    """Show what a run has spent, and set its limits.

    Both are counted from the log, so they survive a restart, and a fork inherits them. Reaching a limit is the
    event `budget.exhausted`: react stops, and a call or an event that does not fit exits 6. A script under exec
    may set and lower limits, and cannot raise or drop one.
    """
    from activegraph_cli.write.budget import Budget
    from activegraph_cli.write.budget_setting import set_limits

    if (limits := {name: limit for name, limit in given.items() if limit is not None}) or clear:
        set_limits(session, run, limits, keep_others=not clear)
    return Budget(session, Scope(session).visible_run(run)).described()
