"""Whether a replay took the recorded steps in their order, wherever that order was not chance."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from itertools import pairwise
from typing import TYPE_CHECKING

from activegraph_cli.log import marks
from activegraph_cli.steps.overlap import Sections, side_by_side

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.check.effective_run import EffectiveRun, Step


class Order:
    """The recorded order of the steps of a script, and of each firing.

    `twins` maps the replay's seqs to the recording's steps. `sections` has the steps that ran side by side in either
    run, by their recorded seqs. A step that only the replay has is there by its own seq, negated.
    """

    def __init__(self, recorded: EffectiveRun, replayed: EffectiveRun, twins: dict[int, Step]) -> None:
        self.sections = Sections()
        self._recorded = recorded
        self._replayed = replayed
        self._twins = twins
        # The scripts and firings, by fire key, of whose order nothing can be said.
        self._unordered = set(self._resumed_out_of_order())
        self._stretches = _stretches(recorded.ending_marks.numbers(marks.ORDER))
        self._join_overlapping()

    def moved(self) -> Iterator[tuple[Step, Step]]:
        """Each step that now comes after one that it came before, with that other one."""
        ordered = {span.seq for spans in self._recorded.spans.values() for span in spans}
        # By fire key, the step so far that was recorded last, and the last one from any other section. A step that was
        # recorded before either has moved, unless it is in the same section.
        latest: dict[str, list[tuple[tuple[int, int], int, Step]]] = defaultdict(list)
        reported = set()
        for twin in self._twins.values():
            seq = twin.event.seq
            if twin.fire_key in self._unordered or seq not in ordered or not (rank := self._rank(twin)):
                continue
            section, before = self.sections.of(seq) or seq, latest[twin.fire_key]
            early = next((step for other, group, step in before if group != section and other > rank), None)
            if early and early.event.seq not in reported and not self._was_overtaken_when_served(twin, early):
                reported.add(early.event.seq)
                yield twin, early
            best = sorted([*before, (rank, section, twin)], key=lambda item: item[0], reverse=True)
            before[:] = [best[0], *[item for item in best if item[1] != best[0][1]][:1]]

    def _was_overtaken_when_served(self, late: Step, early: Step) -> bool:
        """Whether two steps changed places only in a resume, and the replay has them in the log's order.

        Served steps take no time. So among steps that ran side by side, the order of a resume is chance.
        """
        return early.event.seq < late.event.seq and any(self.sections.of(step.event.seq) for step in (late, early))

    def _rank(self, step: Step) -> tuple[int, int] | None:
        """A step's place in the last attempt, if it is known."""
        seq = step.event.seq
        if step.firing or not self._stretches:
            return 0, seq
        first, last, place = self._stretches[max(bisect_right(self._stretches, seq, key=lambda s: s[0]) - 1, 0)]
        is_known = first <= seq <= last and (step.event.idem or seq in self._recorded.history.calls)
        return (place, seq) if is_known else None

    def _join_overlapping(self) -> None:
        """Put steps into one section if they ran side by side in either run."""
        for spans in self._recorded.spans.values():
            for one, other in side_by_side(spans):
                self.sections.join(one, other)
        for spans in self._replayed.spans.values():
            for pair in side_by_side(spans):
                twins = [self._twins.get(seq) for seq in pair]
                self.sections.join(*(twin.event.seq if twin else -seq for seq, twin in zip(pair, twins, strict=True)))
        for spans in self._recorded.spans.values():
            self.sections.add_neighbours(spans)

    def _resumed_out_of_order(self) -> Iterator[str]:
        """The fire keys whose order is unknown, with an empty one for the script.

        That is so if a call was made again after later steps, and `run.ended` does not say in which order the last
        attempt took them all.
        """
        recorded, at_end = self._recorded, self._recorded.ending_marks
        if at_end.is_true(marks.REORDERED) and marks.ORDER not in at_end:
            yield ""
        is_accounted_for = marks.UNREACHED in at_end
        steps = [span.seq for span in recorded.spans.get("", ())]
        for call, again in recorded.superseded:
            has_steps_between = bisect_right(steps, call.seq) < bisect_right(steps, again.seq - 1)
            if call.firing or (has_steps_between and not is_accounted_for):
                yield call.fire_key


def is_unchanged(recorded: EffectiveRun, twins: dict[int, Step]) -> bool:
    """Whether the replay has every step in its recorded order, which spares working out the sections."""
    in_order = all(one.event.seq < other.event.seq for one, other in pairwise(twins.values()))
    return in_order and marks.ORDER not in recorded.ending_marks


def _stretches(order: list[int]) -> list[tuple[int, int, int]]:
    """The first seq, the last seq and the place of each stretch of the mark `order`, by seq."""
    return sorted(
        (first, last, place) for place, (first, last) in enumerate(zip(order[::2], order[1::2], strict=False))
    )
