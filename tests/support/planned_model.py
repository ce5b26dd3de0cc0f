"""A model on loopback that follows a plan, and refuses a conversation that a real provider would refuse.

with PlannedModel([[("bash", {"command": "ls"})], "Done."], hang_at=2) as model:
    ag.env |= model.openai_env
    ...
    assert (model.answered, model.refusals) == ([1, 2], [])

A turn is a text or a list of calls, and turns count from 1. A conversation that holds n answers gets turn n + 1.
A call is a name and its arguments. In Responses, a text in their place calls a custom tool.
A request without tools gets a short text, and is no turn.
From a shell: PYTHONPATH=tests python -m support.planned_model --help
"""

import argparse
import itertools
import json
import secrets
import threading
from pathlib import Path
from typing import NamedTuple

from support import shapes
from support.models import ModelServer, Reply

SIDE_TEXT = "A short title"
MAX_CACHE_MARKS = 4


class Part(NamedTuple):
    """A piece of a conversation, in any of the three APIs."""

    kind: str  # the model's "thought", "text" and "call", or the agent's "result", "prompt" and "tools"
    key: str | None = None  # the id of a call, the signature of a thinking block, or a reasoning item's secret
    text: object = None
    item_id: str | None = None  # only in Responses


class Held(NamedTuple):
    """What the provider keeps of a conversation, for a request that names its last answer."""

    parts: list
    fields: dict  # the system prompt and the tools, which a thread inherits


class RefusedError(Exception):
    def __init__(self, message, code=None, status=400):
        super().__init__(message)
        self.code, self.status = code, status


class PlannedModel(ModelServer):
    """Hangs once at the turn `hang_at`, and then sets `hanging`. `foreign_calls` admits calls that it did not make."""

    def __init__(self, plan, *, reasoning=False, hang_at=None, foreign_calls=False, tls=None):
        self.plan, self.reasoning, self.hang_at, self.foreign_calls = plan, reasoning, hang_at, foreign_calls
        self.hanging = threading.Event()
        self.answered = []  # the number of each turn that was given
        self.conversations = []  # for each of those, all the parts that led to it
        self.refusals = []
        self._answers = []  # each as its parts
        self._items = {}  # Responses' output items, by id
        self._held = {}
        self._continued = set()
        self._answering = threading.Lock()
        super().__init__(self._reply, tls)

    def _reply(self, request):
        api = request.path.partition("?")[0].rpartition("/")[2]
        if api in ("count_tokens", "input_tokens"):
            return Reply(body={"input_tokens": 11})
        if api not in ("completions", "responses", "messages") or not request.text:
            return Reply(status=404, body={"error": {"message": f"There is no {request.path}"}})
        with self._answering:
            try:
                return self._answer(request, api)
            except RefusedError as refusal:
                self.refusals.append(str(refusal))
                error = {"type": "invalid_request_error", "message": str(refusal)}
                if refusal.code:
                    error |= {"details": {"error_code": refusal.code}} if api == "messages" else {"code": refusal.code}
                return Reply(status=refusal.status, body={"type": "error", "error": error})

    def _answer(self, request, api):
        body = request.body
        thread = body.get("thread") or {}
        earlier = self._earlier(body, thread)
        parts = earlier.parts + self._parts_sent(body)
        fields = earlier.fields | {name: body[name] for name in ("system", "tools") if name in body}
        if _cache_marks(body) > MAX_CACHE_MARKS:
            raise RefusedError(f"At most {MAX_CACHE_MARKS} blocks may have cache_control")
        _check_results(parts)
        self._check_answers(parts, api)

        number = len(_answers_in(parts)) + 1
        # Codex lists its tools in an item of the input.
        has_tools = fields.get("tools") or any(part.kind == "tools" for part in parts)
        if not has_tools:
            turn = SIDE_TEXT
        elif number > len(self.plan):
            raise RefusedError(f"The plan has no turn {number}")
        elif self._hangs_at(number):
            return Reply(fault="hang", body=b"")
        else:
            turn = self.plan[number - 1]
            self.answered.append(number)
            self.conversations.append(parts)

        answer = shapes.whole(request, Reply(turn) if isinstance(turn, str) else Reply(None, calls=turn))
        for item in answer.get("output", ()):
            if item.get("arguments", "").startswith('"'):
                item.update(type="custom_tool_call", input=json.loads(item.pop("arguments")))
        if self.reasoning and has_tools:
            _add_thought(answer, f"Thinking about turn {number}.")
        self._keep(answer, body, Held(parts, fields if thread else {}))
        if not body.get("stream"):
            return Reply(body=answer)
        return Reply(body=_stream(answer, body).encode(), headers={"content-type": "text/event-stream"})

    def _hangs_at(self, number):
        if number != self.hang_at:
            return False
        self.hang_at = None
        self.hanging.set()
        return True

    def _earlier(self, body, thread):
        name = body.get("previous_response_id") or thread.get("previous_message_id")
        if not name:
            return Held([], {})
        if name not in self._held:
            code, status = ("thread_not_found", 404) if thread else ("previous_response_not_found", 400)
            raise RefusedError(f"The previous answer {name} was not found", code, status)
        if name in self._continued:
            raise RefusedError(f"The answer {name} has already been continued", "thread_already_continued")
        held = self._held[name]
        if thread and any(body[field] != held.fields.get(field) for field in ("system", "tools") if field in body):
            raise RefusedError("The system prompt or the tools differ from the thread's", "thread_fingerprint_mismatch")
        return held

    def _keep(self, answer, body, held):
        items = answer.get("output") or [answer["choices"][0]["message"] if "choices" in answer else answer]
        parts = [part for item in items for part in _parts_of(item, is_item="output" in answer)]
        self._answers.append(parts)
        if "output" in answer and body.get("store") is not False:
            self._items |= {item["id"]: item for item in items}
        elif not body.get("thread"):
            return
        self._held[answer["id"]] = Held(held.parts + parts, held.fields)
        self._continued.add((body.get("thread") or {}).get("previous_message_id"))

    def _parts_sent(self, body):
        items = body.get("messages", body.get("input", []))
        if isinstance(items, str):
            return [Part("prompt", text=items)]
        parts = []
        for item in items:
            is_reference = item.get("type") == "item_reference"
            if is_reference and item["id"] not in self._items:
                raise RefusedError(f"The item {item['id']} was not found")
            parts += _parts_of(self._items[item["id"]] if is_reference else item, is_item="input" in body)
        return parts

    def _check_answers(self, parts, api):
        """Refuses what this model did not say, and a thought that was changed or parted from its answer."""
        issued = [part for answer in self._answers for part in answer]
        calls, item_ids = {part.key for part in issued if part.kind == "call"}, {part.item_id for part in issued}
        answers = _answers_in(parts)
        for answer in answers:
            for part, after in itertools.pairwise([*answer, None]):
                if part.kind == "thought":
                    self._check_thought(part, after, api)
                elif self.foreign_calls:
                    pass
                elif part.kind == "call" and part.key not in calls:
                    raise RefusedError(f"The call {part.key} was never made")
                elif part.item_id and part.item_id not in item_ids:
                    raise RefusedError(f"The item {part.item_id} was not found")
                # Anthropic lets the thinking of earlier answers go, and OpenAI that of an item without its id.
                needs_thought = part.item_id or (api == "messages" and answer is answers[-1] and part.kind == "call")
                if needs_thought and not any(p.kind == "thought" for p in answer[: answer.index(part)]):
                    if any(a[0].kind == "thought" and _is_same(a[1], part) for a in self._answers):
                        raise RefusedError(f"{part.item_id or part.key} came without its reasoning")

    def _check_thought(self, thought, following, api):
        # A client that stores nothing, as opencode, may leave out every id and send the encrypted content.
        if api == "responses" and not thought.item_id and (not thought.key or (following and following.item_id)):
            raise RefusedError("A reasoning item has no id")
        answer = next((a for a in self._answers if a[0].kind == "thought" and _is_same(a[0], thought)), None)
        if not answer:
            raise RefusedError(f"The reasoning {thought.item_id or thought.key} was never given")
        is_stored = thought.key is None and thought.item_id in self._items
        if not is_stored and (thought.key, thought.text) != (answer[0].key, answer[0].text):
            raise RefusedError(f"The reasoning {thought.item_id or thought.key} was changed")
        if api == "responses" and not (following and _is_same(answer[1], following)):
            raise RefusedError(f"The reasoning {thought.item_id} came without its following item")


def _is_same(issued, sent):
    if sent.item_id:
        return issued.item_id == sent.item_id
    return issued.kind == sent.kind and (issued.key or issued.text) == (sent.key or sent.text)


def _parts_of(item, is_item):
    """The parts of a message, or of an item of Responses."""
    kind, role, content = item.get("type"), item.get("role"), item.get("content")
    item_id = item.get("id") if is_item else None
    if kind == "reasoning":
        return [Part("thought", item.get("encrypted_content"), item_id=item_id)]
    if kind == "additional_tools":
        return [Part("tools")]
    if kind in ("function_call", "custom_tool_call"):
        return [Part("call", item.get("call_id"), item.get("name"), item_id)]
    if kind in ("function_call_output", "custom_tool_call_output"):
        return [Part("result", item.get("call_id"), item.get("output"))]
    if role == "tool":
        return [Part("result", item.get("tool_call_id"), content)]
    parts = []
    for block in [{"type": "text", "text": content}] if content and isinstance(content, str) else content or []:
        if block["type"] == "thinking":
            parts.append(Part("thought", block.get("signature"), block.get("thinking")))
        elif block["type"] == "tool_use":
            parts.append(Part("call", block.get("id"), block.get("name")))
        elif block["type"] == "tool_result":
            parts.append(Part("result", block.get("tool_use_id"), block.get("content")))
        elif role == "assistant":
            parts.append(Part("text", text=block.get("text"), item_id=item_id))
        else:
            parts.append(Part("prompt", text=block.get("text")))
    return parts + [Part("call", call.get("id"), call["function"]["name"]) for call in item.get("tool_calls") or ()]


def _answers_in(parts):
    runs = itertools.groupby(parts, lambda part: part.kind in ("thought", "text", "call"))
    return [list(run) for is_models, run in runs if is_models]


def _check_results(parts):
    """Refuses unless each call has one result, which comes before anything else that follows the answer."""
    seen, waiting, last = set(), [], None
    for part in [*parts, Part("prompt")]:
        if part.kind == "result":
            if part.key not in waiting:
                raise RefusedError(f"The result for {part.key} has no call, or is its second")
            waiting.remove(part.key)
        elif waiting and (part.kind == "prompt" or last == "result"):
            raise RefusedError(f"The call {waiting[0]} has no result")
        elif part.kind == "call":
            if part.key in seen:
                raise RefusedError(f"The call {part.key} is there twice")
            seen.add(part.key)
            waiting.append(part.key)
        last = part.kind


def _cache_marks(value):
    if isinstance(value, dict):
        return bool(value.get("cache_control")) + _cache_marks(list(value.values()))
    return sum(map(_cache_marks, value)) if isinstance(value, list) else 0


def _add_thought(answer, text):
    """Chat completions have none."""
    secret = secrets.token_hex(32)
    if "output" in answer:
        item = {"type": "reasoning", "id": f"rs_{secrets.token_hex(12)}", "encrypted_content": secret}
        answer["output"].insert(0, item | {"summary": [{"type": "summary_text", "text": text}]})
    elif "content" in answer:
        answer["content"].insert(0, {"type": "thinking", "thinking": text, "signature": secret})


def _stream(answer, body):
    if "choices" in answer:
        chunks = shapes._chunks(answer, (body.get("stream_options") or {}).get("include_usage"))
        return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    events = _response_events(answer) if "output" in answer else _message_events(answer)
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _response_events(response):
    created, completed = shapes._response_events(response | {"output": []})
    events = [created]
    for n, item in enumerate(response["output"]):
        if item["type"] in ("message", "function_call"):
            _, *its_events, _ = shapes._response_events(response | {"output": [item]})
        else:
            its_events = [{"type": f"response.output_item.{stage}", "item": item} for stage in ("added", "done")]
        if item["type"] == "reasoning":
            (part,), at = item["summary"], {"item_id": item["id"], "summary_index": 0}
            its_events[:1] = [
                its_events[0] | {"item": {"type": "reasoning", "id": item["id"], "summary": []}},
                {"type": "response.reasoning_summary_part.added", "part": part | {"text": ""}} | at,
                {"type": "response.reasoning_summary_text.delta", "delta": part["text"]} | at,
                {"type": "response.reasoning_summary_text.done", "text": part["text"]} | at,
                {"type": "response.reasoning_summary_part.done", "part": part} | at,
            ]
        events += [event | {"output_index": n} for event in its_events]
    events.append(completed | {"response": response})
    return [event | {"sequence_number": n} for n, event in enumerate(events)]


def _message_events(message):
    thought, *rest = message["content"]
    if thought["type"] != "thinking":
        return shapes._message_events(message)
    start, *others = shapes._message_events(message | {"content": rest})
    deltas = [{"type": f"{field}_delta", field: thought[field]} for field in ("thinking", "signature")]
    return [
        start,
        {"type": "content_block_start", "index": 0, "content_block": thought | {"thinking": "", "signature": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        *(event | {"index": event["index"] + 1} if "index" in event else event for event in others),
    ]


class _InFolder(PlannedModel):
    """Serves a folder's `plan.json`, and keeps what happens in files there.

    `url` is its address, `requests/NN.json` are the bodies, and `log` has a line for each request.
    Write a turn's number to `hang`, and that file becomes `hanging` once the turn is asked for.
    """

    def __init__(self, folder, **options):
        self.folder, self._logging = folder, threading.Lock()
        (folder / "requests").mkdir(exist_ok=True)
        super().__init__(json.loads((folder / "plan.json").read_text()), **options)
        (folder / "url").write_text(self.url)

    def reply_to(self, request):
        with self._logging, (self.folder / "log").open("a") as log:
            name, answered = f"{len(self.requests) + 1:02}", len(self.answered)
            (self.folder / "requests" / f"{name}.json").write_text(request.text)
            reply = super().reply_to(request)
            if reply.status != 200:
                outcome = f"{reply.status} {reply.body['error']['message']}"
            else:
                outcome = f"turn {self.answered[-1]}" if self.answered[answered:] else reply.fault or "side"
            print(name, request.path, outcome, file=log)
        return reply

    def _hangs_at(self, number):
        file = self.folder / "hang"
        return file.exists() and file.read_text().strip() == str(number) and file.replace(self.folder / "hanging")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=_InFolder.__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--reasoning", action="store_true", help="begin each answer with a signed thought")
    parser.add_argument("--foreign-calls", action="store_true", help="admit calls that this model did not make")
    with _InFolder(**vars(parser.parse_args())) as server:
        server.closing.wait()
