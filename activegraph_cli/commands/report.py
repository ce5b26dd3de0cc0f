"""The command `report`."""

from __future__ import annotations

from activegraph_cli.commands.declare import Param, Text, command, number, run_option
from activegraph_cli.log import validate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


@command(
    "report",
    run_option(),
    Param("--against RUN", "Also show how the run differs from this one.", validate.run_name),
    number("--at SEQ", "End the timeline and the graph at this event."),
    Param("--output FILE", "The page to write, or - for standard output.", kind="path", short="-o", required=True),
    example="report --run $R --against $B -o report.html",
    reads_store=True,
)
def report(session: Session, run: str, against: str | None, at: int | None, output: str) -> Result:
    """Write a run as one HTML page that needs no network.

    It has the calls as a conversation, a timeline, the graph at any seq, each object's history and causes,
    cost and latency. Of a long run it holds the last 20,000 events.
    The page and `left_out` in the result say what is missing.
    """
    from activegraph_cli.log.digest import stored_events
    from activegraph_cli.pictures.report import contents, page
    from activegraph_cli.recording.private import SecretGuard
    from activegraph_cli.userfiles.write import checked_path, write_lines

    path = None if output == "-" else checked_path(output, session.folder)
    for shown in map(session.log.runs.get, filter(None, (run, against))):
        SecretGuard(session.settings).require_none_in(shown.id, stored_events(session.log, shown))
    found = contents.gather(session, run, against, at)
    html = page.render(found, session.settings.secrets)
    if path is None:
        return Text(html)
    size = write_lines(path, [html])
    return {"run": run, "against": against, "path": path, "bytes": size, "events": found.events, "left_out": found.gaps}
