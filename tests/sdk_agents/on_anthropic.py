import sys

import anthropic
import tools

runner = anthropic.Anthropic().beta.messages.tool_runner(
    model="claude-sonnet-4-6",
    max_tokens=100,
    system=tools.SYSTEM,
    tools=[anthropic.beta_tool(tools.look_up), anthropic.beta_tool(tools.refund)],
    messages=[{"role": "user", "content": "Refund A1"}],
    stream="stream" in sys.argv,
)
print(runner.until_done().content[0].text)
