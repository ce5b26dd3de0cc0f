"""Waiting for descriptors, in a way that also holds for a FIFO and a terminal on macOS."""

from __future__ import annotations

import select
import sys


class _Selecting:
    """A `select.poll` made of `select`. On macOS, `poll` never reports the end of a FIFO, and refuses a terminal."""

    def __init__(self) -> None:
        self._watched: dict[int, int] = {}

    def register(self, descriptor: int, event: int) -> None:
        self._watched[descriptor] = event

    def poll(self, timeout_ms: float | None = None) -> list[tuple[int, int]]:
        reading, writing = (
            [d for d, e in self._watched.items() if e == event] for event in (select.POLLIN, select.POLLOUT)
        )
        ready = select.select(reading, writing, [], None if timeout_ms is None else min(timeout_ms / 1000, 1e6))
        return [(descriptor, self._watched[descriptor]) for descriptor in (*ready[0], *ready[1])]


TYPE_CHECKING = False
if TYPE_CHECKING:
    Poller = select.poll | _Selecting


def watching(*watched: tuple[int, int]) -> Poller:
    """A poller of descriptors, each for POLLIN or for POLLOUT."""
    # `select` refuses a descriptor from 1,024 up, and the system's default limit is 256.
    poller = _Selecting() if sys.platform == "darwin" and max(watched)[0] < 1024 else select.poll()
    for descriptor, event in watched:
        poller.register(descriptor, event)
    return poller


def has_no_reader(descriptor: int) -> bool:
    """Whether the other end of a pipe or a socket has gone. macOS says so only to one who asks for some event."""
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT)
    return any(state & (select.POLLERR | select.POLLHUP) for _, state in poller.poll(0))
