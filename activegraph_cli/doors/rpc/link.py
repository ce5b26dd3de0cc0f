"""Reading from and writing to a client. Every wait has a deadline."""

from __future__ import annotations

import os
import select
import time

from activegraph_cli.process.polling import has_no_reader, watching

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.process.polling import Poller

_CHUNK_BYTES = 1 << 16
_LONGEST_POLL_MS = 1 << 30


class Link:
    """The descriptors of one client. `stop` becomes readable when the server is stopping."""

    def __init__(self, reading: int, writing: int, stop: int, patience_s: float) -> None:
        self._reading = reading
        self._writing = writing
        self._patience_s = patience_s or float("inf")
        self._arrivals = watching((reading, select.POLLIN), (stop, select.POLLIN))
        self._room = watching((writing, select.POLLOUT))

    def deadline(self) -> float:
        return time.monotonic() + self._patience_s

    def read(self, deadline: float) -> bytes | None:
        """The next bytes, or none at the end of the input.

        Returns None if the time is up, or the server is stopping and nothing has come.
        """
        while self._reading in _ready(self._arrivals, deadline):
            try:
                return os.read(self._reading, _CHUNK_BYTES)
            except BlockingIOError:
                continue
        return None

    def write(self, data: bytes) -> None:
        unsent, deadline = memoryview(data), self.deadline()
        while unsent:
            try:
                unsent = unsent[os.write(self._writing, unsent) :]
            except BlockingIOError:
                if not _ready(self._room, deadline):
                    raise ConnectionAbortedError from None

    def offer(self, data: bytes) -> bytes:
        """Write what fits at once, and return the rest."""
        try:
            return data[os.write(self._writing, data) :]
        except OSError:
            return data

    def is_closed(self) -> bool:
        """Whether the client has closed both ways. One that has only finished sending still waits for its answers."""
        return has_no_reader(self._writing)


def _ready(poller: Poller, deadline: float) -> list[int]:
    left_ms = min(1000 * (deadline - time.monotonic()), _LONGEST_POLL_MS)
    return [descriptor for descriptor, _ in poller.poll(left_ms)] if left_ms > 0 else []
