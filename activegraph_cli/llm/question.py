"""What is asked of a model, and what comes back. A served answer loads only this module, so it imports nothing."""

from __future__ import annotations


class Question:
    """A request to a model. `schema` is compact JSON text, and `temperature` is a number's text."""

    __slots__ = ("max_tokens", "model", "prompt", "schema", "system", "temperature")

    def __init__(
        self,
        model: str,
        prompt: str,
        system: str | None = None,
        schema: str | None = None,
        max_tokens: int | None = None,
        temperature: str | None = None,
    ) -> None:
        self.model = model
        self.prompt = prompt
        self.system = system
        self.schema = schema
        self.max_tokens = max_tokens
        self.temperature = temperature


class Tokens:
    """The tokens that a reply is billed for. `used` includes the cached ones. A count that it lacks is None."""

    __slots__ = ("made", "total", "used")

    def __init__(self, used: int | None = None, made: int | None = None, total: int | None = None) -> None:
        self.used = used
        self.made = made
        self.total = total


class Answer:
    """A model's answer. `finish_reason` is the provider's own."""

    __slots__ = ("attempts", "finish_reason", "is_cut_off", "provider", "text", "tokens")

    def __init__(
        self, text: str, tokens: Tokens, finish_reason: str | None, is_cut_off: bool, provider: str, attempts: int
    ) -> None:
        self.text = text
        self.tokens = tokens
        self.finish_reason = finish_reason
        self.is_cut_off = is_cut_off
        self.provider = provider
        self.attempts = attempts
