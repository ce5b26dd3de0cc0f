"""What a run's events say of earlier attempts: which belong to which firing, and how each call went."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from activegraph_cli.jsontext import fields_in
from activegraph_cli.log import marks
from activegraph_cli.log.model import RESPONSES, is_success
from activegraph_cli.resume.attempt import call_name

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Event

    E = TypeVar("E", Stored, Event)


@dataclass(slots=True)
class RecordedFiring:
    """One try at a firing. `ok` is None if it was cut short."""

    seq: int
    behavior: str
    key: str
    ok: bool | None = None
    waits_for_approval: bool = False


@dataclass(slots=True)
class RecordedCall:
    """One try at a call: a request, and its response if it got one.

    `attempt` is 0 outside any script or firing. `place` is its seq, or the place of the call that it renews.
    """

    seq: int
    hash: bytes
    attempt: int
    firing: RecordedFiring | None
    place: int
    response_seq: int = 0
    ok: bool = False

    @property
    def fire_key(self) -> str:
        return self.firing.key if self.firing else ""

    @property
    def behavior(self) -> str:
        return self.firing.behavior if self.firing else ""


def marks_of(event: Stored | Event) -> marks.Marks:
    return marks.Marks(event.type, event.ctx, getattr(event, "idem", None))


class History:
    """The calls and firings of a run, which fill as `walk` goes through its events.

    `made_by` has, by seq, the call whose command wrote an event.
    """

    def __init__(self) -> None:
        self.calls: dict[int, RecordedCall] = {}
        self.tries: dict[int, RecordedFiring] = {}
        self.made_by: dict[int, RecordedCall] = {}
        self._within: dict[int, RecordedFiring] = {}
        self._latest: dict[tuple[str, str], RecordedCall] = {}

    def walk(self, events: Iterable[E]) -> Iterator[tuple[E, RecordedFiring | None]]:
        """Each event, with the firing that it is part of."""
        for event in events:
            firing = self._firing_of(event)
            found = marks_of(event)
            if outer := self._latest.get((firing.key if firing else "", found.word(marks.IN_CALL))):
                self.made_by[event.seq] = outer
            if marks.CALL in found:
                self._add(
                    RecordedCall(event.seq, event.hash or b"", found.number(marks.CALL), firing, event.seq), found
                )
            elif event.type in RESPONSES and (asked := self.calls.get(event.caused_by or 0)) and not asked.response_seq:
                asked.response_seq, asked.ok = event.seq, is_success(event.payload)
                if asked.seq in self.made_by:
                    self.made_by[event.seq] = self.made_by[asked.seq]
            yield event, firing

    def enclosing(self, seq: int) -> Iterator[RecordedCall]:
        """The calls around an event, from the inside out."""
        while call := self.made_by.get(seq):
            yield call
            seq = call.seq

    def standing(self) -> dict[int, RecordedCall]:
        """The latest success in each place."""
        return {call.place: call for call in self.calls.values() if call.ok}

    def _add(self, call: RecordedCall, found: marks.Marks) -> None:
        renewed = self.calls.get(found.number(marks.RENEWS))
        if renewed and (renewed.hash, renewed.fire_key) == (call.hash, call.fire_key):
            call.place = renewed.place
        self.calls[call.seq] = self._latest[call.fire_key, call_name(call.hash)] = call

    def _firing_of(self, event: Stored | Event) -> RecordedFiring | None:
        if event.type == "behavior.started" and type(key := fields_in(event.payload).get("fire_key")) is str:
            self.tries[event.seq] = started = RecordedFiring(event.seq, key.partition("|")[0], key)
            return started
        cause = event.caused_by or 0
        firing = self.tries.get(cause) or self._within.get(cause)
        if firing and event.type == "behavior.completed":
            fields = fields_in(event.payload)
            firing.ok, firing.waits_for_approval = fields.get("ok") is True, "waiting" in fields
        elif firing is None or event.actor != firing.behavior or (firing.ok is not None and event.type != "run.ended"):
            return None
        self._within[event.seq] = firing
        return firing
