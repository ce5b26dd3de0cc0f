"""Work that may have to wait for other calls, written as a generator that yields whenever it must.

A command simply sleeps then. A process with many calls has one thread see to them all: see `dispatcher`.
"""

from __future__ import annotations

import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Hashable
    from typing import TypeAlias, TypeVar

    T = TypeVar("T")
    Waiting: TypeAlias = Generator["Wait", None, T]

_SHORTEST_S, _LONGEST_S = 0.0002, 0.02


class Wait:
    """A request to be continued in `seconds` at the latest.

    Of all that waits in one `queue`, nothing can go on before that which has the lowest `place`.
    """

    __slots__ = ("place", "queue", "seconds")

    def __init__(self, seconds: float, queue: Hashable, place: int = 0) -> None:
        self.seconds = seconds
        self.queue = queue
        self.place = place


def poll_after(idle_s: float) -> float:
    """How soon to look again at something that has not changed for this long."""
    return min(max(idle_s / 4, _SHORTEST_S), _LONGEST_S)


def waited(work: Waiting[T]) -> T:
    """Do the work on this thread, and return its result."""
    try:
        while True:
            time.sleep(next(work).seconds)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        work.close()
