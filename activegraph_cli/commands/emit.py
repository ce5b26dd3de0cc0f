"""The commands that append events: `emit` and `emit-batch`."""

from __future__ import annotations

from activegraph_cli.commands.declare import ARGV, EVERY_DOOR, Param, command, number, run_option
from activegraph_cli.log.draft import draft_from_text
from activegraph_cli.log.model import RESPONSES
from activegraph_cli.log.spool import Spool
from activegraph_cli.write.run_writer import RunWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.log.append import Receipt
    from activegraph_cli.session import Session


@command(
    "emit",
    run_option(),
    Param("--type TYPE", "A built-in type, or x.NAME for your own. See `help event-types`.", required=True),
    Param(
        "--payload JSON",
        "A JSON object. `--payload -` reads it from stdin, and `--payload@FILE` from a file.",
        kind="object",
        required=True,
        from_file=True,
    ),
    Param("--actor ACTOR", "Who did it. The default is runtime."),
    number("--caused-by SEQ", "The earlier event that led to this one. 0 is none."),
    Param("--ctx JSON", "Up to 4 KiB that is never hashed, such as cost, tokens and duration.", kind="object"),
    Param("--idem KEY", "Makes a retry safe: a second emit with this key writes nothing."),
    example="""emit --run $R --type object.created --payload '{"kind":"task","data":{"title":"write the tests"}}'""",
    doors=EVERY_DOOR,
)
def emit(
    session: Session,
    run: str,
    type: str,
    payload: str,
    actor: str | None,
    caused_by: int | None,
    ctx: str | None,
    idem: str | None,
) -> Result:
    """Append one event.

    The event is on disk when the command returns. A new object's id is in the result. Inside a behaviour's
    body, the event joins the body's output, and has no seq until the body has succeeded.
    """
    draft = draft_from_text(session.settings, type, payload, actor, caused_by, ctx, idem)
    receipt = RunWriter(session, session.log.runs.get(run)).write_for_caller(Spool(session.folder, [draft]))
    if receipt is None:
        return {"run": run, "seq": None, "hash": None, "req_hash": None, "deferred": True}
    return emitted(session, run, type, receipt)


def emitted(session: Session, run: str, type: str, receipt: Receipt) -> dict[str, object]:
    """The result of an `emit` whose event is stored."""
    result: dict[str, object] = {"run": run, "seq": receipt.seq, "hash": receipt.hash, "req_hash": receipt.req_hash}
    if receipt.repeats:
        result["idem_replayed"] = True
    if type == "object.created" and receipt.id:
        result["id"] = receipt.id
    if type in RESPONSES:
        _warn_if_unservable(session, run, receipt)
    return result


@command(
    "emit-batch",
    run_option(),
    Param(
        "--stream",
        "Commit lines as they arrive, for `tail -f`. A bad line stops it; the lines before it stay.",
        doors=ARGV,
    ),
    example="""emit-batch --run $R <<'EOF'
{"type":"object.created","payload":{"kind":"task"},"as":"first"}
{"type":"object.created","payload":{"kind":"task"},"as":"second"}
{"type":"relation.created","payload":{"src":"$first","kind":"blocks","dst":"$second"}}
EOF""",
    doors=EVERY_DOOR,
    stdin="events",
)
def emit_batch(session: Session, run: str, stream: bool) -> Result:
    """Append the events on stdin, all or nothing.

    Each is {type, payload, actor?, caused_by?, ctx?, idem?, as?}: one a line, pretty-printed, or in one array.
    After "as":"name", a line may write "$name" for that object in src, dst or id, or for that event in
    caused_by. A line whose idem key has been used is skipped, and `count` is what was written.
    """
    from activegraph_cli.write.ingest import Ingest

    ingest = Ingest(session, session.log.runs.get(run), stream)
    ingest.run()
    receipt = ingest.receipt
    result: dict[str, object] = {
        "run": run,
        "count": receipt.count + ingest.deferred,
        "first_seq": receipt.first_seq,
        "last_seq": receipt.last_seq,
    }
    if not ingest.types.isdisjoint(RESPONSES):
        _warn_if_unservable(session, run, receipt)
    if receipt.repeats:
        result["skipped"] = receipt.repeats
    return result | {"deferred": True} if ingest.deferred else result


def _warn_if_unservable(session: Session, run: str, receipt: Receipt) -> None:
    from activegraph_cli.resume.unservable import warn_if_unservable

    warn_if_unservable(session, run, receipt)
