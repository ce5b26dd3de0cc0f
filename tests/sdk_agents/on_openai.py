import json
import sys

import openai
import tools

schemas = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("look_up", "refund")]
messages = [{"role": "system", "content": tools.SYSTEM}, {"role": "user", "content": "Refund A1"}]
chat = openai.OpenAI().chat.completions
while True:
    if "stream" in sys.argv:
        with chat.stream(model="gpt-4o", messages=messages, extra_body={"tools": schemas}) as stream:
            message = stream.get_final_completion().choices[0].message
    else:
        message = chat.create(model="gpt-4o", messages=messages, tools=schemas).choices[0].message
    messages.append(message)
    for call in message.tool_calls or ():
        result = getattr(tools, call.function.name)(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    if not message.tool_calls:
        break
print(message.content)
