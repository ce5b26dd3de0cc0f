"""A support agent on OpenAI's SDK. Its one line for active-graph is `@step`. With CRASH=1 it dies after its refund."""

import json
import os
import signal

from openai import OpenAI

from activegraph_cli import step


@step
def refund(order: str) -> str:
    print(f"refunding {order}", flush=True)
    return f"receipt {os.urandom(3).hex()}"


order = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
tools = [{"type": "function", "function": {"name": "refund", "parameters": order}}]
messages = [
    {"role": "system", "content": "Refund any order that is under thirty days old."},
    {"role": "user", "content": "Order A1 came yesterday, and is broken."},
]
chat = OpenAI().chat.completions
while (message := chat.create(model="gpt-4o-mini", messages=messages, tools=tools).choices[0].message).tool_calls:
    messages.append(message)
    for call in message.tool_calls:
        result = refund(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    if os.environ.get("CRASH"):
        os.kill(os.getpid(), signal.SIGKILL)
print(message.content)
