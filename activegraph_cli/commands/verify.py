"""The commands `verify` and `digest`."""

from __future__ import annotations

from activegraph_cli.commands.declare import LOCAL, WITH_RPC, Param, command, number, run_option
from activegraph_cli.errors import Error, InvalidError
from activegraph_cli.log import validate
from activegraph_cli.log.digest import digest_of
from activegraph_cli.log.verify import FAULTS, first_fault, index_fault
from activegraph_cli.settings import whole
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


def _seq_and_hash(text: str) -> tuple[int, bytes]:
    seq, _, hexadecimal = text.strip().partition(":")
    try:
        return whole()(seq), validate.digest(hexadecimal.removeprefix(f"{seq}:"), "digest")
    except (ValueError, InvalidError):
        raise ValueError("SEQ:HEX, as `digest` prints it") from None


@command(
    "verify",
    Param("--run RUN", "The run. The default is AG_RUN.", validate.run_name, setting="run"),
    Param("--chain", "Fail a run that has no hash chain."),
    Param("--digest SEQ:HEX", "Check the run against what `digest` once printed.", _seq_and_hash),
    Param(
        "--all",
        "Check the whole store: every run, every chain, each file's hash and SQLite's own integrity.",
        doors=LOCAL,
    ),
    example="verify --run $R",
    reads_store=True,
    doors=WITH_RPC,
)
def verify(session: Session, run: str | None, chain: bool, digest: tuple[int, bytes] | None, all: bool) -> Result:
    """Check a run, or the whole store, and exit 1 at a fault.

    It checks hashes, chains, values, numbering and causes.
    """
    if all and digest:
        raise InvalidError("--digest is for one run, and does not go with --all")
    if all:
        session.require_store()
    if all and session.settings.url:
        from activegraph_cli.upkeep.postgres import verify_runs

        return verify_runs(session, chain)
    if all:
        from activegraph_cli.upkeep.audit import verify_store

        return verify_store(session, chain)
    if run is None:
        raise InvalidError("--run is missing", hint="give it, set AG_RUN, or use --all")
    log, progress = session.log, session.caller.progress
    checked = log.runs.get(run)
    fault = first_fault(log, checked, progress, "required" if chain else "optional") or index_fault(log, checked)
    if digest and not fault:
        if (head := log.events.head(checked)) < digest[0]:
            fault = head + 1, "gap"
        elif digest_of(log, checked, digest[0], progress) != digest[1]:
            fault = digest[0], "digest"
    if fault:
        seq, kind = fault
        result: dict[str, object] = {"ok": False, "first_bad": {"seq": seq, "kind": kind}}
        raise Error(f"run {checked.id}: seq {seq} {FAULTS[kind]}", result=result)
    return {"ok": True}


@command(
    "digest",
    run_option(),
    number("--until SEQ", "The last event to cover. The default is the run's last."),
    example="digest --run $R",
    reads_store=True,
    doors=WITH_RPC,
)
def digest(session: Session, run: str, until: int | None) -> Result:
    """Print a hash over every field of a run's events.

    Keep `digest`, which is SEQ:HEX, outside the store. `verify --digest` then catches what the chain cannot:
    a changed type, actor, cause, ctx or time, and a cut tail. Later events do not affect it.
    """
    log = session.log
    hashed = Scope(session).visible_run(run)
    head = log.events.head(hashed)
    if until is not None and until > head:
        raise InvalidError(f"--until must be from 0 to {head}, the run's last seq, not {until}")
    seq = head if until is None else until
    made = digest_of(log, hashed, seq, session.caller.progress)
    return {"run": run, "seq": seq, "digest": f"{seq}:{made.hex()}", "hash": made}
