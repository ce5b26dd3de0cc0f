"""What a run's events say of earlier attempts: which belong to which firing, and how each call went."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from activegraph_cli.jsontext import fields_in
from activegraph_cli.log import marks
from activegraph_cli.log.model import LLM_API, REQUESTS, RESPONSES, api_of
from activegraph_cli.log.outcome import ANSWER, EMPTY, UNKNOWN, outcome_of
from activegraph_cli.steps.attempt import call_name

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Event
    from activegraph_cli.log.values import Values
    from activegraph_cli.steps.identity import Identity

    E = TypeVar("E", Stored, Event)


@dataclass(slots=True)
class RecordedFiring:
    """One try at a firing. `ok` is None if it was cut short."""

    seq: int
    behavior: str
    key: str
    ok: bool | None = None
    waits_for_approval: bool = False


@dataclass(slots=True)
class RecordedCall:
    """One try at a call: a request, and its response if it got one.

    `attempt` is 0 outside any script or firing. `place` is its seq, or the place of the call that it renews.
    `outcome` is empty if it has no response. `is_settled` says that a person gave the response, in which case
    `replaced_seq` may be that of an earlier one. `killed_at` is the seq of an earlier try that got no response.
    """

    seq: int
    type: str
    hash: bytes
    identity: bytes
    attempt: int
    firing: RecordedFiring | None
    place: int
    step_id: str
    is_by_gate: bool
    api: str
    kept_failures: list[int] = field(default_factory=list)
    response_seq: int = 0
    response_ms: int = 0
    outcome: str = ""
    is_settled: bool = False
    replaced_seq: int = 0
    killed_at: int = 0

    @property
    def ok(self) -> bool:
        return self.outcome == ANSWER

    @property
    def has_failed(self) -> bool:
        """Whether the script was told of a failure."""
        return self.outcome not in ("", ANSWER, EMPTY)

    @property
    def fire_key(self) -> str:
        return self.firing.key if self.firing else ""

    @property
    def behavior(self) -> str:
        return self.firing.behavior if self.firing else ""


def marks_of(event: Stored | Event) -> marks.Marks:
    return marks.Marks(event.type, event.ctx, getattr(event, "idem", None))


class History:
    """The calls and firings of a run, which fill as `walk` goes through its events.

    `made_by` has, by seq, the call whose command wrote an event.
    """

    def __init__(self, identity: Identity, values: Values) -> None:
        self.calls: dict[int, RecordedCall] = {}
        self.tries: dict[int, RecordedFiring] = {}
        self.made_by: dict[int, RecordedCall] = {}
        self._identity = identity
        self._values = values
        self._last_tries: dict[str, RecordedCall] = {}
        self._within: dict[int, RecordedFiring] = {}
        self._latest: dict[tuple[str, str], RecordedCall] = {}

    def walk(self, events: Iterable[E]) -> Iterator[tuple[E, RecordedFiring | None, marks.Marks]]:
        """Each event, with the firing that it is part of, and its marks."""
        for event in events:
            if not (event.ctx or event.caused_by or event.type == "behavior.started"):  # most events of a long run
                yield event, None, marks.NONE
                continue
            asked = self.calls.get(event.caused_by or 0) if event.type in RESPONSES else None
            # A response may come after its firing is over, from a call that outlived it.
            firing, found = self._firing_of(event) or (asked.firing if asked else None), marks_of(event)
            if outer := self._latest.get((firing.key if firing else "", found.word(marks.IN_CALL))):
                self.made_by[event.seq] = outer
            if event.type in REQUESTS and marks.CALL in found:
                self._add_request(event, firing, found)
            elif asked and asked.outcome in ("", UNKNOWN) and (not asked.outcome or marks.SETTLED in found):
                self._add_response(asked, event, found)
            yield event, firing, found

    def enclosing(self, seq: int) -> Iterator[RecordedCall]:
        """The calls around an event, from the inside out."""
        while call := self.made_by.get(seq):
            yield call
            seq = call.seq

    def maybe_inner(self) -> set[int]:
        """The requests that came through the gateway and were answered while a tool ran, and so may be that tool's own.

        A request carries no sign of who sent it. If the tool did, it is not sent again when the tool is served.
        """
        found, running_until = set(), 0
        for call in self.calls.values():
            if call.type == "tool.requested":
                running_until = max(running_until, call.response_seq)
            elif call.api not in ("", LLM_API) and (call.response_seq or call.seq) < running_until:
                found.add(call.seq)
        return found

    def standing(self) -> dict[int, RecordedCall]:
        """The latest answer in each place."""
        return {call.place: call for call in self.calls.values() if call.ok}

    def superseded(self) -> dict[int, RecordedCall]:
        """The calls that gave no answer and were made again in their place, each with that next try, by seq.

        A call that failed and was tried again within one attempt is not among them, since the script saw both. Nor is
        a failure that a later attempt was served, which that attempt's next such request lists as kept.
        """
        found: dict[int, RecordedCall] = {}
        waiting: dict[tuple[str, bytes], dict[int, list[RecordedCall]]] = {}
        # By request and attempt, since only an attempt's first such request lists them.
        kept: dict[tuple[str, bytes, int], set[int]] = {}
        for call in self.calls.values():
            kept.setdefault((call.fire_key, call.identity, call.attempt), set()).update(call.kept_failures)
        for call in (call for call in self.calls.values() if not call.is_by_gate):
            by_attempt = waiting.setdefault((call.fire_key, call.identity), {})
            for attempt, earlier in by_attempt.items():
                # Calls without a response wait under -1, since any later try supersedes them.
                if attempt < 0 or (call.attempt and attempt != call.attempt):
                    served = kept[call.fire_key, call.identity, call.attempt]
                    again = (c for c in earlier if c.seq not in served)
                    found |= dict.fromkeys((c.seq for c in again), call)
                    earlier[:] = [c for c in earlier if c.seq not in found]
            if not call.ok:
                by_attempt.setdefault(call.attempt if call.outcome and not call.is_settled else -1, []).append(call)
        return found

    def _add_request(self, event: Stored | Event, firing: RecordedFiring | None, found: marks.Marks) -> None:
        call = RecordedCall(
            seq=event.seq,
            type=event.type,
            hash=event.hash or b"",
            identity=self._identity.of_request(event.payload, self._values),
            attempt=found.number(marks.CALL),
            firing=firing,
            place=event.seq,
            step_id=found.word(marks.STEP_ID),
            is_by_gate=marks.IN_GATE in found,
            api=api_of(event.payload),
            kept_failures=found.numbers(marks.KEPT_FAILURES),
        )
        renewed = self.calls.get(found.number(marks.RENEWS))
        if renewed and (renewed.identity, renewed.fire_key) == (call.identity, call.fire_key):
            call.place = renewed.place
        if (last := self._last_tries.get(call.step_id)) and not last.response_seq:
            call.killed_at = last.killed_at or last.seq
        if call.step_id:
            self._last_tries[call.step_id] = call
        self.calls[call.seq] = self._latest[call.fire_key, call_name(call.hash)] = call
        self._latest[call.fire_key, call_name(call.identity)] = call

    def _add_response(self, call: RecordedCall, event: Stored | Event, found: marks.Marks) -> None:
        call.replaced_seq, call.response_seq, call.response_ms = call.response_seq, event.seq, event.ts_ms
        call.outcome, call.is_settled = outcome_of(event.payload), marks.SETTLED in found
        if call.seq in self.made_by:
            self.made_by[event.seq] = self.made_by[call.seq]

    def _firing_of(self, event: Stored | Event) -> RecordedFiring | None:
        if event.type == "behavior.started" and type(key := fields_in(event.payload).get("fire_key")) is str:
            self.tries[event.seq] = started = RecordedFiring(event.seq, key.partition("|")[0], key)
            return started
        cause = event.caused_by or 0
        firing = self.tries.get(cause) or self._within.get(cause)
        if firing and event.type == "behavior.completed":
            fields = fields_in(event.payload)
            firing.ok, firing.waits_for_approval = fields.get("ok") is True, "waiting" in fields
        elif firing is None or event.actor != firing.behavior or (firing.ok is not None and event.type != "run.ended"):
            return None
        self._within[event.seq] = firing
        return firing
