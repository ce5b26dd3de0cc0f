"""Watching what a call's command reads of the input that it inherits."""

from __future__ import annotations

import os
from contextlib import ExitStack
from threading import Lock
from typing import TYPE_CHECKING, Any

from activegraph_cli.log import marks
from activegraph_cli.process.incoming import STDIN
from activegraph_cli.process.input_relay import InputRelay, can_relay
from activegraph_cli.steps.input_source import MAX_TEXT_BYTES

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.steps.inherited_input import InheritedInput, Read
    from activegraph_cli.steps.input_source import InputSource


class InputWatches:
    """The command runs within `with`, and is given `stdin`. `inherited` is None if none of its input counts.

    Meanwhile `note` is told what it has read so far, in case it is killed. Afterwards `fields` and `marks` are what the
    response says of its input.
    """

    def __init__(self, inherited: InheritedInput | None, note: Callable[[Read], None]) -> None:
        self.stdin: int | None = None
        self.fields: dict[str, object] = {}
        self.marks: dict[str, object] = {}
        self._note = note
        self._so_far: Read = {}
        self._lock = Lock()
        sources = {source.incoming.descriptor: source for source in inherited.sources} if inherited else {}
        self._watches = [_Watch(source, self._add) for source in (sources.pop(0, None), *sources.values())]

    def __enter__(self) -> InputWatches:
        with ExitStack() as stack:
            for watch in self._watches:
                stack.enter_context(watch)
            self._stack = stack.pop_all()
        self.stdin = self._watches[0].descriptor
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        for watch in self._watches:
            self.fields |= watch.fields
            self.marks |= watch.marks

    def _add(self, read: Read) -> None:
        with self._lock:
            self._so_far |= read
            self._note(self._so_far)


class _Watch:
    """The watch on one input. `source` is None for a standard input that does not count."""

    def __init__(self, source: InputSource | None, note: Callable[[Read], None]) -> None:
        self.fields: dict[str, object] = {}
        self.marks: dict[str, object] = {}
        self._source = source
        self._note = note
        self._incoming = incoming = source.incoming if source else STDIN
        self._relay: InputRelay[Read] | None = None
        self._is_own = incoming.is_fed() and not incoming.is_parents_input()
        self._was_open = incoming.is_pipe() and not incoming.has_no_writer()
        self._start = incoming.position()
        self._whole_file: Read = {}

    @property
    def descriptor(self) -> int | None:
        """What the command is to be given as this input, if that is not ours."""
        return self._relay.descriptor if self._relay else None

    def __enter__(self) -> _Watch:
        if self._source and can_relay(self._incoming):
            self._relay = InputRelay(self._incoming, self._source.taken(), self._relayed)
            self._relay.__enter__()
        elif self._source and self._is_own and self._incoming.is_file():
            self._whole_file = self._of_file(self._size())
            self._note(self._whole_file)
        return self

    def __exit__(self, *_: object) -> None:
        incoming, read = self._incoming, {}
        if self._relay:
            self._relay.__exit__()
            read = self._relay.described
        elif self._source and incoming.is_file():
            # A command that opens it by a path has a position of its own, so all of a file that is meant for it counts.
            is_whole = self._is_own and incoming.position() in (self._start, self._size())
            read = self._whole_file if is_whole else self._of_file(incoming.position())
        self.fields |= read
        if self._source and (self._relay or incoming.is_file()):
            was_read = any(described["bytes"] for described in read.values())
        else:
            was_read = incoming.position() > self._start
        if was_read or read:
            self.marks[marks.READ_STDIN] = True
        if not incoming.descriptor and incoming.is_pipe() and incoming.has_no_writer():
            if (self._is_own and self._was_open) or (was_read and not incoming.unread()):
                self.marks[marks.PIPE_ENDED] = True

    def _relayed(self, chunks: Iterator[bytes]) -> Read:
        """Describe a stream as it is read. Its start is noted whenever that has doubled, and all of it at the end."""
        source, relay = self._source, self._relay
        assert source
        assert relay

        def noted() -> Iterator[bytes]:
            start, noted_bytes = b"", 0
            for chunk in chunks:
                if len(start) < MAX_TEXT_BYTES:
                    start += chunk
                    if len(start) > 2 * noted_bytes and not relay.is_at_the_end:
                        self._note(self._read(source.described([start]), has_ended=False))
                        noted_bytes = len(start)
                yield chunk

        if (read := self._read(source.described(noted()), relay.has_ended)) and relay.has_ended:
            self._note(read)
        return read

    def _of_file(self, end: int) -> Read:
        assert self._source
        described = self._source.described(self._source.first_bytes(max(end - self._start, 0), self._start))
        return self._read(described, end >= self._size())

    def _read(self, described: dict[str, Any], has_ended: bool) -> Read:
        """Empty input counts only if it was meant for this command, and is not the end of a loop's."""
        assert self._source
        if not (described["bytes"] or (has_ended and self._is_own)):
            return {}
        return {self._source.field: described | ({"ended": True} if has_ended else {})}

    def _size(self) -> int:
        return os.fstat(self._incoming.descriptor).st_size
