"""The commands that mark sub-tasks: `frame-open` and `frame-close`."""

from __future__ import annotations

from activegraph_cli.commands.declare import WITH_RPC, Param, command, run_option
from activegraph_cli.log import validate
from activegraph_cli.write import lifecycle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


@command(
    "frame-open",
    run_option(),
    Param("--parent FRAME", "The open frame that this one lies in.", validate.frame_id),
    example="frame-open --run $R",
    doors=WITH_RPC,
)
def frame_open(session: Session, run: str, parent: str | None) -> Result:
    """Mark the start of a sub-task. Frames are numbered f1, f2, and so on."""
    receipt = lifecycle.open_frame(session, run, parent)
    return {"run": run, "frame": receipt.id, "seq": receipt.seq}


@command(
    "frame-close",
    run_option(),
    Param("--frame FRAME", "The frame.", validate.frame_id, required=True),
    Param("--result JSON", "What came of it, as a JSON object.", kind="object"),
    example="""frame-close --run $R --frame f1 --result '{"ok":true}'""",
    doors=WITH_RPC,
)
def frame_close(session: Session, run: str, frame: str, result: str | None) -> Result:
    """Mark the end of a sub-task."""
    return {"run": run, "seq": lifecycle.close_frame(session, run, frame, result).seq, "hash": None, "req_hash": None}
