"""The commands for changes that wait for approval: `propose`, `pending`, `approve` and `reject`."""

from __future__ import annotations

from activegraph_cli.commands.declare import EVERY_DOOR, LOCAL, Param, command, run_option
from activegraph_cli.errors import HeldError, InvalidError
from activegraph_cli.jsontext import dumps
from activegraph_cli.log import validate
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session

_MAX_REASON_CHARS = 4096


def _patch_id(text: str) -> str:
    if text[:1] != "p" or not (text.isascii() and text[1:].isdigit()):
        raise ValueError("a patch id such as p1")
    return text


def _person(text: str) -> str:
    if not (text.strip() and text.isprintable() and len(text) <= 128):
        raise ValueError("a name of 1 to 128 characters")
    return text


def _reason(text: str) -> str:
    if len(text) > _MAX_REASON_CHARS:
        raise ValueError(f"at most {_MAX_REASON_CHARS} characters")
    return text


_PATCH = Param("PATCH", "Such as p1.", _patch_id, required=True)


@command(
    "propose",
    run_option(),
    Param("--reason TEXT", "Why, for whoever is to approve it.", _reason, default=""),
    Param("--type TYPE", "With --payload, the one event to propose. Otherwise batch lines are read from stdin."),
    Param("--payload JSON", "As for emit.", kind="object", from_file=True),
    Param(
        "--actor ACTOR", "The author: the actor of each event that names none. The default is runtime.", validate.actor
    ),
    Param("--idem KEY", "With --type: a retry with this key proposes nothing new."),
    example="""propose --run $R --reason "it is done" --actor agent \\
    --type object.updated --payload '{"id":"task#1","patch":{"status":"done"}}'""",
    doors=EVERY_DOOR,
    stdin="events",
)
def propose(
    session: Session, run: str, reason: str, type: str | None, payload: str | None, actor: str | None, idem: str | None
) -> Result:
    """Hold a change for approval, whether or not a policy asks for that.

    It must still meet the run's schemas and policies. Inside a behaviour's body, it holds the body's whole output.
    """
    from activegraph_cli.write.propose import propose

    if (type is None) != (payload is None) or (idem and not type):
        raise InvalidError("give both --type and --payload, or else batch lines on stdin")
    try:
        held = propose(session, session.log.runs.get(run), reason, actor, (type, payload or "", idem) if type else None)
    except HeldError as error:
        return error.result or {}
    return {"run": run, "patch": None} | ({"status": "applied", "idem_replayed": True} if held else {"deferred": True})


@command(
    "pending",
    Param("--run RUN", "The run. The default is AG_RUN.", validate.run_name, setting="run"),
    Param("--all-runs", "List those of every live run instead."),
    Param("--all", "List the settled ones too."),
    example="pending --run $R",
    reads_store=True,
    doors=EVERY_DOOR,
    lists="patches",
)
def pending(session: Session, run: str | None, all_runs: bool, all: bool) -> Result:
    """List the patches that wait for approval, each with its diff."""
    from activegraph_cli.write.approve import listed, listed_in_all_runs

    if all_runs:
        return map(dumps, listed_in_all_runs(session, all))
    if run is None:
        raise InvalidError("--run is missing", hint="give it, set AG_RUN, or list them all with --all-runs")
    session.log.runs.get(run)
    return map(dumps, listed(session, run, all))


@command(
    "approve",
    run_option(),
    _PATCH,
    Param("--by NAME", "Who agrees. It cannot be the author.", _person, required=True),
    example="""propose --run $R --type object.removed --payload '{"id":"task#2"}' &&
    active-graph approve --run $R p1 --by reviewer""",
    doors=LOCAL,
)
def approve(session: Session, run: str, patch: str, by: str) -> Result:
    """Apply a held patch.

    Its events follow `patch.applied`, and must still meet the run's other policies. If what it changes has changed
    meanwhile, it is rejected as a conflict, and the exit status is 1. An approved call may be made once.
    A script under exec and the commands that it runs cannot approve.
    """
    from activegraph_cli.write.approve import approve_patch
    from activegraph_cli.write.policy.patches import patches_of

    found = patches_of(session.log.events, session.log.runs.get(run)).get(patch)
    if not (found and found.was_settled_by_script):  # then it writes nothing, and a resume only passes that step
        Scope(session).require_operator("approve a patch")
    return approve_patch(session, run, patch, by)


@command(
    "reject",
    run_option(),
    _PATCH,
    Param("--reason TEXT", "Why not.", _reason, default=""),
    Param("--by NAME", "Who rejects it.", _person),
    example="""propose --run $R --type object.removed --payload '{"id":"task#2"}' &&
    active-graph reject --run $R p1 --reason "it is still needed" """,
    doors=LOCAL,
)
def reject(session: Session, run: str, patch: str, reason: str, by: str | None) -> Result:
    """Turn a held patch down."""
    from activegraph_cli.write.approve import reject_patch

    Scope(session).require_no_body("reject a patch")
    return reject_patch(session, run, patch, by, reason)
