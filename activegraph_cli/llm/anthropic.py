"""Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Mapping

from activegraph_cli.jsontext import Pairs, Raw, dumps
from activegraph_cli.llm.cost import tokens_in
from activegraph_cli.llm.endpoint import Endpoint, first_set
from activegraph_cli.llm.messages import messages_for_anthropic, tool_call, tools_for_anthropic
from activegraph_cli.llm.providers import ANTHROPIC
from activegraph_cli.llm.question import Answer, Question
from activegraph_cli.llm.reply import UnusableReply, items_at, member, no_text, string_at, text_of
from activegraph_cli.llm.retries import RetryingClient
from activegraph_cli.llm.subsets import narrowed_for_anthropic

_API_VERSION = "2026-10-21"
# The API demands a limit. This is the most that the SDK lets every model have without streaming.
_DEFAULT_MAX_TOKENS = 8192


def endpoint_in(environment: Mapping[str, str]) -> Endpoint:
    url_variable = first_set(environment, *ANTHROPIC.url_variables)
    key_variable = first_set(environment, *ANTHROPIC.key_variables)
    endpoint = Endpoint(environment, url_variable, ANTHROPIC.default_url, "/v1/messages")
    endpoint.headers["anthropic-version"] = _API_VERSION
    # The SDK sends the key as a bearer token alone, but some other hosts of this API look for it here.
    if key_variable == "ANTHROPIC_API_KEY" and not endpoint.is_under("api.anthropic.com"):
        endpoint.headers["x-api-key"] = endpoint.header_value(key_variable)
    endpoint.authorize(key_variable, "ANTHROPIC_CUSTOM_HEADERS")
    return endpoint


def send(question: Question, client: RetryingClient) -> bytes:
    instructions, messages = messages_for_anthropic(question.conversation)
    request: dict[str, object] = {
        "model": question.model,
        "max_tokens": _DEFAULT_MAX_TOKENS if question.max_tokens is None else question.max_tokens,
        "messages": messages,
    }
    if question.tools:
        request["tools"] = tools_for_anthropic(question.tools)
    if client.show:
        request["stream"] = True
    if question.schema is not None:
        if narrowed := narrowed_for_anthropic(question.schema):
            request["output_config"] = {"format": {"type": "json_schema", "schema": narrowed}}
        else:
            instructions.append(f"Answer with one JSON value and nothing else. Its JSON Schema is: {question.schema}")
    if instructions:
        request["system"] = "\n\n".join(instructions)
    if question.temperature is not None:
        request["temperature"] = Raw(question.temperature)
    return client.send(dumps(request))


def answer_in(reply: Pairs, question: Question, attempts: int) -> Answer:
    stop_reason = string_at(reply, "stop_reason")
    if stop_reason == "refusal":
        explanation = string_at(reply, "stop_details", "explanation")
        raise UnusableReply("the model refused" + (f": {explanation}" if explanation else ""))
    if stop_reason == "schema_enforcement_failed":
        raise UnusableReply(f"the model did not keep to the schema ({stop_reason})")
    is_cut_off = stop_reason in ("max_tokens", "model_context_window_exceeded", "pause_turn")
    blocks = items_at(reply, "content")
    calls = [
        tool_call(string_at(block, "id"), string_at(block, "name"), given)
        for block in blocks
        if (given := _tool_input(block))
    ]
    text = text_of(blocks)
    if calls and not question.tools:  # a host that enforces a schema by a tool of its own; the text only introduces it
        text, calls = next(filter(None, map(_tool_input, blocks))), []
    if text is None and not calls:
        raise no_text(stop_reason, is_cut_off)
    answer = Answer(text or "", tokens_in(member(reply, "usage")), stop_reason, is_cut_off, "anthropic", attempts)
    answer.tool_calls = calls
    if thoughts := [block for block in blocks if member(block, "type") in ("thinking", "redacted_thinking")]:
        answer.reasoning = {"thinking_blocks": thoughts}
    return answer


def _tool_input(block: object) -> str | None:
    if member(block, "type") != "tool_use" or (given := member(block, "input")) is None:
        return None
    try:
        return dumps(given).encode(errors="backslashreplace").decode()
    except RecursionError:
        raise UnusableReply("the answer is nested too deeply") from None
