"""A reply in the shape of a provider's API, streamed or not, for an answer that a person gives."""

from __future__ import annotations

import os
import re
import time
from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.jsontext import JsonError, Pairs, dumps, parse
from activegraph_cli.llm.messages import tool_call
from activegraph_cli.llm.parts import TEXT, TOOL_CALL, Part, message_in
from activegraph_cli.llm.reply import member
from activegraph_cli.llm.stream import ServerEvent

if TYPE_CHECKING:
    from collections.abc import Iterator

_STARTS_A_MESSAGE = re.compile(r'\s*\{\s*"(role|tool_calls)"')


class GivenAnswer:
    """What a model is to have said: a text, or an assistant's message as JSON, which may call tools."""

    def __init__(self, given: str) -> None:
        self.text, self.calls = given, list[Part]()
        try:
            value = parse(given)
        except JsonError as fault:
            if _STARTS_A_MESSAGE.match(given):
                raise InvalidError(f"the answer starts as a message, and is not JSON: {fault.reason}") from None
            return
        if member(value, "role") == "assistant" or member(value, "tool_calls"):
            message = message_in(Pairs([*value, ("role", "assistant")]))
            self.text = "".join(part.text for part in message.of_type(TEXT))
            self.calls = [_checked(call) for call in message.of_type(TOOL_CALL)]

    @property
    def tool_calls(self) -> list[dict[str, object]]:
        return [tool_call(call.id, call.name, call.text) for call in self.calls]

    @property
    def finish_reason(self) -> str:
        return "tool_calls" if self.calls else "stop"


def _checked(call: Part) -> Part:
    try:
        if call.name and isinstance(parse(call.text or "{}"), Pairs):
            return call._replace(text=call.text or "{}", id=call.id or _id("call"))
    except JsonError:
        pass
    raise InvalidError(f"the tool call {quoted(call.name)} must have a name, and arguments that are a JSON object")


def _id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def reply_of(path: str, model: str, answer: GivenAnswer) -> dict[str, Any] | None:
    """The body of a reply that has used no tokens, or None if the path is of no API that writes text."""
    if path.endswith("chat/completions"):
        message = {"role": "assistant", "content": answer.text or (None if answer.calls else "")}
        choice = {"index": 0, "message": message | ({"tool_calls": answer.tool_calls} if answer.calls else {})}
        return {"id": _id("chatcmpl"), "object": "chat.completion", "created": int(time.time()), "model": model} | {
            "choices": [choice | {"finish_reason": answer.finish_reason}],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }
    if path.endswith("messages"):
        blocks: list[object] = [{"type": "text", "text": answer.text}] if answer.text or not answer.calls else []
        blocks += [{"type": "tool_use", "id": c.id, "name": c.name, "input": parse(c.text)} for c in answer.calls]
        return {"id": _id("msg"), "type": "message", "role": "assistant", "model": model, "content": blocks} | {
            "stop_reason": "tool_use" if answer.calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
    if path.endswith("responses"):
        return _response(model, answer)
    return None


def _response(model: str, answer: GivenAnswer) -> dict[str, Any]:
    part = {"type": "output_text", "text": answer.text, "annotations": []}
    items: list[dict[str, object]] = []
    if answer.text or not answer.calls:
        items.append({"type": "message", "id": _id("msg"), "role": "assistant", "content": [part]})
    items += [
        {"type": "function_call", "id": _id("fc"), "call_id": call.id, "name": call.name, "arguments": call.text}
        for call in answer.calls
    ]
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    return {"id": _id("resp"), "object": "response", "created_at": int(time.time()), "model": model} | {
        "status": "completed",
        "output": [item | {"status": "completed"} for item in items],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0} | details,
    }


def events_of(reply: dict[str, Any], with_usage: bool) -> list[ServerEvent]:
    """The same reply as a stream. `with_usage` says whether a chat has asked for its usage."""
    if "choices" in reply:
        lines = [f"data: {data}\n\n" for data in (*map(dumps, _chunks(reply, with_usage)), "[DONE]")]
    else:
        numbered = (event | {"sequence_number": n} for n, event in enumerate(_response_events(reply)))
        events = numbered if "output" in reply else _message_events(reply)
        lines = [f"event: {event['type']}\ndata: {dumps(event)}\n\n" for event in events]
    return [ServerEvent(line.encode(errors="backslashreplace")) for line in lines]


def _chunks(completion: dict[str, Any], with_usage: bool) -> Iterator[dict[str, object]]:
    head = {name: completion[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    (choice,) = completion["choices"]
    calls = [{"index": n} | call for n, call in enumerate(choice["message"].get("tool_calls", ()))]
    delta = choice["message"] | ({"tool_calls": calls} if calls else {})
    yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if with_usage:
        yield head | {"choices": [], "usage": completion["usage"]}


def _message_events(message: dict[str, Any]) -> Iterator[dict[str, object]]:
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for n, block in enumerate(message["content"]):
        is_text = block["type"] == "text"
        empty: dict[str, object] = {"text": ""} if is_text else {"input": {}}
        delta = (
            {"type": "text_delta", "text": block["text"]}
            if is_text
            else {"type": "input_json_delta", "partial_json": dumps(block["input"])}
        )
        yield {"type": "content_block_start", "index": n, "content_block": block | empty}
        yield {"type": "content_block_delta", "index": n, "delta": delta}
        yield {"type": "content_block_stop", "index": n}
    ending = {name: message[name] for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 0}}
    yield {"type": "message_stop"}


def _response_events(response: dict[str, Any]) -> Iterator[dict[str, object]]:
    yield {"type": "response.created", "response": response | {"status": "in_progress", "output": [], "usage": None}}
    for n, item in enumerate(response["output"]):
        place, is_text = {"item_id": item["id"], "output_index": n}, item["type"] == "message"
        empty: dict[str, object] = {"content": []} if is_text else {"arguments": ""}
        yield {
            "type": "response.output_item.added",
            "output_index": n,
            "item": item | empty | {"status": "in_progress"},
        }
        if is_text:
            place, (part,) = place | {"content_index": 0}, item["content"]
            yield {"type": "response.content_part.added", "part": part | {"text": ""}} | place
            yield {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []} | place
            yield {"type": "response.output_text.done", "text": part["text"], "logprobs": []} | place
            yield {"type": "response.content_part.done", "part": part} | place
        else:
            yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"]} | place
            yield {
                "type": "response.function_call_arguments.done",
                "name": item["name"],
                "arguments": item["arguments"],
            } | place
        yield {"type": "response.output_item.done", "output_index": n, "item": item}
    yield {"type": "response.completed", "response": response}
