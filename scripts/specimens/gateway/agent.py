"""Each conversation has three turns, with a tool between them. The second turn is streamed."""

import json
import subprocess

import anthropic
import openai

from activegraph_cli import step

# Long enough to be stored as a value.
SYSTEM = "Refund orders within thirty days. " * 12


@step
def look_up(order: str) -> str:
    """Its result is long enough that the conversation comes to be stored as a value too."""
    return subprocess.check_output(["sh", "effect.sh", order], text=True) + "in stock " * 28


def chat():
    api, messages = openai.OpenAI().chat.completions, [{"role": "system", "content": SYSTEM}]
    messages.append({"role": "user", "content": "chat"})
    tools = [{"type": "function", "function": {"name": "look_up", "parameters": {}}}]
    for turn in range(3):
        if turn == 1:
            with api.stream(model="gpt-4o", messages=messages, extra_body={"tools": tools}) as stream:
                said = stream.get_final_completion().choices[0].message
        else:
            said = api.create(model="gpt-4o", messages=messages, tools=tools).choices[0].message
        for call in said.tool_calls or ():
            function = {"name": call.function.name, "arguments": call.function.arguments}
            calls = [{"id": call.id, "type": "function", "function": function}]
            result = look_up(**json.loads(call.function.arguments))
            messages.append({"role": "assistant", "tool_calls": calls})
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return said.content


def responses():
    api, items = openai.OpenAI().responses, [{"role": "user", "content": "responses"}]
    fixed = {"model": "gpt-4o", "instructions": SYSTEM, "tools": [{"type": "function", "name": "look_up"}]}
    for turn in range(3):
        if turn == 1:
            said = list(api.create(input=items, stream=True, **fixed))[-1].response
        else:
            said = api.create(input=items, **fixed)
        for call in (item for item in said.output if item.type == "function_call"):
            result = look_up(**json.loads(call.arguments))
            items.append({"type": call.type, "call_id": call.call_id, "name": call.name, "arguments": call.arguments})
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    return said.output_text


def claude():
    api, messages = anthropic.Anthropic().messages, [{"role": "user", "content": "claude"}]
    tools = [{"name": "look_up", "input_schema": {"type": "object"}}]
    fixed = {"model": "claude-sonnet-4-6", "max_tokens": 100, "system": SYSTEM, "tools": tools}
    for turn in range(3):
        if turn == 1:
            with api.stream(messages=messages, **fixed) as stream:
                said = stream.get_final_message()
        else:
            said = api.create(messages=messages, **fixed)
        for call in (block for block in said.content if block.type == "tool_use"):
            use = {"type": call.type, "id": call.id, "name": call.name, "input": call.input}
            result = {"type": "tool_result", "tool_use_id": call.id, "content": look_up(**call.input)}
            messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    return said.content[0].text


print(chat(), responses(), claude(), sep="\n")
