"""The commands that register behaviours, and `react`, which fires them."""

from __future__ import annotations

from activegraph_cli.commands.declare import LOCAL, WITH_RPC, Param, command, number, run_option
from activegraph_cli.errors import Error, HeldError, InvalidError
from activegraph_cli.jsontext import dumps
from activegraph_cli.log import validate
from activegraph_cli.reactor.behavior import Behavior
from activegraph_cli.settings import MAX_JOBS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


def _name(text: str) -> str:
    return validate.word(text, "name")


@command(
    "behavior-add",
    Param("--name NAME", "Its name. One that is taken is replaced.", _name, required=True),
    Param("--on TYPE", "The event type to react to.", lambda text: validate.event_type(text, "on"), required=True),
    Param("--match PATTERN", "The shape to look for. See `help patterns`."),
    Param("--where SQL", "A condition on the matched objects."),
    Param("--absent EDGE", "An edge that must not exist, such as q-[:answered_by]->.", repeats=True),
    Param("-- ARGV...", "The body: a program and its arguments, started without a shell."),
    example="""behavior-add --name noter --on object.created --match '(t:task)' \\
    -- echo '{"type":"x.seen","payload":{}}'""",
    doors=LOCAL,
)
def behavior_add(
    session: Session, name: str, on: str, match: str | None, where: str | None, absent: list[str], argv: list[str]
) -> Result:
    """Register a behaviour, for every run in the store.

    With a pattern, --on object.created or relation.created fires once for each distinct match, whichever event
    completed it. Otherwise it fires for each event of that type: once, or once for each match that contains
    the object which the event names. The body reads {key, seq, bind, event?} on stdin, and prints batch lines.
    """
    behavior = Behavior.new(name, on, match, where, absent, argv)
    session.open_log(create=True).behaviors.put(behavior.row)
    if on == "run.ended":
        session.warn("it will never fire, since react does not work on a run that has ended")
    if on == "object.removed" and match:
        session.warn("it will never fire, since no match contains a removed object: leave --match out")
    return behavior.described()


@command("behaviors", example="behaviors", reads_store=True, doors=WITH_RPC, lists="behaviors")
def behaviors(session: Session) -> Result:
    """List the behaviours, by name."""
    return [dumps(Behavior(row).described()) for row in session.log.behaviors.rows()]


@command(
    "behavior-remove",
    Param("--name NAME", "The behaviour to remove.", _name),
    Param("--all", "Remove every behaviour."),
    example="behavior-remove --all",
    doors=LOCAL,
)
def behavior_remove(session: Session, name: str | None, all: bool) -> Result:
    """Remove one behaviour, or all. What they wrote stays in the log."""
    if all == (name is not None):
        raise InvalidError("give either --name or --all")
    if not session.log.behaviors.remove(name) and name:
        raise InvalidError(f"there is no behaviour {name}", hint="`active-graph behaviors` lists them")
    return {"removed": name or "all"}


@command(
    "react",
    run_option(),
    Param("--once", "Stop after one round."),
    number(
        "--max-rounds N", "Stop after this many. The default is AG_REACT_MAX_ROUNDS.", 1, setting="react_max_rounds"
    ),
    Param("--retry-failed", "Run the firings that failed before once more."),
    Param("--strict", "Exit 1 if a body failed or the run did not settle, 6 at its budget, and 8 if a body is held."),
    number(
        "--jobs N", "Run this many bodies side by side. They are committed in a fixed order.", 1, MAX_JOBS, default=1
    ),
    Param("--watch", "Keep reacting to new events, until the run ends, or does not settle.", doors=("cli",)),
    example="react --run $R --strict",
    # Bodies need the caller's environment and signals, which the shell library's resident process lacks.
    doors=("cli", "python", "rpc", "mcp"),
)
def react(
    session: Session, run: str, once: bool, max_rounds: int, retry_failed: bool, strict: bool, jobs: int, watch: bool
) -> Result:
    """Fire behaviours, round after round, until none is due.

    A body's output is stored whole, or not at all if it fails. A firing that a crash cut short runs again.
    In the result, `failed` counts the bodies that failed this time, and `quiesced` says that nothing is left.
    `held` counts those that wait for approval, and `budget` names the limit that stopped the work.
    """
    from activegraph_cli.reactor.reactor import Reactor

    if once and watch:
        raise InvalidError("give either --once or --watch")
    reactor = Reactor(session, session.log.runs.get(run), jobs)
    reactor.react(1 if once else max_rounds, retry_failed, watch)
    result: dict[str, object] = {
        "run": run,
        "rounds": reactor.rounds,
        "fired": reactor.fired,
        "quiesced": reactor.quiesced,
        "failed": reactor.failed,
    }
    result |= {name: value for name, value in (("held", reactor.held), ("budget", reactor.budget)) if value}
    if strict and reactor.budget:
        from activegraph_cli.write.budget import refusal

        raise refusal(run, reactor.budget, result)
    if strict and reactor.failed:
        hint = "`react --retry-failed` runs them again"
        raise Error(f"{reactor.failed} of {reactor.fired} firings failed", hint=hint, result=result)
    if strict and reactor.held:
        hint = f"`active-graph pending --run {run}` lists what to settle; then react again"
        raise HeldError(f"{reactor.held} of {reactor.fired} firings wait for approval", hint=hint, result=result)
    if strict and not reactor.quiesced:
        raise Error(f"the run had not settled after round {reactor.rounds}", result=result)
    return result
