"""Watching what a call's command reads of the input that it inherits."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from activegraph_cli.log import marks
from activegraph_cli.process.incoming import STDIN
from activegraph_cli.process.input_relay import InputRelay, can_relay

if TYPE_CHECKING:
    from activegraph_cli.steps.inherited_input import InheritedInput
    from activegraph_cli.steps.input_source import InputSource


class InputWatches:
    """The command runs within `with`, and is given `stdin`. `inherited` is None if none of its input counts.

    Afterwards `fields` and `marks` are what the response says of its input.
    """

    def __init__(self, inherited: InheritedInput | None) -> None:
        self.stdin: int | None = None
        self.fields: dict[str, object] = {}
        self.marks: dict[str, object] = {}
        sources = {source.incoming.descriptor: source for source in inherited.sources} if inherited else {}
        self._watches = [_Watch(sources.pop(0, None)), *map(_Watch, sources.values())]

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


class _Watch:
    """The watch on one input. `source` is None for a standard input that does not count."""

    def __init__(self, source: InputSource | None) -> None:
        self.fields: dict[str, object] = {}
        self.marks: dict[str, object] = {}
        self._source = source
        self._incoming = incoming = source.incoming if source else STDIN
        self._relay: InputRelay[dict[str, Any]] | None = None
        self._is_own = incoming.is_fed() and not incoming.is_parents_input()
        self._was_open = incoming.is_pipe() and not incoming.has_no_writer()
        self._start = incoming.position()

    @property
    def descriptor(self) -> int | None:
        """What the command is to be given as this input, if that is not ours."""
        return self._relay.descriptor if self._relay else None

    def __enter__(self) -> _Watch:
        if self._source and can_relay(self._incoming):
            self._relay = InputRelay(self._incoming, self._source.taken(), self._source.described).__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        source, incoming, described, has_ended = self._source, self._incoming, None, False
        if self._relay:
            self._relay.__exit__()
            described, has_ended = self._relay.described, self._relay.has_ended
        elif source and incoming.is_file():
            size, end = os.fstat(incoming.descriptor).st_size, incoming.position()
            # A command that opens it by a path has a position of its own, so all of a file that is meant for it counts.
            if end == self._start and self._is_own:
                end = size
            described = source.described(source.first_bytes(max(end - self._start, 0), self._start))
            has_ended = end >= size
        was_read = bool(described["bytes"]) if described else incoming.position() > self._start
        # Empty input counts only if it was meant for this command, and is not the end of a loop's.
        if source and described and (was_read or (has_ended and self._is_own)):
            self.fields[source.field] = described | ({"ended": True} if has_ended else {})
        if was_read or self.fields:
            self.marks[marks.READ_STDIN] = True
        if not incoming.descriptor and incoming.is_pipe() and incoming.has_no_writer():
            if (self._is_own and self._was_open) or (was_read and not incoming.unread()):
                self.marks[marks.PIPE_ENDED] = True
