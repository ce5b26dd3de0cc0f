"""Which steps ran side by side. Their order was chance, so neither a strict resume nor a check holds them to it."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import TYPE_CHECKING

from activegraph_cli.jsontext import member_texts
from activegraph_cli.log import marks
from activegraph_cli.log.calls import COMMAND

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Event
    from activegraph_cli.steps.history import RecordedCall

_WORD = re.compile(r"[\w./-]+")
# The most calls that a worker is taken to get through before the next has begun.
_MAX_HEAD_START = 16


@dataclass(slots=True)
class Span:
    """A step, and the part of the log that it lasted for.

    `kind` is its type and its label. `start` is the seq of its first try that was killed, or its own. `end` is the
    seq of its response, or its own. `lead_ms` is how long its process had run when it was written, if that is known.
    `argv` is a command's, as JSON. `attempt` and `worker` are a request's marks, and `worker_ms` is when that worker
    began, if that is known.
    """

    seq: int
    start: int
    end: int
    kind: tuple[str, str]
    ts_ms: int
    end_ms: int
    lead_ms: int
    call: RecordedCall | None = None
    argv: str = ""
    attempt: int = 0
    worker: str = ""
    worker_ms: int = 0

    @classmethod
    def of(cls, event: Stored | Event, found: marks.Marks, call: RecordedCall | None) -> Span:
        kind = (event.type, call.label if call else "")
        span = cls(event.seq, event.seq, event.seq, kind, event.ts_ms, event.ts_ms, found.number(marks.LEAD_MS))
        if call:
            span.call, span.start = call, call.killed_at or event.seq
            span.worker, _, began = call.worker.partition(marks.JOB)[0].partition("@")
            span.attempt, span.worker_ms = call.attempt, int(began) if began.isdecimal() else 0
            span.argv = member_texts(event.payload).get("argv", "") if call.kind is COMMAND else ""
            span.note_response()
        return span

    def note_response(self) -> None:
        if self.call and self.call.response_seq:
            self.end, self.end_ms = self.call.response_seq, self.call.response_ms

    def is_like(self, other: Span) -> bool:
        """Whether two steps could be items of one loop: of one kind, and with commands that differ in one word."""
        mine, theirs = _WORD.findall(self.argv), _WORD.findall(other.argv)
        if self.kind != other.kind or len(mine) != len(theirs):
            return False
        return len({pair for pair in zip(mine, theirs, strict=True) if pair[0] != pair[1]}) <= 1


class Sections:
    """Steps, in groups that ran side by side. A step that ran alone is in no section."""

    def __init__(self) -> None:
        self._parent: dict[int, int] = {}

    def __bool__(self) -> bool:
        return bool(self._parent)

    def of(self, seq: int) -> int | None:
        """A number that is the same for all steps of one section."""
        if seq not in self._parent:
            return None
        while (parent := self._parent[seq]) != seq:
            self._parent[seq] = seq = self._parent[parent]
        return seq

    def join(self, one: int, other: int) -> None:
        roots = [self.of(seq) or self._parent.setdefault(seq, seq) for seq in (one, other)]
        self._parent[max(roots)] = min(roots)

    def add(self, spans: Sequence[Span]) -> None:
        """Take the steps of one script or firing, in the log's order."""
        for one, other in side_by_side(spans):
            self.join(one, other)
        self.add_neighbours(spans)

    def add_neighbours(self, spans: Sequence[Span]) -> None:
        """Have each section take in the steps next to it that look like further items of the same loop.

        Under `xargs -P` an item may run alone by chance, and its order means no more than that of the others.
        """
        for ordered in (spans, spans[::-1]) if self else ():
            # The latest step of each kind in the section that has been reached.
            latest: dict[tuple[str, str], Span] = {}
            for before, span in pairwise(ordered):
                section = self.of(before.seq)
                latest = {kind: step for kind, step in latest.items() if self.of(step.seq) == section}
                latest[before.kind] = before
                if section and span.kind in latest and span.is_like(latest[span.kind]):
                    self.join(before.seq, span.seq)


def side_by_side(spans: Sequence[Span]) -> Iterator[tuple[int, int]]:
    """Enough pairs of seqs to connect all steps whose order was chance."""
    return chain(_overlapping(spans), _by_different_workers(spans))


def _overlapping(spans: Iterable[Span]) -> Iterator[tuple[int, int]]:
    """Enough pairs of seqs to connect all steps that overlapped."""
    # For each group so far, the step that ended last. Later groups ended later.
    groups: list[Span] = []
    for span in spans:
        last = span
        # It overlaps a group that ended after it was requested, or after its process began. An updated recording mixes
        # the times of several runs, so a group that seems to have ended after this step was written is passed over.
        while groups and (
            groups[-1].end > span.start or (span.lead_ms and 0 <= span.ts_ms - groups[-1].end_ms < span.lead_ms)
        ):
            other = groups.pop()
            yield other.seq, span.seq
            last = max(last, other, key=lambda member: member.end)
        groups.append(last)


def _by_different_workers(spans: Sequence[Span]) -> Iterator[tuple[int, int]]:
    """Enough pairs of seqs to connect the steps that did not overlap only because one worker was ahead of another.

    A call is joined to another worker's, and to all between them, if that is the call before or the latest of its kind.
    """
    # The places of the latest calls, as long as all are workers'.
    recent: deque[int] = deque(maxlen=_MAX_HEAD_START)
    for place, span in enumerate(spans):
        if not span.call:
            continue
        if not span.worker:
            recent.clear()
            continue
        first = place
        if recent and spans[recent[-1]].attempt == span.attempt and _is_by_another_worker(span, spans[recent[-1]]):
            first = recent[-1]
        alike = next((earlier for earlier in reversed(recent) if spans[earlier].kind == span.kind), None)
        if alike is not None and _is_by_another_worker(span, spans[alike]):
            first = alike
        yield from ((other.seq, span.seq) for other in spans[first:place])
        recent.append(place)


def _is_by_another_worker(span: Span, earlier: Span) -> bool:
    if span.attempt != earlier.attempt:  # a worker's name holds only within one attempt
        return bool(span.call and earlier.call and span.call.errand != earlier.call.errand and earlier.call.errand)
    return span.worker != earlier.worker and span.worker_ms <= earlier.end_ms
