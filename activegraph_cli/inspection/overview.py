"""What a run's calls add up to, and which of them have no answer. Only the events since a checkpoint are read."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError, damaged
from activegraph_cli.graph.checkpoints import Checkpoints
from activegraph_cli.inspection.calls import FAILED, OK, RUNNING, UNANSWERED

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.inspection.calls import Calls, LoggedCall
    from activegraph_cli.session import Session


@dataclass
class Totals:
    """The sums of some calls. `unpriced` counts the answers of models that the cost leaves out."""

    calls: int = 0
    failed: int = 0
    unanswered: int = 0
    unpriced: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    dur_ms: int = 0

    def add(self, call: LoggedCall) -> None:
        self.calls += 1
        self.failed += call.outcome == FAILED
        self.unanswered += call.outcome == UNANSWERED
        self.unpriced += call.is_unpriced
        self.tokens += call.figures.tokens or 0
        self.cost_usd = round(self.cost_usd + (call.figures.cost_usd or 0), 10)
        self.dur_ms += call.figures.dur_ms or 0


@dataclass
class _Kept:
    """A checkpoint: the totals of the calls that are final, the seqs of those that failed, and those of the rest."""

    totals: dict[str, int] = field(default_factory=dict)
    failed: list[int] = field(default_factory=list)
    open: list[int] = field(default_factory=list)


class Overview:
    """The totals of a run's calls, and the seqs of those that are `running`, and that failed or got no answer."""

    def __init__(self, session: Session, calls: Calls) -> None:
        checkpoints = Checkpoints(session.projection, calls.run, "calls", calls.until)
        kept = _Kept(**json.loads(checkpoints.figures or "{}"))
        self.totals, still_open = Totals(**kept.totals), []
        for call in chain(_found_again(calls, kept.open), calls.after(checkpoints.seq)):
            if call.is_final:
                self.totals.add(call)
                kept.failed += [call.seq] * (call.outcome == FAILED)
            else:
                still_open.append(call.seq)
        checkpoints.offer(calls.until, json.dumps(vars(_Kept(asdict(self.totals), kept.failed, still_open))))
        self.running, self.without_answer = list[int](), kept.failed
        for call in _found_again(calls, still_open):
            self.totals.add(call)
            if call.outcome != OK:
                (self.running if call.outcome == RUNNING else self.without_answer).append(call.seq)
        self.without_answer.sort()


def _found_again(calls: Calls, seqs: list[int]) -> Iterator[LoggedCall]:
    """The calls that an earlier reading found at these seqs."""
    try:
        yield from map(calls.at, seqs)
    except InvalidError as error:
        raise damaged("the store", error.message) from None
