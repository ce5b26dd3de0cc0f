"""Watching what a call's command reads of the input that it inherits."""

from __future__ import annotations

import os
from contextlib import ExitStack
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any

from activegraph_cli.log import marks
from activegraph_cli.process.incoming import STDIN
from activegraph_cli.process.input_relay import LOOK_EVERY_S, InputRelay, can_relay

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Self

    from activegraph_cli.process.incoming import Incoming
    from activegraph_cli.steps.inherited_input import InheritedInput, Read
    from activegraph_cli.steps.input_source import InputSource

# Each note is a commit. So after this many, input that trickles in is noted only when it has doubled or has ended.
_MANY_NOTES = 8


class InputWatches:
    """The command runs within `with`, and is given `stdin`. `inherited` is None if none of its input counts.

    Afterwards `read` is what it read, and `marks` are for the response. `known` also has what was there for it and
    was not read, since a call that gives no answer may not have come to that. `note` is told of it as it grows.
    """

    def __init__(self, inherited: InheritedInput | None, note: Callable[[Read], None]) -> None:
        self.stdin: int | None = None
        self.read: Read = {}
        self.known: Read = {}
        self.marks: dict[str, object] = {}
        self._note = note
        self._notes = self._noted_bytes = 0
        self._lock = Lock()
        self._watches = [self._watch_on(source) for source in inherited.sources] if inherited else []
        if not (self._watches and self._watches[0].incoming.descriptor == 0):
            self._watches.insert(0, _Watch(STDIN))
        self._matched = inherited.matched if inherited else {}

    def __enter__(self) -> InputWatches:
        self._learn(self._matched)
        with ExitStack() as stack:
            for watch in self._watches:
                stack.enter_context(watch)
            self._stack = stack.pop_all()
        self.stdin = self._watches[0].descriptor
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        for watch in self._watches:
            self.read |= watch.read
            self.marks |= watch.marks
        self.known |= self._news_in(self.read)

    def _watch_on(self, source: InputSource) -> _Watch:
        if can_relay(source.incoming):
            return _StreamWatch(source, self._learn)
        return _FileWatch(source, self._learn) if source.incoming.is_file() else _Watch(source.incoming)

    def _learn(self, read: Read) -> None:
        with self._lock:
            if not (news := self._news_in(read)):
                return
            self.known |= news
            size = sum(described["bytes"] for described in self.known.values())
            has_ended = any("ended" in described for described in news.values())
            if self._notes < _MANY_NOTES or has_ended or size > 2 * self._noted_bytes:
                self._notes, self._noted_bytes = self._notes + 1, size
                self._note(self.known)

    def _news_in(self, read: Read) -> Read:
        known = self.known
        return {name: new for name, new in read.items() if name not in known or _extent(new) > _extent(known[name])}


class _Watch:
    """The watch on an input that does not count or cannot be seen. Only whether it was read is found out."""

    # What the command is to be given as this input, if that is not ours.
    descriptor: int | None = None

    def __init__(self, incoming: Incoming) -> None:
        self.incoming = incoming
        self.read: Read = {}
        self.marks: dict[str, object] = {}
        self._is_own = incoming.is_fed() and not incoming.is_parents_input()
        self._was_open = incoming.is_pipe() and not incoming.has_no_writer()
        self._start = incoming.position()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._mark(was_read=self.incoming.position() > self._start)

    def _mark(self, was_read: bool) -> None:
        incoming = self.incoming
        if was_read:
            self.marks[marks.READ_STDIN] = True
        if not incoming.descriptor and incoming.is_pipe() and incoming.has_no_writer():
            if (self._is_own and self._was_open) or (was_read and not incoming.unread()):
                self.marks[marks.PIPE_ENDED] = True


class _SourceWatch(_Watch):
    """The watch on an input that counts. `learn` is told, on any thread, what is known of it so far."""

    def __init__(self, source: InputSource, learn: Callable[[Read], None]) -> None:
        super().__init__(source.incoming)
        self._source = source
        self._learn = learn

    def _as_read(self, described: dict[str, Any], has_ended: bool) -> Read:
        """Empty input counts only if it was meant for this command, and is not the end of a loop's."""
        if not (described["bytes"] or (has_ended and self._is_own)):
            return {}
        return {self._source.field: described | ({"ended": True} if has_ended else {})}


class _StreamWatch(_SourceWatch):
    def __enter__(self) -> Self:
        self._seen = (0, False)
        self._relay = InputRelay(self.incoming, self._source.taken(), self._describe, self._look)
        self.descriptor = self._relay.descriptor
        self._relay.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._relay.__exit__()
        self._mark(was_read=any(described["bytes"] for described in self.read.values()))

    def _describe(self, chunks: Iterator[bytes]) -> None:
        self.read = self._as_read(self._source.described(chunks), self._relay.has_ended)
        if self._relay.has_ended:
            self._learn(self.read)

    def _look(self) -> None:
        # What is still in a stream that the script shares may be for its loop.
        start, has_ended = self._relay.beginning(with_unread=self._is_own)
        if (len(start), has_ended) > self._seen:
            self._seen = len(start), has_ended
            self._learn(self._as_read(self._source.described([start]), has_ended))


class _FileWatch(_SourceWatch):
    def __enter__(self) -> Self:
        self._is_over = Event()
        self._thread = Thread(target=self._follow, name="active-graph input", daemon=True)
        self._whole: Read = {}
        if self._is_own:
            self._whole = self._up_to(self._size())
            self._learn(self._whole)
        else:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        if not self._is_own:
            self._thread.join()
        # A command that opens it by a path has a position of its own, so all of a file that is meant for it counts.
        end = self.incoming.position()
        self.read = self._whole if self._is_own and end in (self._start, self._size()) else self._up_to(end)
        self._mark(was_read=bool(self.read))

    def _follow(self) -> None:
        """Look at how far the command has come, whenever it has stopped reading."""
        learnt = last = self._start
        while not self._is_over.wait(LOOK_EVERY_S):
            position = self.incoming.position()
            if position == last and position > 2 * learnt - self._start:
                learnt = position
                self._learn(self._up_to(position))
            last = position

    def _up_to(self, end: int) -> Read:
        chunks = self._source.first_bytes(max(end - self._start, 0), self._start)
        return self._as_read(self._source.described(chunks), end >= self._size())

    def _size(self) -> int:
        return os.fstat(self.incoming.descriptor).st_size


def _extent(described: dict[str, Any]) -> tuple[int, bool]:
    return described["bytes"], "ended" in described
