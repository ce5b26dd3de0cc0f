"""An MCP client behind the proxy. Its second call fails."""

import asyncio
import os

from mcp import Client, StdioServerParameters


async def main():
    words, env = ["mcp-proxy", "--", "python", "server.py"], {"AG_EXEC": os.environ["AG_EXEC"]}
    async with Client(StdioServerParameters(command="active-graph", args=words, env=env)) as client:
        print([tool.name for tool in (await client.list_tools()).tools])
        for order in ("first", "unknown", "second", "cut"):
            result = await client.call_tool("refund", {"order": order})
            print("failed" if result.is_error else result.content[0].text)


asyncio.run(main())
