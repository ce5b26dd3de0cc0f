"""Results drawn for people. A result that is one short object stays JSON, and does not pay for importing Rich."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.doors.cli.streams import Streams

_REPORTS = ("diff", "explain", "stats", "insights", "doctor", "trial", "show", "calls")


def draw(command: str, result: dict[str, object] | Iterable[str], streams: Streams) -> bool:
    """Draw a command's result, or return False if it has no drawing."""
    if command == "pending" and not isinstance(result, dict):
        from activegraph_cli.doors.cli.terminal.patches import draw_patches

        draw_patches(result, streams)
    elif not isinstance(result, dict):
        from activegraph_cli.doors.cli.terminal.lists import draw_list

        draw_list(result, streams)
    elif command in _REPORTS:
        from activegraph_cli.doors.cli.terminal.reports import draw_report

        draw_report(command, result, streams)
    return not isinstance(result, dict) or command in _REPORTS
