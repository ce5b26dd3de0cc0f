"""Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Mapping

from activegraph_cli.jsontext import Pairs, Raw, dumps
from activegraph_cli.llm.endpoint import Endpoint, first_set
from activegraph_cli.llm.question import Answer, Question, Tokens
from activegraph_cli.llm.reply import UnusableReply, count_at, items_at, member, no_text, string_at, text_of
from activegraph_cli.llm.retries import RetryingClient
from activegraph_cli.llm.subsets import narrowed_for_anthropic

KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
URL_VARIABLES = ("ANTHROPIC_BASE_URL",)
_API_VERSION = "2026-10-21"
# The API demands a limit. This is the most that the SDK lets every model have without streaming.
_DEFAULT_MAX_TOKENS = 8192


def endpoint_in(environment: Mapping[str, str]) -> Endpoint:
    url_variable, key_variable = first_set(environment, *URL_VARIABLES), first_set(environment, *KEY_VARIABLES)
    endpoint = Endpoint(environment, url_variable, "https://api.anthropic.com", "/v1/messages")
    endpoint.headers["anthropic-version"] = _API_VERSION
    # The SDK sends the key as a bearer token alone, but some other hosts of this API look for it here.
    if key_variable == "ANTHROPIC_API_KEY" and not endpoint.is_under("api.anthropic.com"):
        endpoint.headers["x-api-key"] = endpoint.header_value(key_variable)
    endpoint.authorize(key_variable, "ANTHROPIC_CUSTOM_HEADERS")
    return endpoint


def send(question: Question, client: RetryingClient) -> bytes:
    request: dict[str, object] = {
        "model": question.model,
        "max_tokens": _DEFAULT_MAX_TOKENS if question.max_tokens is None else question.max_tokens,
        "messages": [{"role": "user", "content": question.prompt}],
    }
    instructions = [question.system] if question.system else []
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


def answer_in(reply: Pairs, attempts: int) -> Answer:
    stop_reason = string_at(reply, "stop_reason")
    if stop_reason == "refusal":
        explanation = string_at(reply, "stop_details", "explanation")
        raise UnusableReply("the model refused" + (f": {explanation}" if explanation else ""))
    if stop_reason == "schema_enforcement_failed":
        raise UnusableReply(f"the model did not keep to the schema ({stop_reason})")
    is_cut_off = stop_reason in ("max_tokens", "model_context_window_exceeded", "pause_turn")
    blocks = items_at(reply, "content")
    # Text beside a tool's input only introduces it.
    if (text := _tool_input(blocks) or text_of(blocks)) is None:
        raise no_text(stop_reason, is_cut_off)
    return Answer(text, tokens_in(reply), stop_reason, is_cut_off, "anthropic", attempts)


def tokens_in(reply: Pairs | None) -> Tokens:
    usage = member(reply, "usage")
    # Unlike OpenAI's, this count leaves out the cached tokens.
    if (used := count_at(usage, "input_tokens")) is not None:
        used += sum(count_at(usage, f"cache_{use}_input_tokens") or 0 for use in ("creation", "read"))
    return Tokens(used, count_at(usage, "output_tokens"))


def _tool_input(blocks: list[object]) -> str | None:
    for block in blocks:
        if member(block, "type") == "tool_use" and (given := member(block, "input")) is not None:
            try:
                return dumps(given).encode(errors="backslashreplace").decode()
            except RecursionError:
                raise UnusableReply("the answer is nested too deeply") from None
    return None
