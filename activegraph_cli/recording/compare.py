"""Pairing a replay's events with a recording's, by content: seqs and new objects' ids depend on timing."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from activegraph_cli.errors import shortened
from activegraph_cli.jsontext import Pairs, dumps, fields_in, parse
from activegraph_cli.jsontext.compare import MISSING, differences
from activegraph_cli.jsontext.paths import fingerprint, without
from activegraph_cli.log.model import PROPOSED, REQUESTS, RESPONSES
from activegraph_cli.resume.backfill import renamed

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from activegraph_cli.jsontext.paths import Path
    from activegraph_cli.recording.effective_run import EffectiveRun, Step
    from activegraph_cli.recording.rerun import Rerun

_SHOWN_CHARS = 120


@dataclass
class Divergence:
    """One difference between a recording and its rerun.

    `kind` is changed, missing, extra, moved or failed. `seq` is the recording's: for an extra event, its place.
    """

    seq: int
    kind: str
    step: Step
    path: str = "$"
    expected: object = MISSING
    actual: object = MISSING
    error: str | None = field(default=None)

    def described(self) -> dict[str, object]:
        values = {"expected": self.expected, "actual": self.actual}
        return {
            "seq": self.seq,
            "kind": self.kind,
            "type": self.step.event.type,
            "behavior": self.step.firing.behavior if self.step.firing else None,
            "fire_key": self.step.scope or None,
            "path": self.path,
            **{name: None if value is MISSING else value for name, value in values.items()},
            **({"error": self.error} if self.error else {}),
        }

    def __str__(self) -> str:
        if self.kind == "failed":
            return f"seq {self.seq}: failed script: it exited {self.actual}, after all that is recorded"
        type, firing = self.step.event.type, self.step.firing
        what = "firing" if type == "behavior.started" else f"call ({type})" if type in REQUESTS else type
        place = f"seq {self.seq}: {self.kind} {what}" + (f" of behaviour {firing.behavior}" if firing else "")
        told = f"{place}: at {self.path}, expected {_brief(self.expected)}, actual {_brief(self.actual)}"
        return told + (f"; {'the body failed' if firing else 'it was refused'}: {self.error}" if self.error else "")


def _brief(value: object) -> str:
    return "nothing" if value is MISSING else shortened(dumps(value), _SHOWN_CHARS)


class Comparison:
    """A recording held against its rerun.

    `twins` maps the rerun's seqs to the recording's steps. What the rerun was fed is not compared.
    """

    def __init__(self, recorded: EffectiveRun, replayed: EffectiveRun, ignored: Sequence[Path], rerun: Rerun) -> None:
        self.twins: dict[int, Step] = {}
        self.renamed: dict[str, str] = {}
        self._recorded = recorded
        self._replayed = replayed
        self._ignored = ignored
        self._fed = rerun.fed
        self._given = rerun.excused | {step.event.seq for step in rerun.fed.values()}
        self._refusals = rerun.refusals
        self._in_order = rerun.in_order
        # Each with the recording's seq where it would go.
        self._extra: list[tuple[int, Step]] = []
        self._pair()

    def divergences(self) -> list[Divergence]:
        """The earliest first."""
        paired = {twin.event.seq for twin in self.twins.values()} | self._given
        missing = {e.event.seq: e for e in self._recorded.steps if e.event.seq not in paired}
        found = [*self._unpaired(missing), *self._moved(), *self._other_causes()]
        failures = {
            self._scope(step): fields_in(step.event.payload).get("error")
            for step in self._replayed.steps
            if step.event.type == "behavior.completed"
        }
        for divergence in found:
            divergence.error = failures.get(divergence.step.scope) or self._refusals.get(divergence.seq)
        return sorted(found, key=lambda divergence: (divergence.seq, divergence.kind == "missing"))

    def _pair(self) -> None:
        waiting: dict[bytes, deque[Step]] = defaultdict(deque)
        for step in self._recorded.steps:
            if step.event.seq not in self._given:
                waiting[_identity(step, step.scope, self._value(step))].append(step)
        reached = 1
        for step in self._replayed.steps:
            event = step.event
            twins = (
                None
                if event.seq in self._fed
                else waiting.get(_identity(step, self._scope(step), self._new_value(step)))
            )
            if twin := self._fed.get(event.seq) or (twins.popleft() if twins else None):
                self.twins[event.seq], reached = twin, twin.event.seq
                if event.type == "object.created":
                    self._note_ids(*(fields_in(e.payload).get("id") for e in (event, twin.event)))
            else:
                self._extra.append((reached + 1, step))

    def _note_ids(self, new: object, old: object) -> None:
        if new != old and isinstance(new, str) and isinstance(old, str):
            self.renamed[new] = old

    def _value(self, step: Step) -> object:
        """What counts of a payload."""
        type, value = step.event.type, parse(step.event.payload)
        if step.firing and type in ("behavior.started", "behavior.completed"):
            return Pairs(pair for pair in value if pair[0] in ("behavior", "ok"))
        if type in ("pack.enabled", "pack.disabled"):  # what a new version changes shows in the other events
            return Pairs(pair for pair in value if pair[0] in ("name", "given"))
        if type == PROPOSED:
            value = without(
                value, [("events", None, "ctx"), *(("events", None, "payload", *path) for path in self._ignored)]
            )
        minted = {"object.created": "id", "frame.opened": "frame"}.get(type)
        return without(Pairs(pair for pair in value if pair[0] != minted), self._ignored)

    def _new_value(self, step: Step) -> object:
        value = self._value(step)
        # A call's text was served as it is recorded.
        is_call = step.event.type in (*REQUESTS, *RESPONSES)
        return renamed(value, self.renamed) if self.renamed and not is_call else value

    def _scope(self, step: Step) -> str:
        def recorded(part: str) -> str:
            twin = self.twins.get(int(part[1:])) if part[:1] == "@" and part[1:].isdecimal() else None
            return f"@{twin.event.seq}" if twin else self.renamed.get(part, part)

        return "|".join(map(recorded, step.scope.split("|")))

    def _unpaired(self, missing: dict[int, Step]) -> Iterator[Divergence]:
        alike: dict[tuple[str, str], deque[Step]] = defaultdict(deque)
        for step in missing.values():
            alike[step.scope, step.event.type].append(step)
        for place, step in self._extra:
            scope = self._scope(step)
            candidates = alike[scope, step.event.type]
            if candidates:
                old = missing.pop(candidates.popleft().event.seq)
            elif (
                (other := missing.get(place))
                and other.scope == scope
                and not other.event.type.startswith(("run.", "behavior."))
            ):
                alike[scope, other.event.type].remove(old := missing.pop(place))
            else:
                yield Divergence(place, "extra", step, actual=self._shown(step))
                continue
            yield self._changed(old, step)
        yield from (Divergence(seq, "missing", step, expected=self._shown(step)) for seq, step in missing.items())

    def _shown(self, step: Step) -> object:
        return step.scope if step.scope and step.event.type == "behavior.started" else parse(step.event.payload)

    def _changed(self, old: Step, new: Step) -> Divergence:
        if old.event.type != new.event.type:
            return Divergence(old.event.seq, "changed", old, "type", old.event.type, new.event.type)
        changes = differences(self._value(old), self._new_value(new))
        return Divergence(old.event.seq, "changed", old, *next(changes, ("actor", old.event.actor, new.event.actor)))

    def _moved(self) -> Iterator[Divergence]:
        unordered = self._recorded.unordered | self._replayed.unordered | (set() if self._in_order else {""})
        before: dict[str, Step] = {}
        for twin in self.twins.values():
            # The calls of an earlier try lie before the last one's start.
            if twin.scope in unordered or twin.event.type == "behavior.started" or twin.event.seq in self._given:
                continue
            if (early := before.get(twin.scope)) and early.event.seq > twin.event.seq:
                yield Divergence(twin.event.seq, "moved", twin, "$", self._shown(twin), self._shown(early))
            before[twin.scope] = twin

    def _other_causes(self) -> Iterator[Divergence]:
        for event, firing in self._replayed.steps:
            twin = self.twins.get(event.seq)
            if twin is None or event.seq in self._fed or twin.event.caused_by in self._recorded.ignored:
                continue
            cause = self.twins.get(event.caused_by or 0)
            if (
                event.type in RESPONSES
                or (firing and event.type == "behavior.started")
                or (event.caused_by and not cause)
            ):
                continue
            if (actual := cause and cause.event.seq) != twin.event.caused_by:
                yield Divergence(twin.event.seq, "changed", twin, "caused_by", twin.event.caused_by, actual)


def _identity(step: Step, scope: str, value: object) -> bytes:
    return fingerprint([scope, step.event.type, step.event.actor, value])
