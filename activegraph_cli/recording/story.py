"""A run as a check sees it: without the tries that later ones superseded, and knowing where order counts."""

from __future__ import annotations

from bisect import bisect_right
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.log.digest import stored_events
from activegraph_cli.runtime.gate import FILLER
from activegraph_cli.runtime.history import History

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run
    from activegraph_cli.runtime.history import Call, Try


class Entry(NamedTuple):
    event: Stored
    firing: Try | None

    @property
    def scope(self) -> str:
        """The fire key, or nothing for an input."""
        return self.firing.key if self.firing else ""


class Story:
    """
    `optional` are the inputs that followed an ignored failure, which may have been the script's answer to it.
    `unordered` are the scopes whose steps ran side by side, or were made up for later.
    """

    def __init__(self, log: Log, run: Run) -> None:
        history = History()
        self.all = [Entry(*found) for found in history.walk(stored_events(log, run))]
        self.ignored = {entry.event.seq for entry in self.all if entry.event.type == FILLER}
        self.optional: set[int] = set()
        self.unordered: set[str] = set()
        superseded = list(_superseded(history))
        for call, _ in superseded:
            self.ignored |= {call.seq, call.response_seq} - {0}
        self.calls = [call for call in history.calls.values() if call.seq not in self.ignored]
        self._ignore_earlier_tries(history)
        self.entries = [e for e in self.all if e.event.seq not in self.ignored and e.event.type != "run.started"]
        self._note_disorder(superseded)

    def _ignore_earlier_tries(self, history: History) -> None:
        """Their calls stand, since the last try was served them."""
        last = {tried.key: tried for tried in history.tries.values()}
        calls = {seq for call in self.calls for seq in (call.seq, call.response_seq)}
        for event, firing in self.all:
            if firing and last[firing.key] is not firing and event.seq not in calls:
                self.ignored.add(event.seq)

    def _note_disorder(self, superseded: list[tuple[Call, Call]]) -> None:
        inputs = [entry.event.seq for entry in self.entries if not entry.firing]
        for call, again in superseded:
            if call.firing:
                self.unordered.add(call.firing.key)
            elif between := inputs[bisect_right(inputs, call.seq) : bisect_right(inputs, again.seq - 1)]:
                self.unordered.add("")
                self.optional.update(seq for seq in between if seq < again.attempt)
        answered_at: dict[str, int] = {}
        for call in self.calls:
            scope = call.firing.key if call.firing else ""
            if call.seq < answered_at.get(scope, 0):
                self.unordered.add(scope)
            answered_at[scope] = max(answered_at.get(scope, 0), call.response_seq)


def _superseded(history: History) -> Iterator[tuple[Call, Call]]:
    """Each call that was run again, with the last that has its request."""
    last: dict[tuple[str, bytes], Call] = {}
    for call in reversed(history.calls.values()):
        again = last.setdefault((call.firing.key if call.firing else "", call.hash), call)
        in_later_attempt = again.attempt != call.attempt and again.attempt > 0
        if again is not call and (not call.response_seq or (in_later_attempt and (call.is_fresh or not call.ok))):
            yield call, again
