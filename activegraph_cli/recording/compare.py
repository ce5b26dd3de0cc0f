"""Pairing a replay's events with a recording's, by content: seqs and new objects' ids depend on timing."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from activegraph_cli.jsontext import Pairs, dumps, parse
from activegraph_cli.jsontext.compare import MISSING, differences
from activegraph_cli.jsontext.paths import fingerprint, without
from activegraph_cli.log.model import PROPOSED, REQUESTS, RESPONSES
from activegraph_cli.resume.history import fields_in
from activegraph_cli.resume.redraft import renamed

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from activegraph_cli.jsontext.paths import Path
    from activegraph_cli.recording.effective_run import EffectiveRun, Step
    from activegraph_cli.recording.rerun import Rerun

_SHOWN_CHARS = 120


@dataclass
class Divergence:
    """`kind` is changed, missing, extra, moved or failed. `seq` is the recording's: for an extra event, its place."""

    seq: int
    kind: str
    entry: Step
    path: str = "$"
    expected: object = MISSING
    actual: object = MISSING
    error: str | None = field(default=None)

    def described(self) -> dict[str, object]:
        values = {"expected": self.expected, "actual": self.actual}
        return {
            "seq": self.seq,
            "kind": self.kind,
            "type": self.entry.event.type,
            "behavior": self.entry.firing.behavior if self.entry.firing else None,
            "fire_key": self.entry.scope or None,
            "path": self.path,
            **{name: None if value is MISSING else value for name, value in values.items()},
            **({"error": self.error} if self.error else {}),
        }

    def __str__(self) -> str:
        if self.kind == "failed":
            return f"seq {self.seq}: failed script: it exited {self.actual}, after all that is recorded"
        type, firing = self.entry.event.type, self.entry.firing
        what = "firing" if type == "behavior.started" else f"call ({type})" if type in REQUESTS else type
        place = f"seq {self.seq}: {self.kind} {what}" + (f" of behaviour {firing.behavior}" if firing else "")
        told = f"{place}: at {self.path}, expected {_brief(self.expected)}, actual {_brief(self.actual)}"
        return told + (f"; {'the body failed' if firing else 'it was refused'}: {self.error}" if self.error else "")


def _brief(value: object) -> str:
    text = "nothing" if value is MISSING else dumps(value)
    return text if len(text) <= _SHOWN_CHARS else text[: _SHOWN_CHARS - 3] + "..."


class Comparison:
    """`twins` maps the replay's seqs to the recording's entries. What the replay fed in is not in question."""

    def __init__(self, recorded: EffectiveRun, replayed: EffectiveRun, ignored: Sequence[Path], replay: Rerun) -> None:
        self.twins: dict[int, Step] = {}
        self.renamed: dict[str, str] = {}
        self._recorded = recorded
        self._replayed = replayed
        self._ignored = ignored
        self._fed = replay.fed
        self._given = replay.excused | {entry.event.seq for entry in replay.fed.values()}
        self._refusals = replay.refusals
        self._in_order = replay.in_order
        # Each with the recording's seq where it would go.
        self._extra: list[tuple[int, Step]] = []
        self._pair()

    def divergences(self) -> list[Divergence]:
        """The earliest first."""
        paired = {twin.event.seq for twin in self.twins.values()} | self._given
        missing = {e.event.seq: e for e in self._recorded.entries if e.event.seq not in paired}
        found = [*self._unpaired(missing), *self._moved(), *self._other_causes()]
        failures = {
            self._scope(entry): fields_in(entry.event.payload).get("error")
            for entry in self._replayed.entries
            if entry.event.type == "behavior.completed"
        }
        for divergence in found:
            divergence.error = failures.get(divergence.entry.scope) or self._refusals.get(divergence.seq)
        return sorted(found, key=lambda divergence: (divergence.seq, divergence.kind == "missing"))

    def _pair(self) -> None:
        waiting: dict[bytes, deque[Step]] = defaultdict(deque)
        for entry in self._recorded.entries:
            if entry.event.seq not in self._given:
                waiting[_identity(entry, entry.scope, self._value(entry))].append(entry)
        reached = 1
        for entry in self._replayed.entries:
            event = entry.event
            twins = (
                None
                if event.seq in self._fed
                else waiting.get(_identity(entry, self._scope(entry), self._new_value(entry)))
            )
            if twin := self._fed.get(event.seq) or (twins.popleft() if twins else None):
                self.twins[event.seq], reached = twin, twin.event.seq
                if event.type == "object.created":
                    self._note_ids(*(fields_in(e.payload).get("id") for e in (event, twin.event)))
            else:
                self._extra.append((reached + 1, entry))

    def _note_ids(self, new: object, old: object) -> None:
        if new != old and isinstance(new, str) and isinstance(old, str):
            self.renamed[new] = old

    def _value(self, entry: Step) -> object:
        """What counts of a payload."""
        type, value = entry.event.type, parse(entry.event.payload)
        if entry.firing and type in ("behavior.started", "behavior.completed"):
            return Pairs(pair for pair in value if pair[0] in ("behavior", "ok"))
        if type in ("pack.enabled", "pack.disabled"):  # what a new version changes shows in the other events
            return Pairs(pair for pair in value if pair[0] in ("name", "given"))
        if type == PROPOSED:
            value = without(
                value, [("events", None, "ctx"), *(("events", None, "payload", *path) for path in self._ignored)]
            )
        minted = {"object.created": "id", "frame.opened": "frame"}.get(type)
        return without(Pairs(pair for pair in value if pair[0] != minted), self._ignored)

    def _new_value(self, entry: Step) -> object:
        value = self._value(entry)
        # A call's text was served as it is recorded.
        is_call = entry.event.type in (*REQUESTS, *RESPONSES)
        return renamed(value, self.renamed) if self.renamed and not is_call else value

    def _scope(self, entry: Step) -> str:
        def recorded(part: str) -> str:
            twin = self.twins.get(int(part[1:])) if part[:1] == "@" and part[1:].isdecimal() else None
            return f"@{twin.event.seq}" if twin else self.renamed.get(part, part)

        return "|".join(map(recorded, entry.scope.split("|")))

    def _unpaired(self, missing: dict[int, Step]) -> Iterator[Divergence]:
        alike: dict[tuple[str, str], deque[Step]] = defaultdict(deque)
        for entry in missing.values():
            alike[entry.scope, entry.event.type].append(entry)
        for place, entry in self._extra:
            scope = self._scope(entry)
            candidates = alike[scope, entry.event.type]
            if candidates:
                old = missing.pop(candidates.popleft().event.seq)
            elif (
                (other := missing.get(place))
                and other.scope == scope
                and not other.event.type.startswith(("run.", "behavior."))
            ):
                alike[scope, other.event.type].remove(old := missing.pop(place))
            else:
                yield Divergence(place, "extra", entry, actual=self._shown(entry))
                continue
            yield self._changed(old, entry)
        yield from (Divergence(seq, "missing", entry, expected=self._shown(entry)) for seq, entry in missing.items())

    def _shown(self, entry: Step) -> object:
        return entry.scope if entry.scope and entry.event.type == "behavior.started" else parse(entry.event.payload)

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
        for event, firing in self._replayed.entries:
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


def _identity(entry: Step, scope: str, value: object) -> bytes:
    return fingerprint([scope, entry.event.type, entry.event.actor, value])
