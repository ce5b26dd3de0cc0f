"""The effective run, which is a run as a check sees it: without the tries that later ones superseded."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.check.backfill import FILLER
from activegraph_cli.jsontext import evaluate, fields_in, whole_in
from activegraph_cli.log import marks
from activegraph_cli.log.calls import Request
from activegraph_cli.log.digest import stored_events
from activegraph_cli.log.model import APPLIED, PROPOSED, REJECTED, RESERVED, RESPONSES, RULE_TYPES, VALUE
from activegraph_cli.steps.history import History, clock_readings
from activegraph_cli.steps.overlap import Span
from activegraph_cli.steps.redraft import refers_to_values
from activegraph_cli.write.budget import EXHAUSTED

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.history import RecordedCall, RecordedFiring
    from activegraph_cli.steps.identity import Identity

# A value counts only through the call that refers to it.
_NO_STEPS = ("run.started", VALUE)


class Step(NamedTuple):
    """An event, with the firing that it is part of."""

    event: Stored
    firing: RecordedFiring | None

    @property
    def fire_key(self) -> str:
        """Empty for a step of the script itself."""
        return self.firing.key if self.firing else ""


class Settlement(NamedTuple):
    """A patch that was answered: its proposal, and then its rejection or its `patch.applied` with its events."""

    proposal: Stored
    events: list[Stored]


class EffectiveRun:
    """The events of a run, sorted by the part that each plays in a check. All sets and keys are of seqs.

    `all` has every event, and `steps` those that count. `ignored` are the superseded tries.
    `left` are the events of steps that the last attempt did not take, such as a trap's.
    `inner` are those that a call's command wrote, each with the outermost call.
    `by_operator` are the loads, budgets and settlements, with their events, that were no step of a script.
    `by_gates` are the calls that policies' gates made. `from_outside` are what others wrote while a script ran.
    `maybe_inner` are the gateway's requests of unknown sender that a tool may have sent.
    """

    def __init__(self, session: Session, run: Run, identity: Identity, like: EffectiveRun | None = None) -> None:
        """Read a run. To save memory, it shares the payloads that it has in common with the run that it is `like`."""
        self.values = session.values(run)
        self.history = History(identity, self.values)
        self.all: list[Step] = []
        self.clocks: list[tuple[str, int]] = []
        self._identity = identity
        self._marks: dict[int, marks.Marks] = {}
        self._by_script: set[int] = set()
        self._read(session.log, run, like)
        self.ending = self.all[-1].event if self.all and self.all[-1].event.type == "run.ended" else None
        self.ending_marks = marks.Marks("run.ended", self.ending and self.ending.ctx)
        unreached = set(self.ending_marks.numbers(marks.UNREACHED))
        self.superseded = [*self._run_again(), *_renewed(self.history)]
        self.ignored = {event.seq for event, _ in self.all if event.type == FILLER}
        self.maybe_inner = self.history.maybe_inner()
        self._ignore_calls(unreached := unreached - self.maybe_inner)
        self.calls = [call for call in self.history.calls.values() if call.seq not in self.ignored]
        self._ignore_spent_approvals()
        self._ignore_earlier_tries()
        self._ignore_unused_values()
        self.steps = [s for s in self.all if s.event.seq not in self.ignored and s.event.type not in _NO_STEPS]
        steps = [step for step in self.steps if step.event is not self.ending]
        self.left = {event.seq for event, firing in steps if (firing or event).seq in unreached}
        nested = (event.seq for event, _ in steps if event.seq in self.history.made_by)
        self.inner = {seq: call for seq in nested for call in self.history.enclosing(seq)}
        self.by_gates = {seq for call in self.calls if call.is_by_gate for seq in (call.seq, call.response_seq)}
        self._note_operators_events()
        asked = (event.model for event, _ in self.all if event.type == "llm.requested" and event.model)
        self.model = next(asked, "")

    def event(self, seq: int) -> Stored:
        return self.all[seq - 1].event

    def marks_at(self, seq: int) -> marks.Marks:
        return self._marks.get(seq, marks.NONE)

    @property
    def last_attempt(self) -> int:
        """The seq at which the script's last attempt is known to have begun."""
        of_calls = (call.attempt for call in self.history.calls.values() if not call.firing)
        return max(self.ending_marks.number(marks.LAST_ATTEMPT), *of_calls, 0)

    @cached_property
    def spans(self) -> dict[str, list[Span]]:
        """By fire key, the steps whose order is the script's or the body's own doing."""
        others = self.left | self.inner.keys() | self.by_gates | self.by_operator | self.from_outside
        found = defaultdict(list)
        for step in self.steps:
            event, call = step.event, self.history.calls.get(step.event.seq)
            is_response = event.type in RESPONSES and event.caused_by in self.history.calls
            if not (event.seq in others or is_response or event.type == "behavior.started" or event is self.ending):
                found[step.fire_key].append(Span.of(event, self.marks_at(event.seq), call))
        return found

    @property
    def retried_in(self) -> dict[str, int]:
        """By fire key, the `react` of the first try that counts, for each firing that had failed before it."""
        failed, found = set(), dict[str, int]()
        for event, firing in self.all:
            if firing and event.type == "behavior.completed" and firing.seq in self.ignored:
                failed.add(firing.key)
            elif firing and event.type == "behavior.started" and event.seq not in self.ignored:
                found.setdefault(
                    firing.key, self.marks_at(event.seq).number(marks.REACT) if firing.key in failed else 0
                )
        return {key: react for key, react in found.items() if react}

    @cached_property
    def from_outside(self) -> set[int]:
        calls = {seq for call in self.calls for seq in (call.seq, call.response_seq)}
        if not (self._by_script or any(call.attempt and not call.firing for call in self.calls)):
            return set()  # without `exec`, nothing tells the script's events from those of others
        known = self._by_script | calls | self.approved | self.inner.keys()
        return {e.seq for e, firing in self.steps if not firing and e.seq not in known and e.type not in RESERVED}

    @cached_property
    def settlements(self) -> list[Settlement]:
        found, proposals = [], {}
        for event, _ in self.all:
            fields = fields_in(event.payload) if event.type in (PROPOSED, APPLIED, REJECTED) else {}
            if event.type == PROPOSED:
                proposals[str(fields.get("patch"))] = event
            elif fields and (proposal := proposals.get(str(fields.get("patch")))):
                count = whole_in(fields, "events") if event.type == APPLIED else 0
                found.append(Settlement(proposal, [step.event for step in self.all[event.seq - 1 : event.seq + count]]))
        return found

    @cached_property
    def optional(self) -> set[int]:
        """The steps that the script need not take: the requests that a tool may have sent, and some proposals.

        Those are of calls that an earlier attempt asked for, and that were never made. The script may have been changed
        since, or may still ask and be refused.
        """
        made, last_attempt = {call.identity for call in self.calls}, self.last_attempt
        held = (e for e, firing in self.steps if e.type == PROPOSED and not firing and e.seq < last_attempt)
        calls = (event for event in held if "call" in fields_in(event.payload))
        answers = {self.history.calls[seq].response_seq for seq in self.maybe_inner}
        return self.maybe_inner | answers | {event.seq for event in calls if self._held_call(event) not in made}

    @cached_property
    def approved(self) -> set[int]:
        """The events of applied patches."""
        return {event.seq for settlement in self.settlements for event in settlement.events[1:]}

    def _read(self, log: Log, run: Run, like: EffectiveRun | None) -> None:
        known = (event.payload for event, _ in like.all) if like else ()
        for event, firing, found in self.history.walk(stored_events(log, run, with_values=False, known=known)):
            self.all.append(Step(event, firing))
            if has_marks := bool(found):
                self._marks[event.seq] = found
            if has_marks or event.type == PROPOSED:
                self.clocks += clock_readings(event, found)
            if (has_marks or event.idem) and found.is_step_of_script(event.idem):
                self._by_script.add(event.seq)

    def _held_call(self, proposal: Stored) -> bytes:
        """The identity of the call that a proposal holds."""
        request = evaluate("SELECT ? -> '$.events[0].payload'", proposal.payload)[0] or "{}"
        return self._identity.of(Request(request, self.values))

    def _run_again(self) -> list[tuple[RecordedCall, RecordedCall]]:
        return [(self.history.calls[seq], again) for seq, again in self.history.superseded().items()]

    def _ignore_calls(self, unreached: set[int]) -> None:
        """Ignore the calls that were made again or that the last attempt left out, and responses that were replaced."""
        superseded = {call.seq for call, _ in self.superseded}
        for call in self.history.calls.values():
            self.ignored.add(call.replaced_seq)
            if call.seq in superseded or call.seq in unreached:
                self.ignored |= {call.seq, call.response_seq}
        self.ignored.discard(0)

    def _ignore_spent_approvals(self) -> None:
        """Ignore each approval, with its proposal, whose call is ignored. An approval is good for one try only."""
        tries: dict[bytes, list[RecordedCall]] = defaultdict(list)
        for call in self.history.calls.values():
            tries[call.identity].append(call)
        for proposal, (answer, *_) in self.settlements:
            fields = fields_in(proposal.payload)
            if answer.type == APPLIED and "call" in fields and answer.seq not in self._by_script:
                alike = tries[self._held_call(proposal)]
                used_by = bisect_right(alike, answer.seq, key=lambda call: call.seq)
                if used_by < len(alike) and alike[used_by].seq in self.ignored:
                    self.ignored |= {proposal.seq, answer.seq}

    def _ignore_earlier_tries(self) -> None:
        """Ignore the events of each try at a firing but the last.

        Their calls still count, since the last try was served them. So does a try that waited for approval, since the
        replay has to wait too, unless that approval is itself ignored.
        """
        last = {tried.key: tried for tried in self.history.firings.values()}
        calls = {seq for call in self.calls for seq in (call.seq, call.response_seq)}
        waited_in_vain = {f.seq for event, f in self.all if f and event.type == PROPOSED and event.seq in self.ignored}
        for event, firing in self.all:
            if firing and last[firing.key] is not firing and event.seq not in calls and event.type != VALUE:
                if firing.seq in waited_in_vain or not (event.type == PROPOSED or firing.waits_for_approval):
                    self.ignored.add(event.seq)

    def _ignore_unused_values(self) -> None:
        if values := [event for event, _ in self.all if event.type == VALUE]:
            payloads = (e.payload for e, _ in self.all if refers_to_values(e) and e.seq not in self.ignored)
            used = self.values.keys_used_by(payloads)
            self.ignored |= {event.seq for event in values if event.idem not in used}

    def _note_operators_events(self) -> None:
        by_others = (e for e, firing in self.steps if not firing and e.seq not in self._by_script)
        self.by_operator = {event.seq for event in by_others if event.type in (*RULE_TYPES, APPLIED, REJECTED)}
        for _, events in self.settlements:
            self.by_operator.update(event.seq for event in events if events[0].seq in self.by_operator)
        # If the operator raised a budget that had stopped the script, the stop counts as the operator's event too.
        # The replay runs in one attempt, so it would never write that stop itself.
        for event, then in pairwise(event for event, _ in self.steps if event.seq not in self.left):
            if (event.type, then.type) == (EXHAUSTED, "budget.set") and then.seq in self.by_operator:
                self.by_operator.add(event.seq)


def _renewed(history: History) -> Iterator[tuple[RecordedCall, RecordedCall]]:
    """Each call that a script made again with --fresh, with the call that took its place.

    Two calls that were both made outside any script are left out, since a check expects each of them.
    """
    standing = history.standing()
    for call in history.calls.values():
        if call.ok and (again := standing[call.place]) is not call:
            if again.attempt or history.calls[call.place].attempt:
                yield call, again
