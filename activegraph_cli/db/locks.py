"""File locks, which the OS frees when their process dies, even if a child that it has forked lives on.

They are taken in this order: upkeep, catalog, segment, projection.
"""

from __future__ import annotations

import fcntl
import os
import time

from activegraph_cli.db import forks
from activegraph_cli.errors import BusyError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_FIRST_PAUSE_S = 0.0002
_NO_LOCK = -1


def polls(
    timeout_s: float | None, longest_pause_s: float, pause: Callable[[float], None] = time.sleep
) -> Iterator[None]:
    """Pace a retry loop: yield at once, then after growing pauses, and a last time when the time is up."""
    deadline = None if timeout_s is None else time.monotonic() + timeout_s
    pause_s = _FIRST_PAUSE_S
    yield
    while deadline is None or (left_s := deadline - time.monotonic()) > 0:
        pause(pause_s if deadline is None else min(pause_s, left_s))
        pause_s = min(pause_s * 1.5, longest_pause_s)
        yield


def busy(what: str, timeout_s: float) -> BusyError:
    return BusyError(f"{what}; gave up after {timeout_s:g} s", hint="try again, or raise AG_BUSY_TIMEOUT_S")


def lock_path(folder: str, name: object) -> str:
    return f"{folder}/ag-{name}.lock"


def _open_to_lock(folder: str, name: object) -> int:
    try:
        return forks.open_unshared(lock_path(folder, name), os.O_RDWR | os.O_CREAT)
    except OSError:
        if os.access(folder, os.W_OK) or not os.path.isdir(folder):
            raise
    try:
        return forks.open_unshared(lock_path(folder, name), os.O_RDONLY)
    except FileNotFoundError:  # nobody has ever written there, and nobody can, so there is nobody to keep out
        return _NO_LOCK


class FileLock:
    """A re-entrant lock on `ag-NAME.lock`, where NAME is a job, a segment's number, or 0 for the catalog."""

    def __init__(self, folder: str, name: int | str, timeout_s: float) -> None:
        self._folder = folder
        self._name = name
        self._timeout_s = timeout_s
        self._descriptor = -1
        self._depth = 0

    @property
    def is_held(self) -> bool:
        return self._depth > 0

    def acquire(self) -> None:
        if not self._depth:
            descriptor = _open_to_lock(self._folder, self._name)
            try:
                if descriptor != _NO_LOCK:
                    self._wait_for(descriptor)
            except BaseException:
                forks.close_unshared(descriptor)
                raise
            self._descriptor = descriptor
        self._depth += 1

    def release(self) -> None:
        self._depth -= 1
        if not self._depth and self._descriptor != _NO_LOCK:
            forks.close_unshared(self._descriptor)

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def _wait_for(self, descriptor: int) -> None:
        if _try_to_lock(descriptor):
            return
        for _ in polls(self._timeout_s, 0.005):
            if _try_to_lock(descriptor):
                return
        raise busy(f"another process holds ag-{self._name}.lock in {self._folder}", self._timeout_s)


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
