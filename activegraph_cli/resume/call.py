"""A call: served from what is recorded, or else made, between its request and its response."""

from __future__ import annotations

import os
import time

from activegraph_cli.errors import DivergedError, Error, shortened
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import dumps, fields_in, member_texts
from activegraph_cli.log import marks
from activegraph_cli.log.model import is_success
from activegraph_cli.resume.attempt import call_name
from activegraph_cli.resume.resuming import Resuming
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeAlias

    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.resume.replaying import Replaying
    from activegraph_cli.session import Session
    from activegraph_cli.write.run_writer import RunWriter

    # The response's fields, and figures for its ctx.
    Outcome: TypeAlias = tuple[dict[str, object], dict[str, object]]

_LABELS = {"tool": "name", "llm": "model"}


class Call:
    """One call on one run.

    `kind` is tool or llm. The request's first field is its label, which the response repeats.
    """

    def __init__(self, session: Session, run: Run, kind: str, request: dict[str, object]) -> None:
        self._session = session
        self._run = run
        self._kind = kind
        self._request = session.settings.redacted(dumps(request))
        self._scope = Scope(session)
        self._outbox = self._scope.outbox_on(run)
        self._attempt = self._scope.attempt_on(run)
        self._writer: RunWriter | None = None
        self.was_made = False

    @property
    def variables(self) -> dict[str, str]:
        """The environment of the command that makes the call."""
        return self._session.variables | self._scope.for_call(self._run, call_name(sha3(self._request.encode())))

    def answer(self, make: Callable[[], Outcome], fresh: bool, offline: bool) -> str:
        """The response's payload. An error from `make` is recorded as a failure, and raised."""
        recorded = self._earlier_answer(fresh)
        if recorded and not fresh:
            return recorded.payload
        replay = None if self._attempt is None or isinstance(self._attempt, Resuming) else self._attempt
        if replay and (payload := recorded.payload if recorded else self._replayed_answer(replay)):
            return payload
        if offline or self._session.settings.offline:
            if replay:  # so that the check can say how it differs
                self._ask()
            raise DivergedError(f"offline, and no answer is recorded for the request {shortened(self._request, 200)}")
        return self._make(make, self._ask(recorded.caused_by if recorded else None))

    def _earlier_answer(self, fresh: bool) -> Event | None:
        """The response that this run has recorded for this step, if any."""
        if self._outbox:
            if not os.path.exists(path := self._outbox.answers_path):
                return None
            return Resuming(self._session, path, self._run).take_answer(self._request, fresh)
        if self._attempt:
            return self._attempt.take_answer(self._request, fresh) if isinstance(self._attempt, Resuming) else None
        responses = self._session.log.events.responses(self._run, sha3(self._request.encode()))
        return next((event for event in responses if is_success(event.payload)), None)

    def _replayed_answer(self, replay: Replaying) -> str | None:
        """In a check, the recording's response, which is written to the replay as if the call had been made."""
        behavior = fire_key = ""
        if self._outbox:
            started = self._session.log.events.at(self._run, self._outbox.started_seq)
            behavior, fire_key = self._outbox.behavior, fields_in(started.payload)["fire_key"]
        recorded, was_served = replay.take_answer(self._request, behavior, fire_key) or (None, True)
        if recorded and not was_served:
            try:
                request_seq = self._ask()
            except Error:
                replay.give_back(recorded.seq)
                raise
            replay.backfill.write_within(recorded.caused_by or 0)
            self._respond(request_seq, recorded.payload, recorded.ctx)
        return recorded.payload if recorded else None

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
        attempt = None if self._outbox else self._attempt
        number = self._outbox.started_seq if self._outbox else attempt.number if attempt else 0
        optional = {
            marks.RENEWS: renews,
            marks.IN_CALL: self._scope.call_on(self._run),
            marks.IN_GATE: self._scope.is_in_gate,
        }
        given = {name: value for name, value in optional.items() if value} | (attempt.step_marks() if attempt else {})
        ctx = marks.added(None, {marks.CALL: number} | given)
        # The response's sync covers it.
        return self._write("requested", self._request, ctx, None, durable=False)

    def _respond(self, request_seq: int, response: str, ctx: str | None) -> None:
        self._write("responded", response, ctx, request_seq, durable=True)

    def _write(self, what: str, payload: str, ctx: str | None, cause: int | None, durable: bool) -> int:
        from activegraph_cli.jsontext import parse
        from activegraph_cli.log.draft import Draft
        from activegraph_cli.write.run_writer import RunWriter  # a call that is served need not load the append

        label = parse(member_texts(self._request)[_LABELS[self._kind]])
        # One writer for both events, since the `exec` that a new one looks for may be over by the response.
        writer = self._writer = self._writer or RunWriter(self._session, self._run)
        seq = writer.write_runtime_event(
            Draft(f"{self._kind}.{what}", payload, caused_by=cause, ctx=ctx, label=label), durable
        ).seq
        assert seq
        return seq
