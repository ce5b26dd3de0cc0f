"""The registry of APIs, and what others learn from it."""

import pytest

from activegraph_cli.gateway.upstreams import upstreams_in
from activegraph_cli.jsontext import dumps, parse
from activegraph_cli.llm import REGISTRY
from activegraph_cli.llm.api import UNKNOWN, AskableApi, api_at, apis, providers, tokens_in, usage_in
from activegraph_cli.redaction.variables import PROVIDER_KEYS


def test_the_registry_names_the_providers_that_llm_can_ask():
    assert list(REGISTRY.values()) == [api.provider.name if isinstance(api, AskableApi) else None for api in apis()]


def test_the_key_of_each_provider_is_a_secret():
    """Every write needs these names, and `settings.py` lies below the registry, so it has a list of its own."""
    assert set(PROVIDER_KEYS) == {variable for provider in providers() for variable in provider.key_variables}


@pytest.mark.parametrize(
    ("path", "api", "operation"),
    [
        ("chat/completions", "ChatApi", "chat"),
        ("openai/deployments/d/chat/completions?api-version=1", "ChatApi", "chat"),
        ("completions", "ChatApi", "text_completion"),
        ("embeddings", "ChatApi", "embeddings"),
        ("responses", "ResponsesApi", "chat"),
        ("responses/compact", "ResponsesApi", "preparation"),
        ("responses/input_tokens", "ResponsesApi", "preparation"),
        ("messages?beta=true", "AnthropicApi", "chat"),
        ("messages/count_tokens", "AnthropicApi", "preparation"),
    ],
)
def test_whose_a_path_is(path, api, operation):
    found, does = api_at(path)
    assert (type(found).__name__, does) == (api, operation)


@pytest.mark.parametrize("path", ["", "models", "messages/batches", "responses/r1", "chat-messages", "a?b=/messages"])
def test_other_paths_are_nobodys(path):
    assert api_at(path) == (UNKNOWN, None)


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}, (9, 2, 4, 0)),
        ({"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4}}, (9, 2, 4, 0)),
        ({"input_tokens": 2, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 3}, (9, None, 4, 3)),
        ({"prompt_tokens": 9, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 3}, (9, None, 4, 3)),
        ({"prompt_tokens": -1, "completion_tokens": "2"}, (None, None, 0, 0)),
    ],
)
def test_tokens_are_read_by_the_names_of_any_api(usage, counts):
    tokens = tokens_in(usage_in(parse(dumps({"usage": usage}))))
    assert (tokens.used, tokens.made, tokens.cached, tokens.written) == counts


def test_each_provider_is_an_upstream_at_its_own_address():
    found = [(upstream.route + upstream.suffix, upstream.url.geturl()) for upstream in upstreams_in({}, [])]
    assert found == [
        ("openai/v1", "https://api.openai.com/v1"),
        ("OPENAI_API_BASE/v1", "https://api.openai.com/v1"),
        ("anthropic", "https://api.anthropic.com/v1"),
    ]
