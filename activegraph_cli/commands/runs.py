"""The commands that start, fork, end and list runs."""

from __future__ import annotations

from activegraph_cli.commands.declare import (
    ARGV,
    EVERY_DOOR,
    WITH_RPC,
    Param,
    Text,
    choice,
    command,
    number,
    run_option,
)
from activegraph_cli.errors import BusyError, InvalidError, PurgedError
from activegraph_cli.jsontext import dumps
from activegraph_cli.log import validate
from activegraph_cli.log.model import APPLIED, RULE_TYPES, STATUSES
from activegraph_cli.settings import duration
from activegraph_cli.snapshots.presence import has_snapshots
from activegraph_cli.write import lifecycle
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session

_STATES = ("running", "stopped", "held", "idle", *STATUSES[1:])
_GOAL = Param("--goal TEXT", "What the run is for, up to 4 KiB.", default="")
_TAGS = Param("--tags JSON", "A JSON array, by which `runs --tag` finds the run.", kind="array")
_CLOSE_PARENT = Param("--close-parent", "End the parent, with the status forked.")


def _answer(text: str) -> tuple[int, str]:
    seq, equals, answer = text.partition("=")
    if not (equals and seq.isascii() and seq.isdigit() and 0 < len(seq.lstrip("0")) < 19):
        raise ValueError("a call's seq, = and its answer, such as 4=stormy or 4=@answer.txt")
    return int(seq), answer


@command(
    "run-start",
    _GOAL,
    _TAGS,
    Param("--parent RUN", "Start as a fork of this run.", validate.run_name),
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
        return fork(session, parent, at_seq, [], None, False, goal, tags, close_parent)
    if parent is not None or at_seq is not None or close_parent:
        raise InvalidError("a fork needs both --parent and --at-seq")
    run = lifecycle.start(session, goal, tags)
    return {"run": run.id, "rid": run.rid}


@command(
    "fork",
    Param("RUN", "The parent. It may have ended.", validate.run_name, required=True),
    number("SEQ", "The last of the parent's events that the fork shares, from 0. Or give --answer."),
    Param(
        "--answer SEQ=TEXT",
        "The call at SEQ gets this answer instead. SEQ=@FILE reads it.",
        _answer,
        repeats=True,
        doors=ARGV,
    ),
    Param(
        "--answer-text SEQ=TEXT",
        "The call at SEQ gets this answer instead.",
        _answer,
        field="answer",
        doors=("python", "rpc", "mcp"),
    ),
    Param("--take-key", "The parent's key names the fork from now on, and the parent ends as forked."),
    _CLOSE_PARENT,
    _GOAL,
    _TAGS,
    example="fork $R 2",
    doors=EVERY_DOOR,
)
def fork(
    session: Session,
    run: str,
    seq: int | None,
    answer: list[tuple[int, str]],
    answer_text: tuple[int, str] | None,
    take_key: bool,
    goal: str,
    tags: str | None,
    close_parent: bool,
) -> Result:
    """Branch off a run at any event, or with another answer to one call.

    Nothing is copied, so it costs the same at any size. The fork goes on from SEQ + 1, and inherits the graph,
    the recorded answers and what has fired. With --answer it goes on from that call, and keeps the calls that ran
    beside it. `resume` in the result is then the command that runs the script on it. So it is for any fork of a run
    with snapshots, which goes on in a folder of its own, with the files as they were then.
    """
    planned, given = None, answer[0] if answer else answer_text
    if len(answer or ()) > 1:
        raise InvalidError("a fork changes one answer", hint="what follows it is made anew; fork the fork for the next")
    if (seq is None) == (given is None):
        raise InvalidError(
            "give either SEQ or --answer" if given else "SEQ is missing", hint="--answer finds its own seq"
        )
    _require_no_way_round_limits(session, run, seq, bool(given), take_key)
    if given:
        from activegraph_cli.resume.answered_fork import AnsweredFork

        is_file = answer and given[1].startswith("@")
        data = session.read_bytes(given[1][1:], "the answer") if is_file else given[1].encode()
        planned = AnsweredFork(session, session.log.runs.get(run), given[0], data)
    if take_key:
        from activegraph_cli.resume import run_names

        tags = run_names.with_key_of(session.log, parent := session.log.runs.get(run), tags)
        if session.log.is_leased(parent, "exec"):
            raise BusyError(f"a script is running on {run}, so its key cannot be taken")
        close_parent = True  # or it would wait for ever in alerts and inboxes, and could do the job a second time
    at_seq = planned.at_seq if planned else seq or 0
    child = lifecycle.fork(session, run, at_seq, goal, tags, close_parent)
    result: dict[str, object] = {"run": child.id, "rid": child.rid, "forked_from": run, "at_seq": at_seq}
    if planned:
        planned.fill(child)
        result |= {"call": planned.call, "kept": planned.kept}
    if planned or has_snapshots(session.log, child):
        from activegraph_cli.resume.fork_line import line_for_fork

        result["resume"] = line_for_fork(session, child)
    if take_key:
        run_names.take_key(session, child)
    return result


def _require_no_way_round_limits(session: Session, run: str, seq: int | None, has_answer: bool, take_key: bool) -> None:
    """An agent may fork, but not so as to settle a call, take over a job, or leave rules or a used approval behind."""
    scope = Scope(session)
    if has_answer or take_key:
        scope.require_operator("give a call another answer" if has_answer else "take a run's key")
        return
    try:
        parent = session.log.runs.get(run)
    except PurgedError:
        return  # the fork says so
    if session.log.events.last(parent, (*RULE_TYPES, APPLIED)):
        from activegraph_cli.write.fork_limits import limit_left_behind

        if limit := limit_left_behind(session, scope.visible_run(run), seq or 0):
            scope.require_operator(f"fork run {run} from before {limit}")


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
    choice("--state", "|".join(_STATES), "Only runs in this state.", repeats=True),
    Param("--idle AGE", "Only unfinished runs that have done nothing for this long, such as 2h.", duration),
    number("--limit N", "Only the newest N.", 1, doors=WITH_RPC),
    Param("--tree", "Draw each fork below its parent, as text.", doors=ARGV),
    Param("--json", "Print JSON in a terminal too. With --tree, each line also has `depth`.", doors=ARGV),
    example="runs --state stopped --state held --limit 10",
    reads_store=True,
    doors=EVERY_DOOR,
    lists="runs",
)
def runs(
    session: Session,
    status: str | None,
    tag: str | None,
    state: list[str],
    idle: int | None,
    limit: int | None,
    tree: bool,
    json: bool,
) -> Result:
    """List the runs, oldest first, each with its state, last activity and cost.

    A live run is `running` while a script, a react or a call is at work on it, and `held` if it waits for a person.
    It is `stopped` if its script failed or was killed, and otherwise `idle`. An ended run's state is its status.
    In a tree, a fork whose parent is filtered out hangs below its nearest ancestor that is not.
    """
    from activegraph_cli.inspection.states import listed

    chosen = listed(session, status, tag, state, idle, limit)
    if not tree:
        return map(dumps, chosen)
    from activegraph_cli.pictures import family

    members = family.in_tree_order(session.log.runs, chosen)
    if json:
        return (dumps(member.summary | {"depth": member.depth}) for member in members)
    return Text(family.lines(members))
