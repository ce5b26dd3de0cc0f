"""An agent on the providers' SDKs, whose one tool is no step. Its arguments are the API, and maybe `stream`.

The tool notes its word in `effects`. It stalls while there is a file `stall.WORD`, and raises at `raise.WORD`.
"""

import json
import os
import sys
import time
from pathlib import Path

API, IS_STREAMED = sys.argv[1], "stream" in sys.argv
SYSTEM, TASK = os.environ.get("SYSTEM", "Be brief."), os.environ.get("TASK", "Go.")
SCHEMA = {"type": "object", "properties": {"word": {"type": "string"}}}


def note(word: str) -> str:
    """Note a word."""
    if Path(f"raise.{word}").exists():
        raise SystemExit(f"cannot note {word}")
    with open("effects", "a") as file:
        print(word, file=file)
    if Path(f"stall.{word}").exists():
        Path(f"stall.{word}").rename("stalled")
        time.sleep(60)
    return f"noted {word} " + os.environ.get("RECEIPT", os.urandom(4).hex())


def chat():
    import openai

    client, messages = openai.OpenAI(), [{"role": "system", "content": SYSTEM}, {"role": "user", "content": TASK}]
    asked = {"model": "m", "tools": [{"type": "function", "function": {"name": "note", "parameters": SCHEMA}}]}
    while True:
        if IS_STREAMED:
            with client.chat.completions.stream(messages=messages, **asked) as stream:
                said = stream.get_final_completion().choices[0].message
        else:
            said = client.chat.completions.create(messages=messages, **asked).choices[0].message
        if not said.tool_calls:
            return said.content
        messages.append(said.model_dump(exclude_none=True))
        for call in said.tool_calls:
            result = note(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses():
    import openai

    client, link = openai.OpenAI(), {}
    asked = {
        "model": "m",
        "instructions": SYSTEM,
        "tools": [{"type": "function", "name": "note", "parameters": SCHEMA}],
    }
    items = [{"role": "user", "content": TASK}]
    while True:
        said = client.responses.create(input=items if link or items[1:] else TASK, stream=IS_STREAMED, **asked, **link)
        said = list(said)[-1].response if IS_STREAMED else said
        if not (calls := [item for item in said.output if item.type == "function_call"]):
            return said.output_text
        if API == "chained":
            items, link = [], {"previous_response_id": said.id}
        else:
            items += [item.model_dump(exclude_none=True) for item in said.output]
        for call in calls:
            result = note(**json.loads(call.arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})


def messages():
    import anthropic

    runner = anthropic.Anthropic().beta.messages.tool_runner(
        model="claude-sonnet-4-6",
        max_tokens=100,
        system=SYSTEM,
        tools=[anthropic.beta_tool(note)],
        messages=[{"role": "user", "content": TASK}],
        stream=IS_STREAMED,
        **({} if API == "thread" else {"thread": False}),
    )
    return runner.until_done().content[-1].text


print({"chat": chat, "responses": responses, "chained": responses, "messages": messages, "thread": messages}[API]())
