"""Passing the steps of the turns that are skipped, so that the run keeps them though the script does not ask again."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from activegraph_cli.loops.evidence import is_given_as_task

if TYPE_CHECKING:
    from activegraph_cli.loops.evidence import Evidence
    from activegraph_cli.loops.recorded import Exchange, Record
    from activegraph_cli.steps.history import RecordedCall
    from activegraph_cli.steps.resuming import Resuming


def pass_steps(attempt: Resuming, record: Record, evidence: Evidence, skipped: list[Exchange]) -> list[int]:
    """Returns the seqs of the calls that now count as taken."""
    gaps, taken = [evidence.gap_after(exchange) for exchange in skipped], []
    # A step that the script takes at every turn is the loop's, though it is no tool's.
    counts = Counter(label for gap in gaps for label in {call.label for call in gap.calls})
    for exchange, gap in zip(skipped, gaps, strict=True):
        own, unsure = [exchange.call.seq], list[int]()
        for call in gap.calls:
            if inner := record.exchanges.get(call.seq):
                is_own = _is_of_turn(inner, exchange)
            else:
                is_own = counts[call.label] >= max(len(gaps) - 1, 2) or _is_its_step(call, exchange, evidence)
            if is_own and not call.response_seq:  # no check is to expect it
                attempt.release([call.seq])
            elif is_own is not None:
                (own if is_own else unsure).append(call.seq)
        attempt.skip_turn(own, unsure, (gap.start, gap.end))
        taken += own
    return taken


def _is_its_step(call: RecordedCall, exchange: Exchange, evidence: Evidence) -> bool:
    return (bool(call.worker) and call.worker == exchange.call.worker) or call in evidence.steps_of(exchange)


def _is_of_turn(inner: Exchange, exchange: Exchange) -> bool | None:
    """Whether a request after an exchange's answer is known to be of that turn. None if it is known not to be."""
    if (after := exchange.after) and inner.before is exchange:  # an earlier try at the next request, or a branch
        if inner.call.identity == after.call.identity:
            return True
        return False if inner.call.attempt == after.call.attempt else None
    if inner.opening.call.seq < exchange.call.response_seq:
        return None
    if any(is_given_as_task(tool, inner.opening) for tool in exchange.calls):
        return True
    return False if after else None
