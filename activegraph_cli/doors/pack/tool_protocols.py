"""The two ways in which a model is offered tools: by its provider's API, and as text in the prompt."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

from activegraph_cli.calls.model import UnfitAnswerError
from activegraph_cli.errors import Error, quoted, shortened
from activegraph_cli.jsontext import member_texts
from activegraph_cli.llm.structured import structured, without_reasoning
from activegraph_cli.log import marks
from activegraph_cli.log.calls import CONVERSATION, Request
from activegraph_cli.log.outcome import ANSWER, outcome_of
from activegraph_cli.packformat.template import as_text

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Event, Run

_OFFER = "You have these tools:"
_MAX_RESULT_CHARS = 30_000
_MAX_QUOTED_CHARS = 2000
# The longest name that both providers take.
_MAX_NAME_CHARS = 64


class Offer(NamedTuple):
    """A tool as a model is told of it. `schema` is JSON text, or None if its input is text."""

    name: str
    description: str
    schema: str | None


class Use(NamedTuple):
    """A model's request for a tool. If it is malformed, `fault` says how."""

    tool: str
    input: object = ""
    fault: str = ""


class ModelTurn(NamedTuple):
    """What a model said: the tools that it wants, or else its answer, or else the `fault` that makes it neither."""

    uses: list[Use]
    answer: Any = None
    fault: str = ""


class Protocol(ABC):
    """One conversation, as it is sent. `ask` is `Store.llm` for the run and the model, and `schema` is the answer's."""

    def __init__(self, ask: Callable[..., dict[str, Any]], offers: list[Offer], schema: str | None) -> None:
        self._ask = ask
        self._offers = offers
        self._schema = schema

    @abstractmethod
    def say(self, text: str) -> None:
        """Add the user's words."""

    @abstractmethod
    def next_turn(self) -> ModelTurn: ...

    @abstractmethod
    def add_results(self, results: list[tuple[str, bool]]) -> None:
        """Add the text of each of the last turn's tools, and whether it failed."""


class Native(Protocol):
    """Messages, and the provider's own tools.

    The schema is given in words, since a server that enforces one may leave the model no way to call a tool. It is
    enforced only after an answer has missed it.
    """

    def __init__(self, ask: Callable[..., dict[str, Any]], offers: list[Offer], schema: str | None) -> None:
        super().__init__(ask, offers, schema)
        self._by_name = {re.sub(r"[^\w-]", "_", o.name, flags=re.ASCII)[:_MAX_NAME_CHARS]: o for o in offers}
        self._messages: list[dict[str, Any]] = []
        self._call_ids: list[str] = []
        self._has_missed_schema = False

    def say(self, text: str) -> None:
        if self._schema and not self._messages:
            text += f"\n\nOnce you are done, answer with one JSON value alone. Its JSON Schema is: {self._schema}"
        self._messages.append({"role": "user", "content": text})

    def next_turn(self) -> ModelTurn:
        tools = [
            {"name": name, "description": offer.description, "parameters": _parameters(offer)}
            for name, offer in self._by_name.items()
        ]
        schema, self._has_missed_schema = self._schema if self._has_missed_schema else None, False
        try:
            reply = self._ask(None, messages=self._messages, tools=tools, schema=schema)
        except UnfitAnswerError as unfit:
            reply = {"text": unfit.text}
        if calls := reply.get("tool_calls"):
            return self._with_calls(reply, calls)
        text = without_reasoning(reply["text"])
        self._messages.append({"role": "assistant", "content": text.strip() or "(nothing)"})
        try:
            if self._schema:
                return ModelTurn([], json.loads(structured(text, self._schema)))
        except Error as error:
            self._has_missed_schema = True
            return ModelTurn([], fault=error.message)
        return ModelTurn([], text) if text.strip() else ModelTurn([], fault="the answer is empty")

    def add_results(self, results: list[tuple[str, bool]]) -> None:
        for call_id, (text, has_failed) in zip(self._call_ids[-len(results) :], results, strict=True):
            message = {"role": "tool", "tool_call_id": call_id, "content": _bounded(text) or "(no output)"}
            self._messages.append(message | ({"is_error": True} if has_failed else {}))

    def _with_calls(self, reply: dict[str, Any], calls: list[dict[str, Any]]) -> ModelTurn:
        """Providers refuse a history with a malformed call, so each is mended before it goes there."""
        uses = [self._use(call["function"]) for call in calls]
        for call, use in zip(calls, uses, strict=True):
            if not call["id"] or call["id"] in self._call_ids:
                call["id"] = f"call{len(self._call_ids):05}"
            self._call_ids.append(call["id"])
            if use.fault:
                name = re.sub(r"[^\w-]", "_", use.tool, flags=re.ASCII)[:_MAX_NAME_CHARS]
                call["function"] = {"name": name or "unnamed", "arguments": "{}"}
        said = {"role": "assistant", "content": reply["text"].strip() or None, "tool_calls": calls}
        self._messages.append(said | reply.get("reasoning", {}))
        return ModelTurn(uses)

    def _use(self, function: dict[str, Any]) -> Use:
        name, given = function["name"] or "", function["arguments"]
        if not (offer := self._by_name.get(name)):
            return Use(name, fault=f"there is no tool {quoted(name)}; there are {', '.join(self._by_name)}")
        try:
            arguments = json.loads(given)
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            return Use(name, fault=f"the arguments must be a JSON object, not {shortened(given, _MAX_QUOTED_CHARS)}")
        if _takes_object(offer):
            return Use(offer.name, arguments)
        if arguments.keys() - {"input"}:
            return Use(name, fault=f'its one argument is "input", not {shortened(given, _MAX_QUOTED_CHARS)}')
        return Use(offer.name, json.dumps(arguments.get("input")) if offer.schema else arguments.get("input", ""))


def _takes_object(offer: Offer) -> bool:
    return bool(offer.schema) and json.loads(offer.schema or "").get("type", "object") == "object"


def _parameters(offer: Offer) -> dict[str, Any]:
    """Providers want an object, so any other input is that object's one property."""
    schema = json.loads(offer.schema) if offer.schema else {"type": "string"}
    return {"type": "object", "properties": {}} | (
        schema if _takes_object(offer) else {"properties": {"input": schema}}
    )


class InText(Protocol):
    """One prompt that grows, and an answer in JSON. Any model can follow it, and so can a `--via` command."""

    _prompt = _last_turn = ""

    def say(self, text: str) -> None:
        if self._prompt:
            self.add_results([(text, False)])
            return
        how = 'Reply {"tool":NAME,"input":TEXT} to use one and see its result, or {"answer":...} once you are done.'
        self._prompt = "\n".join([f"{text}\n\n{_OFFER}", *map(_listed, self._offers), how])

    def next_turn(self) -> ModelTurn:
        try:
            return self._turn()
        except UnfitAnswerError as unfit:
            self._last_turn = shortened(" ".join(without_reasoning(unfit.text).split()), _MAX_QUOTED_CHARS)
            return ModelTurn([], fault=unfit.message)

    def add_results(self, results: list[tuple[str, bool]]) -> None:
        self._prompt += f"\n\nYou: {self._last_turn}\nResult: {_bounded(results[0][0])}"

    def _turn(self) -> ModelTurn:
        said = json.loads(self._ask(self._prompt, schema=self._turn_schema())["text"])
        self._last_turn = as_text(said)
        if said.get("tool") is not None:
            return ModelTurn([Use(said["tool"], "" if said.get("input") is None else said["input"])])
        if said.get("answer") is None:
            return ModelTurn([], fault="the model gave neither a tool nor an answer")
        return ModelTurn([], said["answer"])

    def _turn_schema(self) -> dict[str, Any]:
        answer = json.loads(self._schema) if self._schema else {"type": "string"}
        # A reference is resolved from the root, so the definitions move there.
        shared = {key: answer.pop(key) for key in ("$schema", "$defs", "definitions") if key in answer}
        tool = {"type": "string", "enum": [offer.name for offer in self._offers]}
        parts = {"tool": tool, "input": {"type": ["string", "object", "array"]}, "answer": answer}
        optional = {name: {"anyOf": [schema, {"type": "null"}]} for name, schema in parts.items()}
        return shared | {"type": "object", "properties": optional, "additionalProperties": False}


def _listed(offer: Offer) -> str:
    line = f"- {offer.name}: {offer.description}"
    return f"{line} Its input is JSON that fits {offer.schema}" if offer.schema else line


def protocol_of(recorded: Iterable[Event]) -> type[Protocol] | None:
    """The protocol of the first of these requests that offers tools."""
    for request in (event for event in recorded if event.type == "llm.requested"):
        if Request(request.payload).kind is CONVERSATION and "tools" in member_texts(request.payload):
            return Native
        if _OFFER in request.payload:
            return InText
    return None


def turns_without_step_ids(log: Log, run: Run, recorded: Iterable[Event]) -> list[dict[str, Any]]:
    """The answers in `run` to those requests of a conversation in text that are stored without a step id, in order.

    Such a request has another schema than `InText` sends, so its answer is never served. Asked again, the model might
    use a tool a second time with other words, and so the conversation goes on from these answers.
    """
    turns = []
    for request in recorded:
        if request.type == "llm.requested" and marks.STEP_ID not in marks.Marks(request.type, request.ctx):
            response = next(log.events.responses(run, request.hash or b""), None)
            if response and outcome_of(response.payload) == ANSWER and _OFFER in request.payload:
                turns.append((json.loads(request.payload)["prompt"], json.loads(response.payload)))
    # A try that took another path than the last one did is no part of the last prompt.
    return [answer for prompt, answer in turns if turns[-1][0].startswith(prompt)]


def _bounded(text: str) -> str:
    """A result's start and its end, which is where a command says what went wrong."""
    if (extra := len(text) - _MAX_RESULT_CHARS) <= 0:
        return text
    half = _MAX_RESULT_CHARS // 2
    return f"{text[:half]}\n[{extra} characters are left out]\n{text[-half:]}"
