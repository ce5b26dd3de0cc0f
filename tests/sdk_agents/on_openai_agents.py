import asyncio
import sys

import tools
from agents import Agent, Runner, function_tool

offered = [function_tool(tools.look_up), function_tool(tools.refund)]
agent = Agent("clerk", instructions=tools.SYSTEM, model="gpt-4o", tools=offered)


async def main():
    if "stream" not in sys.argv:
        return await Runner.run(agent, "Refund A1")
    result = Runner.run_streamed(agent, "Refund A1")
    async for _ in result.stream_events():
        pass
    return result


print(asyncio.run(main()).final_output)
