"""The commands that start, fork, end and list runs."""

from __future__ import annotations

from activegraph_cli.commands.declare import ARGV, EVERY_DOOR, Param, Text, choice, command, number, run_option
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import dumps
from activegraph_cli.log import validate
from activegraph_cli.log.model import STATUSES
from activegraph_cli.write import lifecycle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session

_GOAL = Param("--goal TEXT", "What the run is for, up to 4 KiB.", default="")
_TAGS = Param("--tags JSON", "A JSON array, by which `runs --tag` finds the run.", kind="array")
_CLOSE_PARENT = Param("--close-parent", "End the parent, with the status forked.")


@command(
    "run-start",
    _GOAL,
    _TAGS,
    Param("--parent RUN", "Start as a fork of this run.", validate.run_id),
    number("--at-seq SEQ", "The last of the parent's events that the fork shares."),
    _CLOSE_PARENT,
    example="""run-start --goal "pick a database" --tags '["demo"]'""",
    doors=EVERY_DOOR,
)
def run_start(
    session: Session, goal: str, tags: str | None, parent: str | None, at_seq: int | None, close_parent: bool
) -> Result:
    """Start a run, and create the store if there is none."""
    if parent is not None and at_seq is not None:
        return fork(session, parent, at_seq, goal, tags, close_parent)
    if parent is not None or at_seq is not None or close_parent:
        raise InvalidError("a fork needs both --parent and --at-seq")
    run = lifecycle.start(session, goal, tags)
    return {"run": run.id, "rid": run.rid}


@command(
    "fork",
    Param("RUN", "The parent. It may have ended.", validate.run_id, required=True),
    number("SEQ", "The last of the parent's events that the fork shares, from 0.", required=True),
    _CLOSE_PARENT,
    _GOAL,
    _TAGS,
    example="fork $R 2",
    doors=EVERY_DOOR,
)
def fork(session: Session, run: str, seq: int, goal: str, tags: str | None, close_parent: bool) -> Result:
    """Branch off a run at any event.

    Nothing is copied, so it costs the same at any size. The fork goes on from SEQ + 1, and inherits the graph,
    the recorded answers and what has fired.
    """
    child = lifecycle.fork(session, run, seq, goal, tags, close_parent)
    return {"run": child.id, "rid": child.rid, "forked_from": run, "at_seq": seq}


@command(
    "run-end",
    run_option(),
    choice("--status", "done|failed", "How it ended. The default is done.", default="done"),
    example="run-end --run $R",
    doors=EVERY_DOOR,
)
def run_end(session: Session, run: str, status: str) -> Result:
    """End a run. It can still be read and forked.

    Inside a behaviour's body, the run ends once the body has succeeded.
    """
    ended = lifecycle.end(session, session.log.runs.get(run), lifecycle.ending(status))
    return {"run": run, "status": status} if ended else {"run": run, "status": status, "deferred": True}


@command(
    "runs",
    choice("--status", "|".join(STATUSES), "Only runs with this status."),
    Param("--tag TAG", "Only runs with this tag."),
    Param("--tree", "Draw each fork below its parent, as text.", doors=ARGV),
    Param("--json", "Print JSON in a terminal too. With --tree, each line also has `depth`.", doors=ARGV),
    example="runs --status live",
    reads_store=True,
    doors=EVERY_DOOR,
    lists="runs",
)
def runs(session: Session, status: str | None, tag: str | None, tree: bool, json: bool) -> Result:
    """List the runs, oldest first.

    In a tree, a fork whose parent is filtered out hangs below its nearest ancestor that is not.
    """
    if not tree:
        return map(dumps, session.log.runs.summaries(status, tag))
    from activegraph_cli.pictures import family

    members = family.in_tree_order(session.log.runs, status, tag)
    if json:
        return (dumps(member.summary | {"depth": member.depth}) for member in members)
    return Text(family.lines(members))
