"""The two providers, and the variables by which their SDKs find them."""

from __future__ import annotations

from typing import NamedTuple


class Provider(NamedTuple):
    """A provider. Of its variables, the first that is set counts."""

    name: str
    default_url: str
    url_variables: tuple[str, ...]
    key_variables: tuple[str, ...]


OPENAI = Provider("openai", "https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY",))
ANTHROPIC = Provider(
    "anthropic", "https://api.anthropic.com", ("ANTHROPIC_BASE_URL",), ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
)
# In order of preference.
PROVIDERS = (OPENAI, ANTHROPIC)
