"""The driver's connection to a SQLite file, which no forked child goes on with.

SQLite keeps one table for the whole process of the files that are open, with their locks and shared memory. A child
inherits that table, but not the locks. Even through a new connection it would write unprotected, perhaps to a WAL that
another process has deleted. So a child first closes every connection that it has inherited, which empties the table,
and opens each again when it is next used.

A closing connection that can lock its file makes a checkpoint and deletes the WAL. So the child's descriptors are cut
off beforehand, and that lock fails.

A connection in the middle of a transaction cannot be closed, since its rollback would change memory that the parent
shares. A fork waits for other threads (`db/forks.py`), so that is rare. The child then refuses to open that file.
"""

from __future__ import annotations

import os

from activegraph_cli.db import forks, layout
from activegraph_cli.db.driver import sqlite
from activegraph_cli.errors import BusyError

TYPE_CHECKING = False
if TYPE_CHECKING:
    # A file's device and inode.
    FileId = tuple[int, int]

# With one of these options a connection is in no table, and writes to no file. So a child may go on with it.
_WITHOUT_LOCKS = frozenset(("mode=memory", "immutable=1", "vfs=unix-none"))

_open: set[Connection] = set()
_refused: set[FileId] = set()
# The process to which the open connections belong.
_owner = os.getpid()


class Connection:
    """One connection. Each statement runs between `begin` and `end`, and `close` must be called in the end.

    `pragmas` are set again when a child opens it anew.
    """

    def __init__(self, path: str, uri: str, busy_timeout_s: float) -> None:
        self.pragmas: dict[str, object] = {}
        self.is_inherited = False
        self.driver: sqlite.Connection | None = None
        self._path = path
        self._uri = uri
        self._busy_timeout_s = busy_timeout_s
        self._takes_locks = _WITHOUT_LOCKS.isdisjoint(uri.rpartition("?")[2].split("&"))
        self._file: FileId | None = None
        self._depth = 0
        self._is_closed = False

    def begin(self) -> sqlite.Connection:
        forks.begin(self)
        try:
            driver = self.driver or self._connect()
        except BaseException:
            forks.end(self)
            raise
        self._depth += 1
        return driver

    def end(self) -> None:
        self._depth -= 1
        if not self._depth and not (self.driver and self.driver.in_transaction):
            forks.end(self)

    def close(self) -> None:
        self._is_closed = True
        # What other threads had is collected in a child even before `_start_child`, which then closes it safely.
        if (driver := self.driver) and _owner == os.getpid():
            forks.begin(self)
            try:
                self.driver = None
                driver.close()
            finally:
                _open.discard(self)
                forks.end(self)

    def _connect(self) -> sqlite.Connection:
        if self._is_closed:
            raise sqlite.ProgrammingError("the connection is closed")
        if _owner != os.getpid():  # a signal has cut the hook short, or C code has forked without it
            _start_child()
        if _refused and _id_of(self._path) in _refused:
            raise BusyError(
                f"cannot use {self._path}, since this process was forked while its parent was using that file",
                hint="fork outside a signal handler, or use the start method spawn",
            )
        if self.is_inherited and _id_of(self._path) != self._file:
            raise BusyError(f"{self._path} was replaced or removed while this command ran", hint="try again")
        self.driver = driver = sqlite.connect(
            self._uri, uri=True, timeout=self._busy_timeout_s, isolation_level=None, check_same_thread=False
        )
        _open.add(self)
        self._file = _id_of(self._path) if self._takes_locks else None
        for pragma, value in self.pragmas.items():
            driver.execute(f"PRAGMA {pragma} = {value}").fetchall()
        return driver

    def _leave_to_parent(self, cut_off: set[FileId]) -> None:
        driver = self.driver
        is_idle = driver is not None and not self._depth and not driver.in_transaction
        if is_idle and not self._takes_locks:
            return
        self.driver, self.is_inherited = None, True
        _open.discard(self)
        # In exclusive mode SQLite believes that it has the lock, and does not ask for it.
        if driver and is_idle and self._file in cut_off and self.pragmas.get("locking_mode") != "EXCLUSIVE":
            driver.close()
            return
        if self._file:
            _refused.add(self._file)
            # A statement that a signal handler has interrupted still goes on, or is undone, as the handler ends.
            _cut_off({file for suffix in layout.SIDE_SUFFIXES if (file := _id_of(self._path + suffix))})
        _keep_for_ever(driver)


def _id_of(file: str | int) -> FileId | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _cut_off(files: set[FileId]) -> set[FileId]:
    """Cut this process off from these files, and return those that it had open."""
    try:  # SQLite does not tell which descriptors it has
        descriptors = [int(name) for name in os.listdir("/dev/fd")]
    except OSError:  # /proc is not mounted
        descriptors = list(range(4096))
    found = set()
    for descriptor in descriptors:
        if (file := _id_of(descriptor)) in files:
            forks.cut_off(descriptor)
            found.add(file)
    return found


def _keep_for_ever(driver: object) -> None:
    """Keep Python from closing a connection, even as it exits."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(driver))


def _start_child() -> None:
    global _owner
    files = {connection._file for connection in list(_open) if connection._file}
    cut_off = _cut_off(files) if files else set()
    for connection in list(_open):
        connection._leave_to_parent(cut_off)
    _owner = os.getpid()


os.register_at_fork(after_in_child=_start_child)
