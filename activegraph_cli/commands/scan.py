"""The command `scan`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.commands.declare import Param, Text, command, number

if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


@command(
    "scan",
    number("--parallel N", "Work on this many segments at once, from 1 to 64.", 1, 64, default=1),
    Param("--sealed-only", "Only the sealed segments."),
    Param("--json", "Print each row as a JSON object with the columns' names."),
    Param("SQL", "Read-only SQL.", required=True),
    example="""scan 'SELECT :seg, name, count(*) FROM run_events JOIN cat.event_types USING (tid) GROUP BY name'""",
    reads_store=True,
)
def scan(session: Session, parallel: int, sealed_only: bool, json: bool, sql: str) -> Result:
    """Run read-only SQL on each segment.

    The segment is `main`, with the tables run_events and blobs. The catalog is `cat`, and :seg is the segment's
    number. Rows are printed as a|b|c, in segment order, with blobs in hex: json(payload) gives a payload's text.
    """
    from activegraph_cli.upkeep.scan import scan

    return Text(scan(session, sql, parallel, sealed_only, json))
