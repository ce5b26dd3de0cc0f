"""A conversation with `active-graph mcp`, through the real client."""

import asyncio
import json

from mcp import Client, StdioServerParameters

from support.cli import COMMAND, note_command


def talk(ag, conversation, *args, **options):
    async def run():
        async with Client(StdioServerParameters(command=COMMAND, args=["mcp", *args], env=ag.env), **options) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                text = result.content[0].text
                assert len(text) < 35_000
                assert result.is_error == ("error" in json.loads(text))
                return json.loads(text)

            await conversation(call, {tool.name: tool for tool in (await client.list_tools()).tools})

    asyncio.run(run())
    note_command(["mcp"])
