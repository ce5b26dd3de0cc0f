"""MCP on stdio, through the official SDK."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.commands.declare import NOTHING
from activegraph_cli.errors import require_extra

if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


def enter(session: Session, write: bool) -> Result:
    require_extra("mcp", "mcp_types")
    from activegraph_cli.doors.mcp.server import serve

    serve(session, write)
    return NOTHING
