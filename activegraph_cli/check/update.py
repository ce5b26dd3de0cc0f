"""The events of an updated recording: the replay's, changed as little as can be from the recorded ones."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import TYPE_CHECKING

from activegraph_cli.log import marks
from activegraph_cli.log.model import CHAIN_START, RESPONSES, VALUE
from activegraph_cli.recording.lines import Lines, chained
from activegraph_cli.steps.redraft import is_packed_request

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.check.compare import RunComparison
    from activegraph_cli.check.effective_run import EffectiveRun
    from activegraph_cli.log.digest import Stored

_SEQ_IN_FIRE_KEY = re.compile(r'("fire_key":"[^"|]*\|@)(\d+)')


class Update:
    """A replay's events, each with what does not count taken from its twin, so that their lines are the same."""

    def __init__(
        self, recorded: EffectiveRun, replayed: EffectiveRun, comparison: RunComparison, by_script: bool
    ) -> None:
        self._recorded = recorded
        self._replayed = replayed
        self._comparison = comparison
        self._by_script = by_script
        self._twins = {seq: twin.event for seq, twin in comparison.twins.items()}
        self._twins |= {1: recorded.event(1)} if recorded.all else {}
        chunks = {event.idem: event for event, _ in recorded.all if event.type == VALUE}
        self._twins |= {e.seq: chunks[e.idem] for e, _ in replayed.all if e.type == VALUE and e.idem in chunks}
        # For a new step that ran beside recorded ones, the time at which those ended.
        self._beside_until: dict[int, int] = {}
        self._order = [event.seq for event, _ in replayed.all]
        for first, last in self._side_by_side():
            self._keep_recorded_order(first, last)
        # From a seq of the replay, and from one of the recording, to the seq in the update.
        self._seqs = {seq: n for n, seq in enumerate(self._order, 1)}
        self._from_recorded = {twin.seq: self._seqs[seq] for seq, twin in self._twins.items()}

    def events(self, payload_at: Callable[[int], str]) -> Iterator[Stored]:
        """The events of the update. `payload_at` reads those of the replay that are not kept in memory: its values."""
        lines, hashes = Lines(), dict[int | None, bytes | None]()
        failures: dict[tuple[str, bytes], list[tuple[int, int, set[int]]]] = defaultdict(list)
        for seq in self._order:
            new = self._replayed.event(seq)
            old = twin if (twin := self._twins.get(seq)) and self._is_in_same_place(twin, new) else new
            # The runtime's payloads hold seqs, and others may hold ids that have moved.
            is_runtimes = new.type.startswith(("behavior.", "frame.", "pack.", "patch."))
            # Only the values of the replay's own request are sure to be there.
            is_packed = is_packed_request(new)
            content = new if self._comparison.renamed or is_runtimes or is_packed else old
            payload = payload_at(seq) if new.type == VALUE else content.payload
            if new.type.startswith("behavior."):
                payload = _SEQ_IN_FIRE_KEY.sub(lambda at: f"{at[1]}{self._seqs.get(int(at[2]), at[2])}", payload, 1)
            ctx = self._with_kept_failures(seq, self._ctx(old, new), failures)
            cause = new.caused_by and self._seqs[new.caused_by]
            event = lines.usual(new.type, new.actor, cause, old.ts_ms, content.idem, ctx, payload)
            hashes[event.seq] = event.hash
            if event.type in RESPONSES:
                event = event._replace(req_hash=hashes.get(event.caused_by) or new.req_hash)
            if event.seq == 1 and self._recorded.all and self._recorded.all[-1].event.chain:
                event = event._replace(chain=chained(CHAIN_START, event))
            lines.note(event)
            yield event

    def _side_by_side(self) -> list[tuple[int, int]]:
        """The stretches of the replay, as first and last seq, in which the script's steps ran side by side."""
        sections, bounds = self._comparison.order.sections, dict[int | None, tuple[int, int]]()
        for span in self._replayed.spans.get("", ()):
            twin = self._twins.get(span.seq)
            section = sections.of(twin.seq if twin else -span.seq)
            first, last = bounds.get(section, (span.seq, span.end))
            bounds[section] = (first, max(last, span.end))
        stretches: list[tuple[int, int]] = []
        for first, last in sorted(bounds[section] for section in bounds if section):
            if stretches and first <= stretches[-1][1]:
                stretches[-1] = (stretches[-1][0], max(last, stretches[-1][1]))
            else:
                stretches.append((first, last))
        return stretches

    def _keep_recorded_order(self, first: int, last: int) -> None:
        """Put a stretch of steps that ran side by side into their recorded order, with the new ones after them.

        Their order in the replay is chance, and would change the file at each update.
        """
        steps = self._replayed.all[first - 1 : last]
        old = sorted((e.seq for e, _ in steps if e.seq in self._twins), key=lambda seq: self._twins[seq].seq)
        order = [*old, *(event.seq for event, _ in steps if event.seq not in self._twins)]
        place = {seq: n for n, seq in enumerate(order)}
        is_sound = all(not firing and place.get(e.caused_by or 0, -1) < place[e.seq] for e, firing in steps)
        if old and is_sound:
            self._order[first - 1 : last] = order
            self._beside_until |= dict.fromkeys(order[len(old) :], max(self._twins[seq].ts_ms for seq in old))

    def _is_in_same_place(self, old: Stored, new: Stored) -> bool:
        in_call = (
            self._recorded.marks_at(old.seq).word(marks.IN_CALL),
            self._replayed.marks_at(new.seq).word(marks.IN_CALL),
        )
        return old.type == new.type and in_call[0] == in_call[1]

    def _ctx(self, old: Stored, new: Stored) -> str | None:
        """An event's ctx: its twin's, with the seqs in its marks renumbered. `old` is `new` if it has no twin."""
        if old is new and new.seq in self._beside_until and new.type not in (*RESPONSES, VALUE):
            return marks.replaced(new.ctx or "{}", marks.LEAD_MS, max(new.ts_ms - self._beside_until[new.seq], 0) + 1)
        if old is new or (self._by_script and new.type == "run.ended"):  # a script has made it in one attempt
            return new.ctx
        ctx, found, seqs = old.ctx, self._recorded.marks_at(old.seq), self._from_recorded
        if ctx and (renewed := found.number(marks.RENEWS)):
            ctx = marks.replaced(ctx, marks.RENEWS, seqs.get(renewed))
        if ctx and (unreached := found.numbers(marks.UNREACHED)):
            ctx = marks.replaced(ctx, marks.UNREACHED, [seqs[seq] for seq in unreached if seq in seqs])
        return ctx and marks.replaced(ctx, marks.ORDER, None) if marks.ORDER in found else ctx

    def _with_kept_failures(
        self, seq: int, ctx: str | None, failures: dict[tuple[str, bytes], list[tuple[int, int, set[int]]]]
    ) -> str | None:
        """A request's ctx, with the earlier failures of the same request listed as kept.

        The replay saw each of its failures and went on. But an event takes its marks from its twin, so a failure and
        the next such request may now seem to be of two attempts, and the failure would be read as superseded.

        `failures` has, by request, the seq and the attempt of each so far, and the attempts that have listed it.
        """
        call = self._replayed.history.calls.get(seq)
        if call is None or not ctx or call.seq in self._replayed.ignored:
            return ctx
        found, earlier = marks.Marks(call.type, ctx), failures[call.fire_key, call.identity]
        attempt, kept = found.number(marks.CALL), []
        for failed_seq, failed_in, listed_by in earlier:
            if attempt and failed_in != attempt and attempt not in listed_by:
                kept.append(failed_seq)
                listed_by.add(attempt)
        if not call.ok:
            earlier.append((self._seqs[seq], attempt, set()))
        return marks.replaced(ctx, marks.KEPT_FAILURES, kept or None) if kept or marks.KEPT_FAILURES in found else ctx
