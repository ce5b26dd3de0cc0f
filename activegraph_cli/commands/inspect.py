"""The commands that say what happened in a run: `show` and `calls`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.commands.declare import (
    ARGV,
    EVERY_DOOR,
    LOCAL,
    PAUSE,
    WITH_RPC,
    Param,
    Text,
    choice,
    command,
    number,
    run_named,
)
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import dumps
from activegraph_cli.log import validate

if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_RUN_HELP = "The run. The default is AG_RUN, or else the last."


def _run_or_last(session: Session, run: str | None) -> Run:
    return session.log.runs.get(run or run_named(session, session.settings.run or validate.LAST))


@command(
    "show",
    Param("RUN", _RUN_HELP, validate.run_name),
    Param("--run RUN", "The same.", validate.run_name, name="named", doors=ARGV),
    example="show $R",
    reads_store=True,
    doors=EVERY_DOOR,
)
def show(session: Session, run: str | None, named: str | None) -> Result:
    """Say how a run stands, why it stopped, and how to resume it.

    It has the run's state and attempts, the call that failed with the end of its stderr, what waits for approval, the
    cost, and a command that resumes it from any folder.
    """
    from activegraph_cli.inspection.summary import summary_of

    if run and named:
        raise InvalidError("give either RUN or --run")
    return summary_of(session, _run_or_last(session, run or named))


@command(
    "calls",
    Param("--run RUN", _RUN_HELP, validate.run_name),
    number("SEQ", "Print this one in full.", 1),
    Param("--failed", "Only those that failed, or were started and never answered."),
    number("--since SEQ", "Only those after this seq.", default=0, field="since_seq"),
    number(
        "--limit N",
        "At most this many. The default is AG_LIMIT_DEFAULT, or all.",
        1,
        setting="limit_default",
        doors=WITH_RPC,
    ),
    Param("--follow", "Keep printing each call as it ends, until the run does.", doors=LOCAL),
    choice("--format", "json|text", "With SEQ: text, as in a terminal, or JSON.", doors=ARGV),
    example="calls --run $R",
    reads_store=True,
    doors=EVERY_DOOR,
    lists="calls",
)
def calls(
    session: Session,
    run: str | None,
    seq: int | None,
    failed: bool,
    since: int,
    limit: int | None,
    follow: bool,
    format: str | None,
) -> Result:
    """List a run's calls of tools and models, or print one in full.

    A row has the call's seq, name, outcome, time, tokens, cost and a glimpse. The outcome is ok, failed, running or
    unanswered. In full, a call has its whole request and response, its stderr, and for a model the conversation as it
    was sent. If files changed in its turn, a row names the first of those `files`, and in full it has their `diff`.
    """
    from activegraph_cli.inspection import listing
    from activegraph_cli.inspection.calls import Calls

    found = _run_or_last(session, run)
    if seq is None and format == "text":
        raise InvalidError("--format text needs the SEQ of one call")
    if seq is None:
        return (
            dumps(call.row()) if call else PAUSE
            for call in listing.listed(session, found, since, limit, failed, follow)
        )
    if failed or follow or since:
        raise InvalidError("SEQ does not go with --failed, --since or --follow")
    call = Calls(session, found).at(seq).in_full()
    return Text(listing.as_text(call)) if format == "text" else call
