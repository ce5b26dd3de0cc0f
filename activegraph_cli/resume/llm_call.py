"""`llm`: a question to a model as a recorded step. Where the model is reached is no part of the request."""

from __future__ import annotations

from activegraph_cli import errors
from activegraph_cli.jsontext import Raw, parse
from activegraph_cli.jsontext.order import with_sorted_keys
from activegraph_cli.resume.call import Call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from activegraph_cli.llm.question import Answer, Question
    from activegraph_cli.log.model import Run
    from activegraph_cli.resume.call import Outcome
    from activegraph_cli.session import Session

_TOKENS_PER_PRICE = 1_000_000


class Model:
    """A question to be put to a model as a call. `price` is in dollars for a million tokens, in and out."""

    def __init__(
        self,
        session: Session,
        question: Question,
        provider: str | None = None,
        via: str | None = None,
        price: tuple[float, float] | None = None,
        timeout_s: float | None = None,
    ) -> None:
        settings = session.settings
        self._session = session
        self._question = question
        self._provider = provider
        self._via = via or (None if provider else settings.llm_via or None)
        self._price = price or settings.prices.get(question.model)
        self._timeout_s = timeout_s or settings.llm_timeout_s

    def ask(self, run: Run, fresh: bool = False, offline: bool = False) -> dict[str, Any]:
        """The response's fields. A failure is raised, whether it is new or served."""
        question = self._question
        request = {
            "model": question.model,
            "system": question.system,
            "prompt": with_sorted_keys(question.prompt),
            "schema": question.schema and Raw(with_sorted_keys(question.schema)),
            "max_tokens": question.max_tokens,
            "temperature": question.temperature and Raw(question.temperature),
        }
        call = Call(self._session, run, "llm", {name: value for name, value in request.items() if value is not None})
        response = dict(parse(call.answer(lambda: self._make(call.variables), fresh, offline)))
        if "error" in response:
            kind = next((kind for kind in errors.BY_STATUS if str(kind.status) == response.get("exit")), errors.Error)
            raise kind(response["error"])
        if response.get("truncated"):
            self._session.warn(f"the answer was cut off ({response.get('finish_reason')}); --max-tokens allows more")
        return response

    def _make(self, variables: dict[str, str]) -> Outcome:
        from activegraph_cli.llm.ask import ask

        session, question, settings = self._session, self._question, self._session.settings
        answer = ask(
            question,
            variables,
            provider=self._provider,
            via=self._via,
            timeout_s=self._timeout_s,
            max_retries=settings.llm_retries,
            max_bytes=settings.max_payload,
            warn=session.warn,
        )
        fields: dict[str, object] = {"text": answer.text, "finish_reason": answer.finish_reason}
        if answer.is_cut_off:
            fields["truncated"] = True
        if question.schema:
            from activegraph_cli.llm.structured import structured

            try:
                fields["text"] = structured(answer.text, question.schema)
            except errors.Error as error:  # it has been paid for, so its figures are kept
                cut = "the answer was cut off, and --max-tokens allows more: " * answer.is_cut_off
                fields |= {"exit": error.status, "error": cut + error.message}
        return fields, self._figures(answer)

    def _figures(self, answer: Answer) -> dict[str, object]:
        figures: dict[str, object] = {"provider": answer.provider, "attempts": answer.attempts}
        if answer.input_tokens is None and answer.output_tokens is None:
            return figures
        used, made = answer.input_tokens or 0, answer.output_tokens or 0
        figures["usage"] = {"input_tokens": used, "output_tokens": made, "total_tokens": used + made}
        if self._price:
            figures["estimated_cost_usd"] = round(
                (used * self._price[0] + made * self._price[1]) / _TOKENS_PER_PRICE, 12
            )
        return figures
