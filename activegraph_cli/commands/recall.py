"""The command `recall`."""

from __future__ import annotations

from activegraph_cli.commands.declare import ARGV, EVERY_DOOR, LOCAL, Param, Text, choice, command, number
from activegraph_cli.errors import InvalidError, NotFoundError, StorageError
from activegraph_cli.log import validate
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.log.model import Run, Slice
    from activegraph_cli.session import Session


def _field(text: str) -> tuple[str, str]:
    path, equals, value = text.partition("=")
    if not (path and equals):
        raise ValueError("a path in the payload and its value, such as data.user=ann")
    return path, value


@command(
    "recall",
    Param("--run RUN", "The run. The default is AG_RUN.", validate.run_name, setting="run"),
    Param("QUERY", "Any text, such as a question. No character in it is an operator.", required=True),
    number(
        "--budget TOKENS", "The bound on the output, at 4 bytes a token. The default is 2000.", 1, 10**6, default=2000
    ),
    Param("--type TYPE", "Only events of this type.", validate.event_type),
    # Each choice of these gets an index of its own, which a client must not be able to make without end.
    Param("--only PATH=VALUE", "Only events whose payload has this value there.", _field, repeats=True, doors=LOCAL),
    number("--at SEQ", "The answer as it was after this event."),
    Param("--all-runs", "Search every run instead of one. Each item then names its run."),
    choice("--format", "json|text", "Print JSON, the default, or text for a prompt.", default="json", doors=ARGV),
    example="recall --run $R 'which task blocks another?' --budget 500",
    reads_store=True,
    doors=EVERY_DOOR,
    lists="items",
)
def recall(
    session: Session,
    run: str | None,
    query: str,
    budget: int,
    type: str | None,
    only: list[tuple[str, str]],
    at: int | None,
    all_runs: bool,
    format: str,
) -> Result:
    """Print the events that bear on a query, with their neighbours, within a budget.

    Items are {seq, score, type, payload}, in log order. A payload that is too large is cut down to the parts that
    match, and its item has "truncated". With AG_EMBEDDINGS, events are also found by their meaning.
    """
    from activegraph_cli.recall.passage import Selection
    from activegraph_cli.recall.recall import recall

    if all_runs and at is not None:
        raise InvalidError("--at does not go with --all-runs, since a seq belongs to one run")
    sources = _every_run(session) if all_runs else [_lineage(session, run, at)]
    lines = recall(
        session.projection,
        session.settings,
        sources,
        Selection(type, only),
        query,
        budget_tokens=budget,
        as_text=format == "text",
        names_runs=all_runs,
    )
    return Text(lines) if format == "text" else lines


def _lineage(session: Session, run_id: str | None, at: int | None) -> tuple[Run, list[Slice]]:
    if run_id is None:
        raise InvalidError("the run is missing", hint="give --run, set AG_RUN, or search them all with --all-runs")
    run = Scope(session).visible_run(run_id)
    head = session.log.events.head(run)
    if at is not None and at > head:
        raise InvalidError(f"at must be from 0 to {head}, the run's last seq, not {at}")
    return run, run.slices_in(0, head if at is None else at)


def _every_run(session: Session) -> list[tuple[Run, list[Slice]]]:
    """Every run that can be read, each with only its own events, so that what forks share counts once."""
    sources = []
    for summary in session.log.runs.summaries(None, None):
        try:
            if summary["status"] != "purged":
                run = Scope(session).visible_run(str(summary["run"]), alone=True)
                sources.append((run, run.slices_in(run.own.after, session.log.events.head(run))))
        except (NotFoundError, StorageError) as error:
            session.warn(f"run {summary['run']} is left out: {error}")
    return sources
