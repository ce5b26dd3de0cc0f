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


class Answer:
    """A model's answer. `input_tokens` includes the cached ones, and `finish_reason` is the provider's own."""

    __slots__ = ("attempts", "finish_reason", "input_tokens", "is_cut_off", "output_tokens", "provider", "text")

    def __init__(
        self,
        text: str,
        input_tokens: int | None,
        output_tokens: int | None,
        finish_reason: str | None,
        is_cut_off: bool,
        provider: str,
        attempts: int,
    ) -> None:
        self.text = text
        self.input_tokens = input_tokens
        self.output_tokens = output_tokens
        self.finish_reason = finish_reason
        self.is_cut_off = is_cut_off
        self.provider = provider
        self.attempts = attempts
