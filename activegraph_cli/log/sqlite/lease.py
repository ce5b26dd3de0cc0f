"""Leases, which allow one `react` or `exec` on a run at a time, and show that a call is running.

Each job has one lock file, in which a lease locks one byte, such as the run's own, so that files do not pile up.
"""

from __future__ import annotations

import fcntl
import os
from _thread import allocate_lock

from activegraph_cli.db.locks import busy, lock_path, polls

# Byte locks belong to the process, and closing any descriptor of the file drops them all.
# So its threads share one descriptor per file, and keep each other out by the set of bytes.
_held: dict[tuple[str, str], tuple[int, set[int]]] = {}
_guard = allocate_lock()


def _start_child() -> None:
    """Forget the parent's leases, since a forked process inherits no byte locks."""
    global _guard
    _guard = allocate_lock()
    while _held:
        os.close(_held.popitem()[1][0])


os.register_at_fork(after_in_child=_start_child)


class Lease:
    """The lock of one byte of a job's file, against other processes and other threads.

    `folder` is a real path, since the threads must agree on it. `holder` is for the error.
    """

    def __init__(self, folder: str, job: str, byte: int, holder: str, timeout_s: float) -> None:
        self._folder = folder
        self._key = (self._folder, job)
        self._job = job
        self._byte = byte
        self._holder = holder
        self._timeout_s = timeout_s
        self._taken_by = 0

    def __enter__(self) -> None:
        if self._try_to_take():
            return
        for _ in polls(self._timeout_s, longest_pause_s=0.01):
            if self._try_to_take():
                return
        raise busy(self._holder, self._timeout_s)

    def __exit__(self, *_: object) -> None:
        if self._taken_by != os.getpid():
            return
        with _guard:
            descriptor, taken = _held[self._key]
            taken.remove(self._byte)
            if taken:
                fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, self._byte)
            else:
                os.close(_held.pop(self._key)[0])

    def is_held(self) -> bool:
        """The lock with which this finds out is a shared one, so that two who ask do not see each other."""
        with _guard:
            descriptor, taken = _held.get(self._key) or (-1, set())
            if self._byte in taken:
                return True
            try:
                descriptor = descriptor if taken else os.open(lock_path(self._folder, self._job), os.O_RDONLY)
            except FileNotFoundError:
                return False
            try:
                if is_free := self._try_to_lock(descriptor, fcntl.LOCK_SH):
                    fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, self._byte)
                return not is_free
            finally:
                if not taken:
                    os.close(descriptor)

    def _try_to_take(self) -> bool:
        with _guard:
            descriptor, taken = _held.get(self._key) or (self._open(), set())
            is_taken = False
            try:
                is_taken = self._byte not in taken and self._try_to_lock(descriptor, fcntl.LOCK_EX)
            finally:
                if is_taken:
                    _held[self._key] = (descriptor, taken | {self._byte})
                    self._taken_by = os.getpid()
                elif not taken:
                    os.close(descriptor)
            return is_taken

    def _open(self) -> int:
        return os.open(lock_path(self._folder, self._job), os.O_RDWR | os.O_CREAT, 0o600)

    def _try_to_lock(self, descriptor: int, how: int) -> bool:
        try:
            fcntl.lockf(descriptor, how | fcntl.LOCK_NB, 1, self._byte)
        except (BlockingIOError, PermissionError):  # EAGAIN, or on some systems EACCES
            return False
        return True
