"""A scripted reply in the shape of each API. As with a real provider, every id is new."""

import json
import re
import uuid


def whole(request, reply):
    path = request.path.partition("?")[0]
    if reply.status != 200 and path.endswith("/messages"):
        return {"type": "error", "error": {"type": "api_error", "message": reply.text}}
    if reply.status != 200:
        return {"error": {"message": reply.text, "type": "server_error", "param": None, "code": None}}
    shape = {"messages": _message, "responses": _response, "embeddings": _embeddings}.get(path.rpartition("/")[2])
    return (shape or _completion)(request.body["model"], reply)


def events(request, reply):
    body = whole(request, reply)
    if "choices" in body:
        chunks = _chunks(body, request.body.get("stream_options", {}).get("include_usage"))
        return [*(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks), "data: [DONE]\n\n"]
    if "output" in body:
        listed = [event | {"sequence_number": n} for n, event in enumerate(_response_events(body))]
    else:
        listed = _message_events(body)
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in listed]


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def _pieces(text):
    return re.findall(r"\s?\S{1,6}|\s", text or "")


def _embeddings(model, reply):
    data = [{"object": "embedding", "index": 0, "embedding": [n / 7 for n in range(1536)]}]
    usage = {"prompt_tokens": reply.input_tokens, "total_tokens": reply.input_tokens}
    return {"object": "list", "model": model, "data": data, "usage": usage}


def _completion(model, reply):
    message = {"role": "assistant", "content": reply.text, "refusal": None}
    if reply.calls:
        message["tool_calls"] = [
            {"id": _id("call"), "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for name, arguments in reply.calls
        ]
    reason = "length" if reply.is_cut_off else "tool_calls" if reply.calls else "stop"
    return {
        "id": _id("chatcmpl"),
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        },
    }


def _chunks(completion, with_usage):
    (choice,) = completion["choices"]
    head = {name: completion[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    deltas = [{"role": "assistant", "content": ""}, *({"content": p} for p in _pieces(choice["message"]["content"]))]
    for n, call in enumerate(choice["message"].get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": n, "function": call["function"] | {"arguments": ""}}]})
        pieces = _pieces(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": n, "function": {"arguments": piece}}]} for piece in pieces]
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if with_usage:
        yield head | {"choices": [], "usage": completion["usage"]}


def _response(model, reply):
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    output = [{"type": "message", "id": _id("msg"), "role": "assistant", "content": [part]}] if reply.text else []
    output += [
        {"type": "function_call", "id": _id("fc"), "call_id": _id("call"), "name": name, "arguments": json.dumps(given)}
        for name, given in reply.calls
    ]
    return {
        "id": _id("resp"),
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "completed",
        "output": [item | {"status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }


def _response_events(response):
    yield {"type": "response.created", "response": response | {"status": "in_progress", "output": [], "usage": None}}
    for n, item in enumerate(response["output"]):
        at, is_text = {"item_id": item["id"], "output_index": n}, item["type"] == "message"
        empty = item | ({"content": []} if is_text else {"arguments": ""}) | {"status": "in_progress"}
        yield {"type": "response.output_item.added", "output_index": n, "item": empty}
        if is_text:
            at, (part,) = at | {"content_index": 0}, item["content"]
            yield {"type": "response.content_part.added", "part": part | {"text": ""}} | at
            for piece in _pieces(part["text"]):
                yield {"type": "response.output_text.delta", "delta": piece, "logprobs": []} | at
            yield {"type": "response.output_text.done", "text": part["text"], "logprobs": []} | at
            yield {"type": "response.content_part.done", "part": part} | at
        else:
            for piece in _pieces(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", "delta": piece} | at
            yield {"type": "response.function_call_arguments.done", "arguments": item["arguments"]} | at
        yield {"type": "response.output_item.done", "output_index": n, "item": item}
    yield {"type": "response.completed", "response": response}


def _message(model, reply):
    blocks = [] if reply.text is None else [{"type": "text", "text": reply.text}]
    blocks += [{"type": "tool_use", "id": _id("toolu"), "name": name, "input": given} for name, given in reply.calls]
    return {
        "id": _id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": blocks,
        "stop_reason": "max_tokens" if reply.is_cut_off else "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.input_tokens - reply.cached_tokens,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": reply.cached_tokens,
            "output_tokens": reply.output_tokens,
        },
    }


def _message_events(message):
    begun = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": begun}
    yield {"type": "ping"}
    for n, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in _pieces(block["text"])]
        else:
            pieces = _pieces(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]
        yield {"type": "content_block_start", "index": n, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": n, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": n}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": message["usage"]["output_tokens"]}}
    yield {"type": "message_stop"}
