"""OpenAI's chat completions, which Ollama, llama.cpp, vLLM and most gateways speak too."""

from __future__ import annotations

from collections.abc import Mapping

from activegraph_cli.jsontext import Pairs, Raw, dumps
from activegraph_cli.llm.cost import tokens_in
from activegraph_cli.llm.endpoint import Endpoint, first_set
from activegraph_cli.llm.messages import messages_for_openai, tool_calls_in
from activegraph_cli.llm.providers import OPENAI
from activegraph_cli.llm.question import Answer, Question
from activegraph_cli.llm.reply import UnusableReply, items_at, member, no_text, string_at, text_of
from activegraph_cli.llm.retries import RejectedError, RetryingClient
from activegraph_cli.llm.subsets import is_strict_for_openai

_ACCOUNT_HEADERS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
# DeepSeek's and OpenRouter's.
_REASONING_FIELDS = ("reasoning_content", "reasoning_details")


def endpoint_in(environment: Mapping[str, str]) -> Endpoint:
    url_variable = first_set(environment, *OPENAI.url_variables)
    endpoint = Endpoint(environment, url_variable, OPENAI.default_url, "/chat/completions")
    for header, variable in _ACCOUNT_HEADERS.items():
        if first_set(environment, variable):
            endpoint.headers[header] = endpoint.header_value(variable)
    endpoint.authorize(first_set(environment, *OPENAI.key_variables), "OPENAI_CUSTOM_HEADERS")
    return endpoint


def limit_name(endpoint: Endpoint) -> str:
    """The name of the field that limits tokens.

    OpenAI's reasoning models refuse the old name, and some compatible servers silently ignore the new one.
    """
    return "max_completion_tokens" if endpoint.is_under("api.openai.com") else "max_tokens"


def send(question: Question, client: RetryingClient) -> bytes:
    name = limit_name(client.endpoint)
    try:
        return client.send(_request(question, name, bool(client.show)))
    except RejectedError as error:
        # A gateway in front of OpenAI passes on its demand for the new name.
        if question.max_tokens is None or name != "max_tokens" or "max_completion_tokens" not in error.message:
            raise
    return client.send(_request(question, "max_completion_tokens", bool(client.show)))


def _request(question: Question, name_of_limit: str, is_streamed: bool) -> str:
    request: dict[str, object] = {"model": question.model, "messages": messages_for_openai(question.conversation)}
    if question.tools:
        request["tools"] = question.tools
    if is_streamed:
        request |= {"stream": True, "stream_options": {"include_usage": True}}
    if question.max_tokens is not None:
        request[name_of_limit] = question.max_tokens
    if question.temperature is not None:
        request["temperature"] = Raw(question.temperature)
    if question.schema is not None:
        described = {"name": "answer", "schema": Raw(question.schema), "strict": is_strict_for_openai(question.schema)}
        request["response_format"] = {"type": "json_schema", "json_schema": described}
    return dumps(request)


def answer_in(reply: Pairs, question: Question, attempts: int) -> Answer:
    if not (choices := items_at(reply, "choices")):
        raise UnusableReply("the reply has no choices")
    message, finish_reason = member(choices[0], "message"), string_at(choices[0], "finish_reason")
    if refusal := string_at(message, "refusal"):
        raise UnusableReply(f"the model refused: {refusal}")
    if finish_reason in ("content_filter", "error"):
        raise UnusableReply(f"the provider stopped the answer ({finish_reason})")
    is_cut_off = finish_reason == "length"
    text = string_at(message, "content")
    calls = tool_calls_in(message)
    if text is None and (text := text_of(items_at(message, "content"))) is None and not calls:
        raise no_text(finish_reason, is_cut_off)
    answer = Answer(text or "", tokens_in(member(reply, "usage")), finish_reason, is_cut_off, "openai", attempts)
    answer.tool_calls = calls
    answer.reasoning = {name: value for name in _REASONING_FIELDS if (value := member(message, name))}
    return answer
