"""The behaviours. None of them sends anything, so `react` on a fork reaches nobody."""

import json
import re
from collections.abc import Iterator
from typing import Any

from activegraph_cli import Context

from .times import duration, shown

Record = dict[str, Any]


def admit(context: Context) -> Iterator[Record]:
    """A message goes on to the other packs if its sender may ask for it."""
    node = context["bind"]["incoming"]
    incoming, (request, text) = node["data"], _request_in(node["data"]["text"], context.settings["requests"])
    speaker = _speaker(context, incoming, request)
    patch = {"status": "accepted" if speaker["allowed"] else "refused", "person": speaker["person"]}
    yield {"type": "object.updated", "payload": {"id": node["id"], "patch": patch}}
    if speaker["allowed"]:
        said = {
            "role": "user",
            "text": text,
            "user": speaker["person"] or speaker["handle"],
            "session": incoming["channel"],
        }
        yield _created("message", said | ({} if request == "chat" else {"request": request}))
        yield _edge("$message", "received_as", node["id"])
    elif speaker["person"]:  # a stranger gets no sign that anyone is here
        yield from _queued(incoming["channel"], incoming["from"], f"You may not ask for {request}.", node["id"])


def answer(context: Context) -> Iterator[Record]:
    reply, incoming = context["bind"]["reply"], context["bind"]["incoming"]["data"]
    if reply["data"]["text"]:
        yield from _queued(incoming["channel"], incoming["from"], reply["data"]["text"], reply["id"])


def set_reminder(context: Context) -> Iterator[Record]:
    message, incoming = context["bind"]["message"], context["bind"]["incoming"]["data"]
    try:
        delay, text = message["data"]["text"].removeprefix("in ").split(maxsplit=1)
        at = incoming["at"] + duration(delay)
        said = f"I will remind you at {shown(at)}."
    except ValueError:
        said = "Say when and what, as in: /remind 90m Water the plants."
    else:
        to = {"channel": incoming["channel"], "to": incoming["from"]}
        yield _created("reminder", to | {"text": text, "at": at, "status": "waiting"})
    whose = {key: message["data"][key] for key in ("user", "session")}
    yield _created("message", {"role": "assistant", "text": said, **whose})
    yield _edge("$message", "replies_to", message["id"])


def remind(context: Context) -> Iterator[Record]:
    reminder = context["bind"]["reminder"]
    return _queued(reminder["data"]["channel"], reminder["data"]["to"], reminder["data"]["text"], reminder["id"])


def _request_in(text: str, known: list[str]) -> tuple[str, str]:
    found = re.fullmatch(r"\s*/(\w+)(?:\s+(.*))?", text, re.DOTALL)
    return (found[1].lower(), (found[2] or "").strip()) if found and found[1].lower() in known else ("chat", text)


def _speaker(context: Context, incoming: Record, request: str) -> Record:
    """Without a pack that knows people, anyone may chat, and do no more."""
    if not any("identify" in pack["tools"] for pack in context.store.command("packs", run=context.run)):
        return {"handle": f"{incoming['channel']}:{incoming['from']}", "person": None, "allowed": request == "chat"}
    asked = {"channel": incoming["channel"], "address": incoming["from"], "request": request}
    return dict(json.loads(context.tool("identify", asked)))


def _queued(channel: str, to: str, text: str, source: str) -> Iterator[Record]:
    yield _created("outgoing", {"channel": channel, "to": to, "text": text, "status": "queued"})
    yield _edge("$outgoing", "from", source)


def _created(kind: str, data: Record) -> Record:
    return {"type": "object.created", "payload": {"kind": kind, "data": data}, "as": kind}


def _edge(src: str, kind: str, dst: str) -> Record:
    return {"type": "relation.created", "payload": {"src": src, "kind": kind, "dst": dst}}
