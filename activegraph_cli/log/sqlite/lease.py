"""Leases, which allow one `react` or `exec` on a run at a time.

Each job has one lock file, in which a lease locks the run's own byte, so that files do not pile up.
"""

from __future__ import annotations

import errno
import fcntl
import os
from _thread import allocate_lock

from activegraph_cli.db.locks import attempts, busy, open_lock_file
from activegraph_cli.log.model import at_work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.model import Run

# Byte locks belong to the process, and closing any descriptor of the file drops them all.
# So its threads share one descriptor per file, and keep each other out by the set of rids.
_held: dict[tuple[str, str], tuple[int, set[int]]] = {}
_guard = allocate_lock()


class Lease:
    """The lock of one job on one run, against other processes and other threads."""

    def __init__(self, folder: str, run: Run, job: str, timeout_s: float) -> None:
        self._folder = os.path.realpath(folder)
        self._key = (self._folder, job)
        self._job = job
        self._run = run
        self._timeout_s = timeout_s

    def __enter__(self) -> None:
        for _ in attempts(self._timeout_s, longest_pause_s=0.01):
            with _guard:
                if self._try_to_take():
                    return
        raise busy(at_work(self._job, self._run), self._timeout_s)

    def __exit__(self, *_: object) -> None:
        with _guard:
            descriptor, rids = _held[self._key]
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, self._run.rid)
            rids.remove(self._run.rid)
            if not rids:
                os.close(_held.pop(self._key)[0])

    def _try_to_take(self) -> bool:
        descriptor, rids = _held.get(self._key) or (open_lock_file(self._folder, self._job), set())
        if self._run.rid in rids:
            return False
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._run.rid)
        except OSError as refusal:
            if not rids:
                os.close(descriptor)
            if refusal.errno in (errno.EACCES, errno.EAGAIN):
                return False
            raise
        _held[self._key] = (descriptor, rids | {self._run.rid})
        return True
