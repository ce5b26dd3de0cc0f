"""A call: served from what is recorded, or else made, between its request and its response."""

from __future__ import annotations

import time

from activegraph_cli.errors import DivergedError, Error
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import dumps, member_texts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeAlias

    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.resume.attempt import Attempt
    from activegraph_cli.session import Session
    from activegraph_cli.write.outbox import Outbox
    from activegraph_cli.write.run_writer import RunWriter

    # The response's fields, and figures for its ctx.
    Outcome: TypeAlias = tuple[dict[str, object], dict[str, object]]

# In a request's ctx: the attempt that made it, or 0.
CALL_MARK = "call"
# There too, with --fresh: the seq of the request whose answer it renews.
RENEWS_MARK = "renews"
# There too: a policy's gate made it.
GATE_MARK = "in_gate"
_LABELS = {"tool": "name", "llm": "model"}


def is_success(response: str) -> bool:
    fields = member_texts(response)
    return "error" not in fields and fields.get("exit", "0" if "text" in fields else "") == "0"


class Call:
    """`kind` is tool or llm. The request's first field is its label, which the response repeats."""

    def __init__(self, session: Session, run: Run, kind: str, request: dict[str, object]) -> None:
        self._session = session
        self._run = run
        self._kind = kind
        self._request = session.settings.redacted(dumps(request))
        self._firing: Outbox | None = session.firing_on(run)
        self._attempt: Attempt | None = session.attempt_on(run)
        self._writer: RunWriter | None = None
        self.was_made = False

    @property
    def variables(self) -> dict[str, str]:
        """For a command that makes the call."""
        from activegraph_cli.resume.attempt import call_name

        return self._session.variables | {"AG_CALL": f"{self._run.id}:{call_name(sha3(self._request.encode()))}"}

    def answer(self, make: Callable[[], Outcome], fresh: bool, offline: bool) -> str:
        """The response's payload. An error from `make` is recorded as a failure, and raised."""
        is_replay = self._attempt is not None and self._attempt.mode != "resume"
        recorded, was_served = self._look_up(is_replay, fresh)
        if recorded and not is_replay and not fresh:
            return recorded.payload
        if recorded and self._attempt and is_replay:
            if not was_served:
                try:
                    request_seq = self._ask()
                except Error:
                    self._attempt.give_back(recorded.seq)
                    raise
                self._attempt.write_within(recorded.caused_by or 0)
                self._respond(request_seq, recorded.payload, recorded.ctx)
            return recorded.payload
        if offline or self._session.settings.offline:
            if is_replay:  # so that the check can say how it differs
                self._ask()
            shown = self._request if len(self._request) < 200 else self._request[:197] + "..."
            raise DivergedError(f"offline, and no answer is recorded for the request {shown}")
        return self._make(make, self._ask(recorded.caused_by if recorded else None))

    def _look_up(self, is_replay: bool, fresh: bool) -> tuple[Event | None, bool]:
        log, firing, attempt = self._session.log, self._firing, self._attempt
        if not (firing or attempt):
            responses = log.events.responses(self._run, sha3(self._request.encode()))
            return next((event for event in responses if is_success(event.payload)), None), True
        tries = firing.earlier_tries(self._session) if firing else None
        for source in filter(None, (tries, attempt if is_replay or not firing else None)):
            scope = (firing.behavior, firing.key(self._session, self._run)) if firing else ("", "")
            if found := source.take_answer(self._request, *scope, renews=fresh):
                return log.events.at(log.runs.get(source.source), found[0]), found[1] or source is tries
        return None, False

    def _make(self, make: Callable[[], Outcome], request_seq: int) -> str:
        started, fault = time.monotonic(), None
        self.was_made = True
        try:
            fields, figures = make()
        except Error as error:
            fields, figures, fault = {"exit": error.status, "error": error.message}, {}, error
        if "error" in fields:
            from activegraph_cli.redaction import in_message

            fields["error"] = in_message(str(fields["error"]), self._session.settings.secrets)
        label = _LABELS[self._kind]
        response = f'{{"{label}":{member_texts(self._request)[label]},{dumps(fields)[1:]}'.encode(
            errors="replace"
        ).decode()
        self._respond(request_seq, response, dumps({"dur_ms": round(1000 * (time.monotonic() - started))} | figures))
        if fault:
            raise fault
        return response

    def _ask(self, renews: int | None = None) -> int:
        from activegraph_cli.resume.attempt import IN_CALL_MARK, enclosing_call

        attempt = None if self._firing else self._attempt
        number = self._firing.started_seq if self._firing else attempt.number if attempt else 0
        marks = {
            RENEWS_MARK: renews,
            IN_CALL_MARK: enclosing_call(self._session, self._run),
            GATE_MARK: bool(self._session.settings.gate),
        }
        given = {name: value for name, value in marks.items() if value} | (attempt.step_marks() if attempt else {})
        ctx = dumps({CALL_MARK: number} | given)
        # The response's sync covers it.
        return self._write("requested", self._request, ctx, None, durable=False)

    def _respond(self, request_seq: int, response: str, ctx: str | None) -> None:
        self._write("responded", response, ctx, request_seq, durable=True)

    def _write(self, what: str, payload: str, ctx: str | None, cause: int | None, durable: bool) -> int:
        from activegraph_cli.jsontext import parse
        from activegraph_cli.log.draft import Draft
        from activegraph_cli.write.run_writer import RunWriter  # a call that is served need not load the append

        label = parse(member_texts(self._request)[_LABELS[self._kind]])
        # One gate for both events, since the `exec` that a new one looks for may be over by the response.
        writer = self._writer = self._writer or RunWriter(self._session, self._run)
        if cause is None:
            writer.fill_gaps()
        seq = writer.write_runtime_event(
            Draft(f"{self._kind}.{what}", payload, caused_by=cause, ctx=ctx, label=label), durable
        ).seq
        assert seq
        return seq
