"""The commands that add up usage: `stats` and `insights`."""

from __future__ import annotations

from activegraph_cli.commands.declare import EVERY_DOOR, WITH_RPC, Param, command, number
from activegraph_cli.log import validate
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


@command("stats", example="stats", reads_store=True, doors=WITH_RPC)
def stats(session: Session) -> Result:
    """Count the store's events, runs and blobs, and its calls by model and tool.

    `n` counts events, of which a call has two. `unpriced` counts the answers of models that have no cost.
    """
    return session.log.usage(None).stats()


@command(
    "insights",
    Param(
        "--run RUN", "Only this run, with what it inherits. The default is AG_RUN.", validate.run_name, setting="run"
    ),
    number("--limit N", "At most this many models, and tools. The default is 50.", 1, 10000, default=50),
    example="insights --run $R",
    reads_store=True,
    doors=EVERY_DOOR,
)
def insights(session: Session, run: str | None, limit: int) -> Result:
    """Add up cost, tokens and time, for a run or the whole store.

    The figures come from ctx.estimated_cost_usd, ctx.dur_ms and ctx.usage: its total_tokens, or else its input_tokens
    and output_tokens. `n` counts events, and `unpriced` the answers of models that the cost leaves out.
    """
    return session.log.usage(Scope(session).visible_run(run) if run else None).insights(run or "store", limit)
