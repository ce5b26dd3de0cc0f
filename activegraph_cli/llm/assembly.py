"""Putting a streamed answer together, as the reply that it would have been without streaming."""

from __future__ import annotations

from collections import defaultdict

from activegraph_cli.jsontext import Pairs, Raw, dumps
from activegraph_cli.llm.reply import items_at, member, string_at
from activegraph_cli.llm.stream import Stream


def whole_reply(stream: Stream) -> bytes:
    if stream.error:
        return stream.error.fields.get("data", "").encode()
    kinds = {event.type.partition(".")[0] for event in stream.events}
    assemble = _message if "message_start" in kinds else _response if "response" in kinds else _completion
    reply = assemble(stream) | {"usage": stream.usage}
    return dumps(reply).encode(errors="backslashreplace")


def _completion(stream: Stream) -> dict[str, object]:
    choices = [choice for event in stream.events for choice in event.choices[:1]]
    deltas = [member(choice, "delta") for choice in choices]
    parts: dict[object, list[object]] = defaultdict(list)
    for part in (part for delta in deltas for part in items_at(delta, "tool_calls")):
        # Google's compatible endpoint gives each call whole, and no index.
        parts[member(part, "index") or member(part, "id")].append(part)
    calls = [
        {
            "id": next(filter(None, (string_at(part, "id") for part in call)), None),
            "function": {name: _joined(call, "function", name) for name in ("name", "arguments")},
        }
        for call in parts.values()
    ]
    message = {name: _joined(deltas, name) for name in ("content", "refusal")} | {"tool_calls": calls}
    reason = next(filter(None, (member(choice, "finish_reason") for choice in choices)), None)
    return {"choices": [{"message": message, "finish_reason": reason}]}


def _response(stream: Stream) -> dict[str, object]:
    """Some servers leave the items out of the last event, so they are taken as each is done."""
    items = [member(event.data, "item") for event in stream.events if event.type == "response.output_item.done"]
    deltas = [event.data for event in stream.events if event.type == "response.output_text.delta"]
    last = items_at(stream.events[-1].data, "response", "output")
    return {"object": "response", "output": last or items or [_joined(list(deltas), "delta") or ""]}


def _message(stream: Stream) -> dict[str, object]:
    blocks: dict[object, dict[str, object]] = {}
    deltas: dict[object, list[object]] = defaultdict(list)
    ending: dict[str, object] = {}
    for event in stream.events:
        index, block, delta = (member(event.data, name) for name in ("index", "content_block", "delta"))
        if isinstance(block, Pairs):
            blocks[index] = dict(block)
        elif isinstance(delta, Pairs) and event.type == "message_delta":
            ending |= dict(delta)
        else:
            deltas[index].append(delta)
    for index, fields in blocks.items():
        if fields.get("type") == "text":
            fields["text"] = f"{fields.get('text') or ''}{_joined(deltas[index], 'text') or ''}"
        elif (given := _joined(deltas[index], "partial_json")) and ending.get("stop_reason") != "max_tokens":
            fields["input"] = Raw(given)
    return ending | {"content": list(blocks.values())}


def _joined(pieces: list[object], *path: str) -> str | None:
    """The strings at a path, joined. The halves of a surrogate pair may come in two pieces."""
    texts = [text for piece in pieces if type(text := member(piece, *path)) is str]
    return "".join(texts) if texts else None
