from __future__ import annotations

from activegraph_cli.commands.declare import command
from activegraph_cli.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.runtime.session import Session


@command("init", example="init --dir ./agent-store")
def init(session: Session) -> Result:
    """Create the store, or check the one that is there.

    It is optional: the first run-start creates the store too.
    """
    session.store(create=True)
    return {"ok": True, "dir": session.folder}


@command("doctor", example="doctor")
def doctor(session: Session) -> Result:
    """Check this machine and the store, and exit 1 at a problem.

    It changes nothing, and works on a store that no other command can open.
    """
    from activegraph_cli.upkeep.doctor import examine

    report = examine(session.folder, session.settings)
    if problems := report["problems"]:
        raise Error("; ".join(problems), result=report)
    return report
