"""The effective run, which is a run as a check sees it: without the tries that later ones superseded."""

from __future__ import annotations

from bisect import bisect_right
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.jsontext import fields_in, whole_in
from activegraph_cli.log import marks
from activegraph_cli.log.digest import stored_events
from activegraph_cli.log.model import APPLIED, REJECTED, RULE_TYPES
from activegraph_cli.resume.backfill import FILLER
from activegraph_cli.resume.history import History, marks_of
from activegraph_cli.write.budget import EXHAUSTED

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run
    from activegraph_cli.resume.history import RecordedCall, RecordedFiring


class Step(NamedTuple):
    """An event, with the firing that it is part of."""

    event: Stored
    firing: RecordedFiring | None

    @property
    def scope(self) -> str:
        """The fire key, or nothing for an input."""
        return self.firing.key if self.firing else ""


class EffectiveRun:
    """The events of a run, sorted by the part that each plays in a check.

    `all` has every event, and `steps` those that count.
    `left` are the events of steps that the last attempt did not take, such as a trap's.
    `inner` are those that a call's command wrote, each with the outermost call.
    `unordered` are the scopes whose steps ran side by side, or were made up for later.
    `approved` are the events of applied patches. `by_operator` are the loads, budgets and settlements, with their
    events, that were no step of a script. `by_gates` are the calls that policies' gates made.
    """

    def __init__(self, log: Log, run: Run) -> None:
        history = History()
        self.all = [Step(*found) for found in history.walk(stored_events(log, run))]
        self.ending = self.all[-1].event if self.all and self.all[-1].event.type == "run.ended" else None
        at_end = marks.Marks("run.ended", self.ending and self.ending.ctx)
        unreached = set(at_end.numbers(marks.UNREACHED))
        self.ignored = {step.event.seq for step in self.all if step.event.type == FILLER}
        superseded = [*_run_again(history), *_renewed(history)]
        for call in [*(call for call, _ in superseded), *(c for c in history.calls.values() if c.seq in unreached)]:
            self.ignored |= {call.seq, call.response_seq} - {0}
        self.calls = [call for call in history.calls.values() if call.seq not in self.ignored]
        self._ignore_earlier_tries(history)
        self.steps = [e for e in self.all if e.event.seq not in self.ignored and e.event.type != "run.started"]
        steps = [step for step in self.steps if step.event is not self.ending]
        self.left = {event.seq for event, firing in steps if (firing or event).seq in unreached}
        self.inner = {event.seq: call for event, _ in steps for call in history.enclosing(event.seq)}
        self.unordered = {""} if at_end.is_true(marks.REORDERED) else set()
        self._note_disorder(superseded)
        self._note_operators_events()
        of_gates = (call for call in self.calls if marks.IN_GATE in marks_of(self.all[call.seq - 1].event))
        self.by_gates = {seq for call in of_gates for seq in (call.seq, call.response_seq)}
        asked = (event.model for event, _ in self.all if event.type == "llm.requested" and event.model)
        self.model = next(asked, "")

    def _note_operators_events(self) -> None:
        self.approved: set[int] = set()
        self.by_operator: set[int] = set()
        for event, firing in self.steps:
            if event.type in (*RULE_TYPES, APPLIED, REJECTED) and not firing:
                count = whole_in(fields_in(event.payload), "events") if event.type == APPLIED else 0
                following = range(event.seq + 1, min(event.seq + count, len(self.all)) + 1)
                self.approved.update(following)
                if not marks_of(event).is_step_of_script(event.idem):
                    self.by_operator.update((event.seq, *following))
        # A replay makes in one go what the script made in two attempts, with a raised limit between them.
        for event, then in pairwise(event for event, _ in self.steps if event.seq not in self.left):
            if (event.type, then.type) == (EXHAUSTED, "budget.set") and then.seq in self.by_operator:
                self.by_operator.add(event.seq)

    def _ignore_earlier_tries(self, history: History) -> None:
        """Their calls stand, since the last try was served them. One that waited for approval will wait again."""
        last = {tried.key: tried for tried in history.tries.values()}
        calls = {seq for call in self.calls for seq in (call.seq, call.response_seq)}
        for event, firing in self.all:
            if firing and last[firing.key] is not firing and event.seq not in calls and not firing.waits_for_approval:
                self.ignored.add(event.seq)

    def _note_disorder(self, superseded: list[tuple[RecordedCall, RecordedCall]]) -> None:
        others = self.left | self.inner.keys()
        inputs = [event.seq for event, firing in self.steps if not firing and event.seq not in others]
        for call, again in superseded:
            if call.firing or bisect_right(inputs, call.seq) < bisect_right(inputs, again.seq - 1):
                self.unordered.add(call.fire_key)
        answered_at: dict[str, int] = {}
        for call in (call for call in self.calls if call.seq not in others):
            if call.seq < answered_at.get(call.fire_key, 0):
                self.unordered.add(call.fire_key)
            answered_at[call.fire_key] = max(answered_at.get(call.fire_key, 0), call.response_seq)


def _run_again(history: History) -> Iterator[tuple[RecordedCall, RecordedCall]]:
    """Each call that failed or was cut short and was run again, with the next that has its request."""
    last: dict[tuple[str, bytes], RecordedCall] = {}
    following: dict[tuple[str, bytes], RecordedCall] = {}
    for call in reversed(history.calls.values()):
        key = (call.fire_key, call.hash)
        again = last.setdefault(key, call)
        in_later_attempt = again.attempt != call.attempt and again.attempt > 0
        if again is not call and (not call.response_seq or (in_later_attempt and not call.ok)):
            yield call, following[key]
        else:
            following[key] = call


def _renewed(history: History) -> Iterator[tuple[RecordedCall, RecordedCall]]:
    """Each success whose place --fresh gave to another. Where neither is an attempt's, both are steps."""
    standing = history.standing()
    for call in history.calls.values():
        if call.ok and (again := standing[call.place]) is not call:
            if again.attempt or history.calls[call.place].attempt:
                yield call, again
