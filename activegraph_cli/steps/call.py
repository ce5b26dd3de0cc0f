"""A call: served from what is recorded, or else made, between its request and its response.

Every kind of call goes through `Call`, so that identity, waiting, policies, budgets, secrets and large values
work alike for all.
"""

from __future__ import annotations

import os
import time

from activegraph_cli.caller import NeedsProcess
from activegraph_cli.errors import BusyError, DamagedError, DivergedError, Error, HeldError, InvalidError, shortened
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import dumps, fields_in
from activegraph_cli.log import marks
from activegraph_cli.log.model import APPROVAL_REQUIRED, label_of
from activegraph_cli.log.outcome import ANSWER, EMPTY, UNKNOWN, outcome_of
from activegraph_cli.log.tries import is_running, response_to
from activegraph_cli.steps.attempt import Turn, call_name
from activegraph_cli.steps.identity import Identity
from activegraph_cli.steps.resuming import NewDatabase, Resuming
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from contextlib import AbstractContextManager
    from typing import TypeAlias

    from activegraph_cli.check.replaying import Replaying
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.process.stderr import StderrTail
    from activegraph_cli.session import Session
    from activegraph_cli.write.outbox import Outbox
    from activegraph_cli.write.run_writer import RunWriter

    # The response's fields, and figures for its ctx.
    Outcome: TypeAlias = tuple[dict[str, object], dict[str, object]]

_LABELS = {"tool": "name", "llm": "model"}
_MARKER = "[REDACTED:"


class Terms:
    """How a call is to be served or made: the options --fresh, --offline, --once and --ok-exit."""

    def __init__(
        self, fresh: bool = False, offline: bool = False, once: bool = False, ok_exit: tuple[int, ...] = ()
    ) -> None:
        self.fresh = fresh
        self.offline = offline
        self.once = once
        self.ok_exit = ok_exit


class Call:
    """One call on one run.

    `kind` is tool or llm. The request's first field is its label, which the response repeats. If its second is `api`,
    both are stored packed. Once there is a response, `ctx` is that of the response.

    `answer` does it all. A door that cannot wait in a function uses `begin`, and then `finish` or `abandon`.
    """

    def __init__(self, session: Session, run: Run, kind: str, request: dict[str, object], terms: Terms) -> None:
        self.was_made = False
        self.ctx: str | None = None
        self.step_id = ""
        self._began = session.caller.began()
        self._session = session
        self._run = run
        self._kind = kind
        self._terms = terms
        self._is_keyed = "key" in request
        self._is_judged = False
        self._identity = b""
        self._label = str(request[_LABELS[kind]])
        self._unredacted = dumps(request)
        self._whole = session.settings.redacted(self._unredacted)
        self._values = session.values(run) if "api" in request else None
        self._request = self._as_stored(self._whole)
        self._scope = Scope(session)
        self._outbox = self._scope.outbox_on(run)
        self._attempt = self._scope.attempt_on(run)
        self._resuming = self._tries_of_firing() if self._outbox else self._attempt_of_script()
        self._writer: RunWriter | None = None
        self._lock: AbstractContextManager[object] | None = None
        self._request_seq = 0
        self._started = 0.0
        self._stderr: StderrTail | None = None

    @property
    def stderr(self) -> StderrTail:
        """What is added to this goes into the response's ctx, as far as there is room."""
        from activegraph_cli.process.stderr import StderrTail

        self._stderr = self._stderr or StderrTail(self._session.settings.secrets)
        return self._stderr

    @property
    def identity(self) -> bytes:
        if not self._identity:
            attempt = self._resuming or self._attempt
            self._identity = (attempt.identity if attempt else Identity()).of_request(self._request, self._values)
        return self._identity

    @property
    def scope(self) -> dict[str, str]:
        """The variables by which the writes of whatever makes the call are part of it."""
        return self._scope.for_call(self._run, call_name(self.identity)) | {"AG_STEP": self.step_id}

    @property
    def variables(self) -> dict[str, str]:
        """The environment of the command that makes the call."""
        return self._session.variables | self.scope

    def answer(self, make: Callable[[], Outcome]) -> str:
        """The response's payload, whole. An error from `make` is recorded as a failure, and raised."""
        if (served := self.begin()) is not None:
            return served
        try:
            outcome = make()
        except Error as error:
            self.finish({"exit": error.status, "error": error.message}, {})
            raise
        except BaseException:
            self.abandon()
            self._note_stderr()
            raise
        return self.finish(*outcome)

    def begin(self) -> str | None:
        """The response's payload, whole, if the call is served. Otherwise it is requested, and is now to be made."""
        replay = None if self._attempt is None or isinstance(self._attempt, Resuming) else self._attempt
        turn = self._take_turn(replay) if self._session.caller.can_start_programs else self._take_served_turn()
        try:
            served = self._serve(turn, replay)
            if served and not replay and served.hash != sha3(served.payload.encode()):
                raise DamagedError(
                    f"the recorded answer of {self._label}, seq {served.seq} of run {self._run.id}, is damaged",
                    hint="`active-graph verify --all` checks the store, and `restore` puts a backup in its place",
                )
            self._request_seq = 0 if served else self._request_anew(turn, replay)
        except BaseException as cause:
            if self._resuming and not self._resuming.is_over:
                self._resuming.give_back(turn)
                # A script that was not written for approvals would go on without the call, and end its run.
                rules = self._session.rules.get(self._run.rid)
                if isinstance(cause, HeldError) and rules and rules.policies.holds_call(self._label):
                    self.stop_script(cause)
            raise
        if served:
            self.ctx = served.ctx
            return self._unpacked(served.payload)
        self._start(turn)
        return None

    def finish(self, fields: dict[str, object], figures: dict[str, object]) -> str:
        """Write the response, which is on disk when this returns. `figures` go into its ctx."""
        try:
            if "error" in fields:
                from activegraph_cli.redaction import in_message

                fields["error"] = in_message(str(fields["error"]), self._session.settings.secrets)
            response = dumps({_LABELS[self._kind]: self._label} | fields)
            response = response.encode(errors="backslashreplace" if self._values else "replace").decode()
            said = {"stderr": text} if self._stderr and (text := self._stderr.text) else {}
            self.ctx = dumps({"dur_ms": round(1000 * (time.monotonic() - self._started))} | figures | said)
            stored = self._packed(self._session.settings.redacted(response)) if self._values else response
            self._write("responded", stored, self.ctx, self._request_seq)
        finally:
            self.abandon()
        return response

    def abandon(self) -> None:
        """Leave the call as if it had been killed, unless it has its response."""
        if lock := self._lock:
            self._lock = None
            lock.__exit__(None, None, None)

    def stop_script(self, error: Error) -> Error:
        """Have the script end with this error, even if it catches it, and refuse its further steps."""
        return self._resuming.stop(error) if self._resuming and not self._outbox else error

    def put_value(self, pieces: Iterable[bytes]) -> dict[str, object]:
        """Store a large value, from which the caller has removed secrets, and return the reference to it."""
        return self._session.values(self._run).put(pieces, self._run_writer.write_values)

    def read_value(self, chunks: list[str]) -> Iterator[bytes]:
        return self._session.values(self._run).read(chunks)

    def _note_stderr(self) -> None:
        """A call that a signal ends has no response to hold its stderr, which may be the only sign of why it hung."""
        if self._stderr and (text := self._stderr.text):
            from contextlib import suppress

            from activegraph_cli.steps.notes import changing_notes

            with suppress(Error), changing_notes(self._session, self._run) as notes:
                notes.stderr[str(self._request_seq)] = text

    def _as_stored(self, request: str) -> str:
        """A policy judges a tool by the event of its request, and so on a run with policies that is left whole."""
        if not self._values:
            return request
        if self._kind == "llm" or not self._session.log.events.last(self._run, ("pack.enabled", APPROVAL_REQUIRED)):
            return self._packed(request)
        from activegraph_cli.log.draft import check_size
        from activegraph_cli.log.packing import escaped

        request, self._is_judged = escaped(request), True
        hint = "on a run with packs or --approve, AG_MAX_PAYLOAD sets the limit"
        check_size(request, f"the request of {self._label}", self._session.settings.max_payload, hint)
        return request

    def _packed(self, payload: str) -> str:
        from activegraph_cli.log.packing import packed

        assert self._values
        return packed(payload, self._values)

    def _unpacked(self, payload: str) -> str:
        if not self._values:
            return payload
        from activegraph_cli.log.packing import unpacked

        return unpacked(payload, self._values)

    def _attempt_of_script(self) -> Resuming | None:
        return self._attempt if isinstance(self._attempt, Resuming) else None

    def _tries_of_firing(self) -> Resuming:
        """The reactor has made the database if the firing was tried before. Otherwise its first call does."""
        assert self._outbox
        if not os.path.exists(path := self._outbox.answers_path):
            self._outbox.require_open()
            identity = self._attempt.identity if self._attempt else Identity()
            with NewDatabase(path, 0, f"{self._run.id} {self._fire_key()}", identity):
                pass
        return Resuming(self._session, path, self._run, self._scope.call_on(self._run))

    def _fire_key(self) -> str:
        return _fire_key_of(self._session, self._run, self._outbox)

    def _take_turn(self, replay: Replaying | None) -> Turn:
        if self._resuming:
            return self._resuming.take_turn(self._request, self.identity, self._terms.fresh and not replay)
        if replay:
            return replay.take_turn(self.identity)
        from activegraph_cli.steps import standalone

        log = self._session.log
        if judging := self._scope.judging_on(self._run):
            return standalone.for_gate(log, self._run, self._request, judging, self._is_offline)
        if self._is_keyed or self._terms.once:
            return standalone.numbered_try(log, self._run, self._request, self.identity)
        return standalone.latest_answer(log, self._run, self._request)

    def _take_served_turn(self) -> Turn:
        """The turn is undone, unless its answer is recorded and has nothing to do with the caller's input."""
        from contextlib import nullcontext

        if self._attempt and self._attempt.is_replay:
            raise NeedsProcess
        with self._resuming or nullcontext():
            turn = self._take_turn(None)
            found = marks.Marks("tool.responded", turn.answer.ctx if turn.answer else None)
            if not turn.answer or marks.READ_STDIN in found or marks.PIPE_ENDED in found:
                raise NeedsProcess
        return turn

    @property
    def _is_offline(self) -> bool:
        settings, is_checked = self._session.settings, self._attempt and self._attempt.is_offline
        return self._terms.offline or settings.offline or bool(is_checked) or settings.live_only not in ("", self._kind)

    def _serve(self, turn: Turn, replay: Replaying | None) -> Event | None:
        """The recorded response that answers this call, if there is one."""
        if turn.answer and (replay or not self._terms.fresh):
            return turn.answer
        if replay:
            return self._replay(turn, replay)
        return self._outcome_of_last_try(turn) if turn.last_try else None

    def _outcome_of_last_try(self, turn: Turn) -> Event | None:
        """Wait for an earlier try that is still running. Returns its response if that is an answer."""
        log, run, seq = self._session.log, self._run, turn.last_try
        if was_running := is_running(log, run, seq):
            from activegraph_cli.db.locks import attempts

            self._session.warn(f"waiting for {self._label} (seq {seq}), which was started earlier and is still running")
            any(not is_running(log, run, seq) for _ in attempts(None, 0.1, self._session.caller.pause))
        response = response_to(log, run, seq)
        outcome = outcome_of(response.payload, self._terms.ok_exit) if response else UNKNOWN
        if (outcome == ANSWER or (outcome == EMPTY and was_running)) and not self._terms.fresh:
            if self._resuming:
                self._resuming.note_late_answer(turn)
            return response
        if outcome == UNKNOWN and self._terms.once:
            from activegraph_cli.resume.settle import unsettled

            raise self.stop_script(unsettled(self._session, run, seq, self._label))
        return None

    def _replay(self, turn: Turn, replay: Replaying) -> Event | None:
        """In a check, the recording's response, which is written to the replay as if the call had been made."""
        behavior = self._outbox.behavior if self._outbox else ""
        identity = replay.identity.of_request_in_check(self._request, self._values)
        recorded, was_served = replay.take_answer(identity, behavior, self._fire_key()) or (None, True)
        if recorded and not was_served:
            if self._values and not self._is_judged:
                # Where masks hide a difference, today's would bring other values, and move every seq after them.
                self._request = replay.request_of(recorded)
            try:
                request_seq = self._write_request(turn)
            except Error:
                replay.offer_again(recorded.seq)
                raise
            if self._resuming:
                self._resuming.note_request(turn, request_seq)
            replay.before_response(recorded)
            self._write("responded", recorded.payload, recorded.ctx, request_seq)
        return recorded

    def _request_anew(self, turn: Turn, replay: Replaying | None) -> int:
        """Write the request of a call that is about to be made, and return its seq."""
        if self._is_offline:
            if replay:  # so that the check can say how it differs
                self._write_request(turn)
                replay.note_miss(self._whole, self.identity)
            raise DivergedError(f"offline, and no answer is recorded for the request {shortened(self._whole, 200)}")
        if turn.displaced and self._resuming:
            from activegraph_cli.steps.unused import in_place_of

            raise self.stop_script(in_place_of(self._session, self._resuming, turn.displaced, self._whole))
        if self._terms.once and self._resuming and not self._is_keyed:
            self._require_namesakes_settled(self._resuming)
        self._warn_of_markers()
        return self._write_request(turn)

    def _require_namesakes_settled(self, attempt: Resuming) -> None:
        """An unsettled call of the same name may be this very step, with a request that has changed since."""
        log, run = self._session.log, self._run
        for seq in attempt.other_tries():
            if label_of(log.events.at(run, seq).payload) == self._label and not is_running(log, run, seq):
                if not (response := response_to(log, run, seq)) or outcome_of(response.payload) == UNKNOWN:
                    from activegraph_cli.resume.settle import unsettled

                    error = unsettled(self._session, run, seq, self._label)
                    error.message += "; its request was not quite today's, and if they are one step it needs a --mask"
                    raise self.stop_script(error)

    def _warn_of_markers(self) -> None:
        for text in (self._unredacted, *self._session.variables.values()):
            if _MARKER in text:
                marker = shortened(text[text.index(_MARKER) :].partition("]")[0], 80)
                self._session.warn(
                    f"{self._label} is being sent {marker}], which a served call printed in the place of a secret; "
                    "read the secret from its variable, or get it with `call --fresh`"
                )
                return

    def _start(self, turn: Turn) -> None:
        lock = self._session.log.call_lock(self._run, self._request_seq)
        lock.__enter__()
        self._lock, self._started, self.was_made, self.step_id = lock, time.monotonic(), True, turn.step_id
        # Asked only now that the lock is held: a later attempt either finds this call running, or has ended ours.
        if self._resuming and self._resuming.is_over:
            error = InvalidError(f"{self._label} was not started, since the script or firing around it is over")
            self.finish({"exit": error.status, "error": error.message}, {})
            raise error
        if self._resuming:
            self._resuming.note_request(turn, self._request_seq)

    def _write_request(self, turn: Turn) -> int:
        script = None if self._outbox else self._attempt
        attempt, _ = self._resuming or script, self._run_writer
        optional = {
            marks.RENEWS: turn.answer and turn.answer.caused_by,
            marks.IN_CALL: self._scope.call_on(self._run),
            marks.IN_GATE: self._scope.is_in_gate,
            marks.STEP_ID: turn.step_id,
            marks.MASKS: attempt and attempt.identity.masks_in(self._request),
            marks.LEAD_MS: int(1000 * (time.monotonic() - self._began)),
        }
        found = {marks.CALL: self._outbox.started_seq if self._outbox else script.number if script else 0}
        given = {name: value for name, value in optional.items() if value} | (script.step_marks() if script else {})
        return self._write("requested", self._request, marks.added(None, found | given | turn.marks), None, turn.idem)

    @property
    def _run_writer(self) -> RunWriter:
        """One writer for all of the call's events, since the `exec` that a new one looks for may be over by then."""
        if self._writer is None:
            from activegraph_cli.write.run_writer import RunWriter  # a call that is served need not load the append

            self._writer = RunWriter(self._session, self._run, (self._outbox, self._attempt))
        return self._writer

    def _write(self, what: str, payload: str, ctx: str | None, cause: int | None, idem: str | None = None) -> int:
        from activegraph_cli.log.draft import Draft

        if self._values:
            self._run_writer.write_values(list(self._values.lacking(payload)))
        label = label_of(self._request)
        draft = Draft(f"{self._kind}.{what}", payload, caused_by=cause, ctx=ctx, idem=idem, label=label)
        # The response's sync covers the request. But with --once, even a power cut must not hide that it was started.
        receipt = self._run_writer.write_runtime_event(draft, durable=cause is not None or self._terms.once)
        if receipt.repeats:
            raise BusyError(f"another process has just started this call to {self._label}", hint="try again")
        assert receipt.seq
        return receipt.seq


def _fire_key_of(session: Session, run: Run, outbox: Outbox | None) -> str:
    return str(fields_in(session.log.events.at(run, outbox.started_seq).payload)["fire_key"]) if outbox else ""


def recorded_requests(session: Session, run: Run) -> Iterable[Event]:
    """The requests that the script or firing around this command made before: in earlier tries, or in the recording."""
    outbox, attempt = Scope(session).outbox_on(run), Scope(session).attempt_on(run)
    if attempt and not isinstance(attempt, Resuming):
        return attempt.recorded_requests(outbox.behavior if outbox else "", _fire_key_of(session, run, outbox))
    if outbox and os.path.exists(outbox.answers_path):
        return Resuming(session, outbox.answers_path, run).recorded_requests()
    return attempt.recorded_requests() if isinstance(attempt, Resuming) and not outbox else ()
