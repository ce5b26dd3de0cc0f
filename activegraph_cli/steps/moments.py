"""What a new attempt must know of the steps that ran side by side: their moments, and what was left to chance."""

from __future__ import annotations

from collections import defaultdict
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.log.calls import COMMAND, CONVERSATION, PROMPT
from activegraph_cli.steps.overlap import Sections
from activegraph_cli.steps.pacing import ARGUMENTS_CHARS, SPARE_S

if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterator, Sequence

    from activegraph_cli.db.database import Database
    from activegraph_cli.steps.history import RecordedCall
    from activegraph_cli.steps.overlap import Span

_LONGEST_S = 30.0
# How long a script may take to notice that a call has ended: one within its process, and one that is a process.
_NOTICING_S, _NOTICING_AN_EXIT_S = 0.02, 0.1
# Later gaps of a section are ever shorter, so that together they grow only as the logarithm of their number.
_FULL_GAPS = 4


# A request's identity, its errand, the first half of that if it tells workers apart, and its job.
_KnownBy = tuple[bytes, str, str | None, str]


class _Moment(NamedTuple):
    seq: int
    ts_ms: int
    span: Span

    @property
    def is_ending(self) -> bool:
        return self.seq != self.span.seq


class SideBySide:
    """The steps of a script, of a firing or of one call's command, in the log's order.

    `asked` are the seqs of the requests that the script is expected to come to, and `served` those with an answer.
    If the script `is_unfinished`, there may be workers that have not taken a step yet.
    """

    def __init__(
        self, spans: Sequence[Span], served: Container[int], asked: Container[int], is_unfinished: bool = False
    ) -> None:
        self.sections = Sections()
        self.sections.add(spans)
        self._spans = [span for span in spans if not span.call or span.seq in asked]
        self._served = served
        self._join_to_unfinished()
        self._members = self._by_section()
        self.in_sections = {span.seq for members in self._members.values() for span in members}
        # A worker that comes first this time must leave these to the one that took them, so they are paced too.
        self._tail = _last_by_workers(self._spans) if is_unfinished else set()

    def add_moments(self, database: Database, owner: str, identity_of: Callable[[Span], bytes | None]) -> None:
        """Fill pacing's tables. `identity_of` gives what an emit is known by, if that is not its seq."""
        for seq in self._tail:
            self.sections.join(seq, next(iter(self._tail)))
        for section, members in self._by_section().items():
            database.run("INSERT INTO sections (section, owner) VALUES (?, ?)", section, owner)
            rows = self._rows(section, members, identity_of)
            database.run_many("INSERT INTO moments VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def by_chance(self) -> dict[int, int]:
        """The requests that may depend on chance, each with the first call that brings that chance into play.

        Those are all that follow identical requests with different answers, since workers may swap those, and the
        first after calls that ended one after the other, since it may be about the winner. A request that is given
        with its own seq depends on chance only if a worker is served what was asked on another errand.
        """
        found: dict[int, int] = {}
        swappable = [peers for members in self._members.values() for peers in _peers(members) if _differ(peers)]
        ended = [span for peers in swappable for span in peers if self._ends(span)]
        if first := min(ended, key=lambda span: span.end, default=None):
            found = {span.seq: first.seq for span in self._spans if span.seq > first.end}
        rivals: list[Span] = []
        for moment in self._moments(self._spans) if self._members else ():
            if moment.is_ending:
                rivals.append(moment.span)
            elif moment.span.call:
                if len(rivals) > 1 and all(span.kind != moment.span.kind for span in rivals):
                    found.setdefault(moment.seq, rivals[0].seq)
                rivals = []
        found = {seq: seq for seq in self._tail} | found
        for span in self._spans if found else ():
            if span.call and span.call.is_tidying:  # it is left over whoever wins
                found.pop(span.seq, None)
        return found

    def has_lookalikes(self) -> bool:
        """Whether two workers on one errand got different answers to one request."""
        for peers in (peers for members in self._members.values() for peers in _peers(members) if _differ(peers)):
            calls = [span.call for span in peers if span.call]
            workers = {(call.attempt, call.errand): call.worker for call in calls}
            if any(not call.errand or workers[call.attempt, call.errand] != call.worker for call in calls):
                return True
        return False

    def _by_section(self) -> dict[int, list[Span]]:
        members: dict[int, list[Span]] = defaultdict(list)
        for span in self._spans if self.sections else ():
            if section := self.sections.of(span.seq):
                members[section].append(span)
        return members

    def _join_to_unfinished(self) -> None:
        """A worker's call that never ended ran beside all that came after it in its attempt."""
        unfinished: Span | None = None
        for span in self._spans if self.sections else ():
            if unfinished and span.attempt in (0, unfinished.attempt):
                self.sections.join(unfinished.seq, span.seq)
            else:
                is_unfinished = span.call and span.end == span.seq and self.sections.of(span.seq)
                unfinished = span if is_unfinished else None

    def _ends(self, span: Span) -> bool:
        return bool(span.call and span.call.response_seq and span.seq in self._served and span.call.is_in_place)

    def _moments(self, spans: Sequence[Span]) -> list[_Moment]:
        endings = [_Moment(span.end, span.end_ms, span) for span in spans if self._ends(span)]
        return sorted([*(_Moment(span.seq, span.ts_ms, span) for span in spans), *endings], key=lambda one: one.seq)

    def _rows(
        self, section: int, members: list[Span], identity_of: Callable[[Span], bytes | None]
    ) -> Iterator[tuple[object, ...]]:
        errands = {span.seq: _known_by(span.call, True) for span in members if span.call and span.seq in self._tail}
        for peers in _peers([span for span in members if span.seq in self.in_sections]):
            errands.update(_errands(peers))
        before, gaps, attempt_began_ms = None, 0, dict[int, int]()
        for moment in self._moments(members):
            span, call = moment.span, moment.span.call
            if moment.is_ending:
                gap_s = 0.0
                if before and before.is_ending and before.span.call:
                    gaps += 1
                    is_process = before.span.call.kind in (COMMAND, PROMPT, CONVERSATION)
                    most_s = (_NOTICING_AN_EXIT_S if is_process else _NOTICING_S) * min(1, _FULL_GAPS / gaps)
                    gap_s = min((moment.ts_ms - before.ts_ms) / 1000, most_s)
                yield moment.seq, section, True, SPARE_S, None, gap_s, None, None, None, None
            else:
                # The script's own work before it has taken no longer than the whole section had.
                began_ms = attempt_began_ms.setdefault(span.attempt, span.ts_ms)
                patience_s = min(SPARE_S + max(span.ts_ms - began_ms, 0) / 1000, _LONGEST_S)
                known_by = errands.get(span.seq) or (identity_of(span), None, None, None)
                ending = span.end if self._ends(span) else None
                yield moment.seq, section, not call or call.is_in_place, patience_s, ending, None, *known_by
            before = moment


def _peers(members: list[Span]) -> list[list[Span]]:
    """The groups of identical requests in a section."""
    groups: dict[bytes, list[Span]] = defaultdict(list)
    for span in members:
        if span.call:
            groups[span.call.identity].append(span)
    return [group for group in groups.values() if len(group) > 1]


def _differ(peers: list[Span]) -> bool:
    """Whether it matters who gets which of these calls' responses."""
    return len({span.call.response_hash for span in peers if span.call}) > 1


def _errands(peers: list[Span]) -> Iterator[tuple[int, _KnownBy]]:
    """What each of some identical requests is known by, if they were made on different errands."""
    calls = [span.call for span in peers if span.call]
    if _differ(peers) and len({call.errand for call in calls}) > 1:
        # A worker whose parent had died has no errand, and its arguments may well have been the same.
        arguments_tell = len({call.errand[:ARGUMENTS_CHARS] for call in calls if call.errand}) > 1
        for call in calls:
            yield call.seq, _known_by(call, arguments_tell)


def _known_by(call: RecordedCall, arguments_tell: bool) -> _KnownBy:
    return call.identity, call.errand, call.errand[:ARGUMENTS_CHARS] if arguments_tell else None, call.job


def _last_by_workers(spans: Sequence[Span]) -> set[int]:
    """The seqs of the calls since the last that the script made alone."""
    calls = (span for span in reversed(spans) if span.call and not span.call.is_tidying)
    return {span.seq for span in takewhile(lambda span: span.worker and span.call and span.call.errand, calls)}
