"""The reply. All that it knows of the memory is the tool `remember`."""

import re
from collections.abc import Iterator
from typing import Any

from activegraph_cli import Context

Record = dict[str, Any]

# Some models write this before their reply, and it is not for the user.
_REASONING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)


def reply(context: Context) -> Iterator[Record]:
    message = context["bind"]["message"]
    whose = {"user": message["data"]["user"], "session": message["data"]["session"]}
    asked = {"id": message["id"], "text": message["data"]["text"], **whose}
    memory = context.tool("remember", asked).strip()
    tools = [name for pack in context.store.command("packs", run=context.run) for name in pack["tools"]]
    told = (context.tool(name, asked).strip() for name in context.settings["briefings"] if name in tools)
    briefings = "".join(f"{text}\n\n" for text in told if text)
    session = messages_of(context, **whose)
    place = [other["id"] for other in session].index(message["id"])
    history = transcript(session[max(place - context.settings["history"], 0) : place])
    prompt = context.prompt("reply", briefings=briefings, memory=memory or "(nothing)", history=history or "(nothing)")
    text = _REASONING.sub("", context.llm(prompt, system=persona_of(context)))
    data = {"role": "assistant", "text": text.strip(), **whose}
    yield {"type": "object.created", "payload": {"kind": "message", "data": data}, "as": "reply"}
    yield {"type": "relation.created", "payload": {"src": "$reply", "kind": "replies_to", "dst": message["id"]}}


def persona_of(context: Context) -> str:
    personas = context.store.graph(context.run, kind="persona")
    return str(personas[-1]["data"]["text"] if personas else context.settings["persona"])


def messages_of(context: Context, user: str, session: str) -> list[Record]:
    messages = context.store.graph(context.run, kind="message")
    return [node for node in messages if (node["data"].get("user"), node["data"].get("session")) == (user, session)]


def transcript(messages: list[Record]) -> str:
    return "\n".join(f"{message['data']['role']}: {message['data']['text']}" for message in messages)
