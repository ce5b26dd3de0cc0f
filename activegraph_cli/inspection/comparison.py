"""`diff --calls`: two runs' calls side by side, and the words in which they differ."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import asdict
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.inspection.calls import Calls, glimpse_of
from activegraph_cli.inspection.overview import Totals
from activegraph_cli.jsontext.words import changed_words, replaced_whole
from activegraph_cli.log.calls import Request
from activegraph_cli.steps.align import change_in_request, counterpart
from activegraph_cli.steps.identity import Identity
from activegraph_cli.steps.notes import notes_of

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.inspection.calls import LoggedCall
    from activegraph_cli.llm.message import Message
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

MAX_LISTED = 500
_MAX_CANDIDATES = 10
_LIKENESS_CHARS = 2000
_AS_BEFORE = "it differs only as earlier ones did"


class _Brief(NamedTuple):
    """As much of a call as aligning needs. `request` and `result` are hashes of what counts."""

    seq: int
    name: tuple[str, str]
    request: bytes
    result: int


class CallComparison:
    """The calls of the runs A and B, compared under the masks of both."""

    def __init__(self, session: Session, a: Run, b: Run) -> None:
        notes = [notes_of(session.log, run) for run in (a, b)]
        masks, folders = [*notes[0].masks, *notes[1].masks], [*notes[0].folders, *notes[1].folders]
        self._identity = Identity(masks, folders, secrets=session.settings.secrets).alike
        self._sides = Calls(session, a), Calls(session, b)
        self._values = session.values(a), session.values(b)
        self._totals = Totals(), Totals()
        self._told: set[Message] = set()

    def described(self) -> dict[str, object]:
        old, new = (list(self._briefs(side)) for side in (0, 1))
        twins = self._twins(old, new)
        unlike = [(a, b) for a, b in _in_order(old, new, twins) if not (a and b and a[1:] == b[1:])]
        rows = [self._row(a, b) for a, b in unlike[:MAX_LISTED]]
        order = [twins[brief.seq].seq for brief in new if brief.seq in twins]
        return {
            "a": self._sides[0].run.id,
            "b": self._sides[1].run.id,
            "same": len(new) - sum(b is not None for _, b in unlike),
            "reordered": any(first > second for first, second in pairwise(order)),
            "parted_at": {side: rows[0][side] for side in "ab"} if rows else None,
            "calls": rows,
            "unlisted": len(unlike) - len(rows),
            "totals": dict(zip("ab", map(asdict, self._totals), strict=True)),
        }

    def _briefs(self, side: int) -> Iterator[_Brief]:
        for call in self._sides[side].after():
            self._totals[side].add(call)
            request = self._identity.of_call_in_check(Request(call.request, self._values[side]))
            yield _Brief(call.seq, (call.kind, call.name), request, hash(self._result(call)))

    def _result(self, call: LoggedCall) -> str:
        """The answer as text, since a provider gives each one new ids."""
        failure = f"[{call.outcome}: {call.reason}] " if call.reason else "" if call.response else f"[{call.outcome}]"
        return str(self._identity.masked(failure + call.answer()))

    def _twins(self, old: list[_Brief], new: list[_Brief]) -> dict[int, _Brief]:
        """A's call for each of B's that has one: the very same, or else the same request, or else one of its name."""
        twins: dict[int, _Brief] = {}
        keys: tuple[Callable[[_Brief], object], ...] = (lambda c: c[1:], lambda c: c[1:3], lambda c: c.name)
        for key in keys:
            taken = {twin.seq for twin in twins.values()}
            groups: dict[object, tuple[list[_Brief], list[_Brief]]] = defaultdict(lambda: ([], []))
            for side, briefs in enumerate((old, new)):
                for brief in briefs:
                    if brief.seq not in (twins if side else taken):
                        groups[key(brief)][side].append(brief)
            for ones, others in groups.values():
                pairs = self._most_alike(ones, others) if key is keys[-1] else zip(ones, others, strict=False)
                twins |= {other.seq: one for one, other in pairs}
        return twins

    def _most_alike(self, *sides: list[_Brief]) -> Iterator[tuple[_Brief, _Brief]]:
        """Pair them in order. The side that has more leaves out those that are least like the other's."""
        few = int(len(sides[1]) < len(sides[0]))
        spare, rest = abs(len(sides[0]) - len(sides[1])), deque(sides[1 - few])
        for brief in sides[few]:
            skipped = 0
            if spare:
                asked = self._sides[few].at(brief.seq).asked[:_LIKENESS_CHARS]
                others = (self._sides[1 - few].at(rest[n].seq) for n in range(min(spare + 1, _MAX_CANDIDATES)))
                skipped = counterpart(asked, [other.asked[:_LIKENESS_CHARS] for other in others])
            for _ in range(skipped):
                rest.popleft()
            other, spare = rest.popleft(), spare - skipped
            yield (other, brief) if few else (brief, other)

    def _row(self, a: _Brief | None, b: _Brief | None) -> dict[str, object]:
        old, new = (brief and calls.at(brief.seq) for brief, calls in zip((a, b), self._sides, strict=True))
        call = new or old
        assert call
        change = "changed" if old and new else "added" if new else "removed"
        row = {"change": change, "kind": call.kind, "name": call.name, "a": a and a.seq, "b": b and b.seq}
        if not (a and b and old and new):
            return row | {"outcome": call.outcome, "glimpse": call.row()["glimpse"]}
        request = self._changed_request(old, new) if a.request != b.request else None
        marked = changed_words if old.outcome == new.outcome else replaced_whole
        answer = marked(self._result(old), self._result(new)) if a.result != b.result else None
        return row | {"glimpse": glimpse_of(new.asked), "request": request, "answer": answer}

    def _changed_request(self, old: LoggedCall, new: LoggedCall) -> str:
        """How two requests differ. A conversation repeats its turns, so a difference in one is told only once."""
        if old.kind == "tool" or old.conversation == new.conversation:
            was, now = (self._identity.masked(call.asked) for call in (old, new))
            if was != now:
                return changed_words(was, now)
            one, other = Request(old.request, self._values[0]), Request(new.request, self._values[1])
            return str(change_in_request(self._identity, one, other))
        ones, others = set(old.conversation), set(new.conversation)
        gone = [m for m in old.conversation if m not in others and m not in self._told]
        come = [m for m in new.conversation if m not in ones and m not in self._told]
        self._told.update(gone, come)
        was, now = (self._identity.masked("\n".join(f"{m.role}: {m}" for m in side)) for side in (gone, come))
        return changed_words(was, now) if was != now else _AS_BEFORE


def _in_order(
    old: list[_Brief], new: list[_Brief], twins: dict[int, _Brief]
) -> Iterator[tuple[_Brief | None, _Brief | None]]:
    """In B's order, with each call that only A has after the call that it followed there."""
    taken = {twin.seq for twin in twins.values()}
    following: dict[int, list[_Brief]] = defaultdict(list)
    last = 0
    for brief in old:
        last = brief.seq if brief.seq in taken else last
        following[last] += [] if brief.seq in taken else [brief]
    yield from ((gone, None) for gone in following[0])
    for brief in new:
        yield (twin := twins.get(brief.seq)), brief
        yield from ((gone, None) for gone in (following[twin.seq] if twin else ()))
