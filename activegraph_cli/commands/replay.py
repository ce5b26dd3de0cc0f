"""The commands that look up recorded answers: `replay` and `cache-lookup`."""

from __future__ import annotations

from activegraph_cli.commands.declare import ARGV, WITH_RPC, Param, choice, command, run_option
from activegraph_cli.jsontext import Raw
from activegraph_cli.log import validate
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


@command(
    "replay",
    run_option(),
    Param(
        "--strict", "Compare the {type, payload} lines on stdin with the log, and exit 7 if they differ.", doors=ARGV
    ),
    example="events --run $R | active-graph replay --run $R --strict",
    reads_store=True,
    doors=WITH_RPC,
    lists="plan",
)
def replay(session: Session, run: str, strict: bool) -> Result:
    """Show which requests the log can answer, or check a stream against it.

    Payloads are compared by value, and a divergence gives the path, what was expected and what came.
    """
    from activegraph_cli.log import replay
    from activegraph_cli.log.draft import max_input_chars

    log, caller = session.log, session.caller
    if not strict:
        return replay.plan(log, Scope(session).visible_run(run))
    count = replay.compare(log, log.runs.get(run), caller.read, max_input_chars(session.settings), caller.progress)
    return {"ok": True, "events": count}


@command(
    "cache-lookup",
    Param("HASH", "A hash that emit printed.", lambda text: validate.digest(text, "hash"), required=True),
    choice("--by", "request|response|any", "Whose hash it is. The default is any.", default="any"),
    example="cache-lookup $HASH --by request",
    reads_store=True,
    doors=WITH_RPC,
)
def cache_lookup(session: Session, hash: bytes, by: str) -> Result:
    """Find a recorded response anywhere in the store."""
    for keyed in ("request", "response") if by == "any" else (by,):
        if found := session.log.events.cached_response(hash, keyed == "request"):
            return {"hit": True, "type": found.type, "seq": found.seq, "keyed": keyed, "payload": Raw(found.payload)}
    return {"hit": False}
