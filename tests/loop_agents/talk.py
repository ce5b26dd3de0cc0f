"""The parts of small agents, for which tests/loops/test_turns.py is the model.

A task lists what the model is to do, turn by turn: a tool's name, several with + between them, or `say:TEXT`.
"""

import json
import os
import subprocess
import time
import urllib.request
from pathlib import Path

TOOLS = [{"type": "function", "function": {"name": "any"}}]


def ask(messages, **more):
    body = json.dumps({"model": "m", "messages": messages, "tools": TOOLS} | more).encode()
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as reply:
        messages.append(json.load(reply)["choices"][0]["message"])
    return messages[-1]


def plain(name):
    with open("effects", "a") as file:
        print(name, file=file)
    if Path(f"stall.{name}").exists():
        Path(f"stall.{name}").rename("stalled")
        time.sleep(60)
    return f"{name} is done"


def as_step(name, step_name=None):
    command = ["active-graph", "call", "--name", step_name or name, "--", "sh", "-c", "echo $0 >>effects; echo did $0"]
    return subprocess.run([*command, name], capture_output=True, text=True, check=True).stdout


def opening(task, system="Work."):
    return [{"role": "system", "content": system}, {"role": "user", "content": task}]


def converse(messages, use=plain, between=None):
    """Go on until the model says something, or until a tool returns None."""
    while calls := ask(messages).get("tool_calls"):
        for call in calls:
            if (result := use(call["function"]["name"])) is None:
                return call["function"]["name"]
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        if between:
            between(messages)
    return messages[-1]["content"]
