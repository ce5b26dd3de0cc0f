"""An MCP server with one tool."""

import subprocess

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop")


@server.tool()
def refund(order: str) -> str:
    """Pay an order back."""
    done = subprocess.check_output(["sh", "effect.sh", order], stdin=subprocess.DEVNULL, text=True)
    if order == "unknown":
        raise ToolError("no such order")
    return done


server.run()
