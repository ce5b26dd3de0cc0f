"""Watching what a call's command reads of the standard input that it inherits."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from activegraph_cli.log import marks
from activegraph_cli.process import stdin
from activegraph_cli.process.input_relay import InputRelay, can_relay

if TYPE_CHECKING:
    from activegraph_cli.steps.inherited_input import InheritedInput


class InputWatch:
    """The command runs within `with`, and reads from `descriptor`. `inherited` is None if its input does not count.

    Afterwards `fields` and `marks` are what the response says of that input.
    """

    def __init__(self, inherited: InheritedInput | None) -> None:
        self.descriptor: int | None = None
        self.fields: dict[str, object] = {}
        self.marks: dict[str, object] = {}
        self._inherited = inherited
        self._relay: InputRelay[dict[str, Any]] | None = None
        self._is_own = stdin.is_fed() and not stdin.is_parents_input()
        self._was_open = stdin.is_pipe() and not stdin.has_no_writer()
        self._start = _position()

    def __enter__(self) -> InputWatch:
        if self._inherited and can_relay():
            self._relay = InputRelay(self._inherited.taken(), self._inherited.described).__enter__()
            self.descriptor = self._relay.descriptor
        return self

    def __exit__(self, *_: object) -> None:
        described, has_ended = None, False
        if self._relay:
            self._relay.__exit__()
            described, has_ended = self._relay.described, self._relay.has_ended
        elif self._inherited and stdin.is_file():
            size, end = os.fstat(0).st_size, _position()
            # A command that opens /dev/stdin has a position of its own, so all of a file that is meant for it counts.
            if end == self._start and self._is_own:
                end = size
            described = self._inherited.described(self._inherited.first_bytes(max(end - self._start, 0), self._start))
            has_ended = end >= size
        was_read = bool(described["bytes"]) if described else _position() > self._start
        # Empty input counts only if it was meant for this command, and is not the end of a loop's.
        if described and (was_read or (has_ended and self._is_own)):
            self.fields["input"] = described | ({"ended": True} if has_ended else {})
        if was_read or self.fields:
            self.marks[marks.READ_STDIN] = True
        if stdin.is_pipe() and stdin.has_no_writer():
            if (self._is_own and self._was_open) or (was_read and not stdin.unread_in(0)):
                self.marks[marks.PIPE_ENDED] = True


def _position() -> int:
    """A number that grows as standard input is read."""
    if stdin.is_file():
        return os.lseek(0, 0, os.SEEK_CUR)
    return -stdin.unread_in(0) if stdin.is_pipe() else 0
