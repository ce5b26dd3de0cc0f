"""Choosing who answers a question, and asking them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from copy import copy

from activegraph_cli.errors import Error, InvalidError, quoted
from activegraph_cli.jsontext.schema import Schema
from activegraph_cli.llm.cost import tokens_in
from activegraph_cli.llm.deadline import Deadline
from activegraph_cli.llm.endpoint import first_set
from activegraph_cli.llm.providers import OPENAI, PROVIDERS
from activegraph_cli.llm.question import Answer, Question
from activegraph_cli.llm.reply import UnusableReply, complaint_in, member, no_text, parsed
from activegraph_cli.llm.via import ask_command
from activegraph_cli.process.stderr import StderrTail

_VARIABLES = {provider.name: (*provider.key_variables, *provider.url_variables) for provider in PROVIDERS}
_TO_SET = {"openai": "OPENAI_API_KEY or OPENAI_BASE_URL", "anthropic": "ANTHROPIC_API_KEY or ANTHROPIC_BASE_URL"}


class BilledError(Error):
    """A reply that holds no answer, and may have been paid for all the same. `billed` has its tokens."""

    def __init__(self, message: str, billed: Answer) -> None:
        super().__init__(message)
        self.billed = billed


def ask(
    question: Question,
    environment: Mapping[str, str],
    *,
    provider: str | None,
    via: str | None,
    timeout_s: float,
    max_retries: int,
    max_bytes: int,
    warn: Callable[[str], None],
    show: Callable[[str], None] | None = None,
    stderr: StderrTail | None = None,
) -> Answer:
    """Ask a provider, or the command `via`, which outranks it and is not retried.

    `warn` hears of each retry, and `show` of each piece of a streamed text. `stderr` gets what the command says there.
    A timeout of 0 is no limit.
    """
    question = _checked(question)
    deadline = Deadline(timeout_s)
    if via is not None:
        return ask_command(via, question, environment, deadline, max_bytes, show, stderr or StderrTail({}))
    name = choose_provider(question.model, environment, provider)
    from activegraph_cli.llm import anthropic, openai  # a command needs no HTTP
    from activegraph_cli.llm.retries import RetryingClient

    api = anthropic if name == "anthropic" else openai
    endpoint = api.endpoint_in(environment)
    client = RetryingClient(endpoint, deadline, max_retries, max_bytes, warn)
    client.show = show
    content = api.send(question, client)
    try:
        if (reply := parsed(content)) is None:
            raise UnusableReply(f"the reply is not a JSON object: {complaint_in(content) or 'it is empty'}")
        if member(reply, "error"):
            raise UnusableReply(complaint_in(content))
        answer: Answer = api.answer_in(reply, question, client.attempts)
        if answer.is_cut_off and not (answer.text.strip() or answer.tool_calls):
            raise no_text(answer.finish_reason, is_cut_off=True)
    except UnusableReply as reason:
        billed = Answer("", tokens_in(member(reply, "usage")), None, False, name, client.attempts)
        raise BilledError(f"{endpoint.name}: {endpoint.shown(str(reason))}", billed) from None
    return answer


def choose_provider(model: str, environment: Mapping[str, str], wanted: str | None) -> str:
    configured = [name for name, variables in _VARIABLES.items() if first_set(environment, *variables)]
    if wanted is not None:
        if wanted not in _VARIABLES:
            raise InvalidError(f"the provider must be openai or anthropic, not {quoted(wanted)}")
        if wanted not in configured:
            raise InvalidError(f"{wanted} is not configured: set {_TO_SET[wanted]}")
        return wanted
    if not configured:
        message = f"no model provider is configured: set {_TO_SET['openai']}, or {_TO_SET['anthropic']}"
        raise InvalidError(message, hint="for Ollama, OPENAI_BASE_URL=http://localhost:11434/v1; or use --via CMD")
    if not model.lower().startswith("claude"):
        return configured[0]
    # A gateway may serve Claude. OpenAI itself does not, and must not be sent the prompt.
    if "anthropic" not in configured and not first_set(environment, *OPENAI.url_variables):
        raise InvalidError(f"{quoted(model)} needs ANTHROPIC_API_KEY, or a gateway in OPENAI_BASE_URL")
    return configured[-1]


def _checked(question: Question) -> Question:
    """Validate a question, so that a mistake is found before anything is paid for."""
    texts = {"model": question.model, "prompt": question.prompt, "system prompt": question.system}
    for name, text in (texts | {"schema": question.schema}).items():
        try:
            (text or "").encode()
        except UnicodeEncodeError:
            raise InvalidError(f"the {name} is not valid UTF-8") from None
    if question.schema is not None:
        Schema(question.schema)
    question = copy(question)
    question.temperature = question.temperature and _json_number(question.temperature)
    return question


def _json_number(temperature: str) -> str:
    """A temperature as a JSON number. People write `.5`, which JSON does not allow."""
    try:
        number = float(temperature)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InvalidError(f"the temperature must be a number, not {quoted(temperature)}")
    return repr(number).removesuffix(".0")
