from __future__ import annotations

from activegraph_cli.commands.declare import Param, command, run_option
from activegraph_cli.errors import Error
from activegraph_cli.log.verify import FAULTS, first_fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.runtime.session import Session


@command(
    "verify",
    run_option(),
    Param("--chain", "Check the hash chain too. A run that has none fails."),
    example="verify --run $R",
    reads_store=True,
)
def verify(session: Session, run: str, chain: bool) -> Result:
    """Check a run's hashes, numbering, causes and payloads, and exit 1 at a fault."""
    if fault := first_fault(session.log, session.log.runs.get(run), chain, session.caller.progress):
        seq, kind = fault
        raise Error(f"seq {seq} {FAULTS[kind]}", result={"ok": False, "first_bad": {"seq": seq, "kind": kind}})
    return {"ok": True}
