"""A connection to one SQLite file, which turns the driver's errors into ours and names the file in them."""

from __future__ import annotations

import os
import sys

from activegraph_cli.db import layout
from activegraph_cli.db.connection import Connection
from activegraph_cli.db.driver import sqlite
from activegraph_cli.errors import BusyError, DamagedError, Error, StorageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

    from activegraph_cli.db.locks import FileLock

_BUSY, _LOCKED, _IO, _CORRUPT, _FULL, _NOT_A_DATABASE = 5, 6, 10, 11, 13, 26
_FAILED_WRITES = (778, 1034, 4874)  # SQLITE_IOERR_WRITE, _FSYNC and _SHMSIZE
# The driver raises the second if SQLite's own message quotes a damaged name.
_FAILURES = (sqlite.Error, UnicodeDecodeError)
_PAGE_ROWS = 2000
_PAGE_CHARS = 4 << 20
_READING_CACHE_KB = 2000
# The WAL keeps more room than it needs between checkpoints, since a sync costs twice as much when the file grows.
_KEPT_WAL_BYTES = 10 << 20
_SCRATCH_WAL_BYTES = 1 << 20
_WRITES_PER_LOOK = 16

# Without an adapter for these types, the driver looks for one in three places and raises an exception at each.
# That would be most of the cost of an insert.
for _kind, _unchanged in ((type(None), {}.get), (bytes, bytes), (bool, int)):
    sqlite.register_adapter(_kind, _unchanged)  # type: ignore[arg-type]


def uri(path: str, options: str) -> str:
    safe = b"/._-"
    escaped = "".join(
        chr(byte) if byte in safe or bytes([byte]).isalnum() else f"%{byte:02x}"
        for byte in os.fsencode(os.path.abspath(path))
    )
    return f"file://{escaped}?{options}"


def new_database(path: str) -> Database:
    """Create an empty file with no journal, for work that nobody reads until it is complete."""
    layout.remove_database(path)
    layout.create_empty(path)
    database = Database(path)
    for pragma in ("journal_mode = OFF", "synchronous = OFF", "secure_delete = ON"):
        database.run(f"PRAGMA {pragma}")
    return database


class Database:
    """A connection to one file. It commits each statement, unless a transaction has been begun."""

    def __init__(self, path: str, options: str = "mode=rw", busy_timeout_s: float = 0.0) -> None:
        self.path = path
        self.is_exclusive = False
        self._connection = Connection(path, uri(path, options), busy_timeout_s)
        self._connected()

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not hasattr(self, "_connection"):
            return
        if not is_exiting():
            self._connection.close()
        elif self._connection.driver:  # the modules that `close` needs may be gone
            self._connection.driver.close()

    @property
    def connection(self) -> sqlite.Connection:
        """The driver's own connection. A fork does not wait for a statement that is run on it directly."""
        return self._connection.driver or self._connected()

    @property
    def is_in_transaction(self) -> bool:
        driver = self._connection.driver
        return driver is not None and driver.in_transaction

    @property
    def is_inherited(self) -> bool:
        """Whether it was opened before this process was forked, and so has lost its temporary tables."""
        return self._connection.is_inherited

    def _connected(self) -> sqlite.Connection:
        try:
            driver = self._connection.begin()
        except sqlite.Error as cause:
            raise self.translate(cause) from cause
        self._connection.end()
        return driver

    @classmethod
    def open(cls, path: str, tuning: tuple[float, int, str], options: str = "mode=rw") -> Database:
        """Connect to one of a store's files. `tuning` is the busy timeout, the most cache in KiB, and the sync mode."""
        try:
            return cls._tuned(path, tuning, options)
        except StorageError as error:
            if options != "mode=rw" or isinstance(error, DamagedError) or not os.path.exists(path):
                raise
            # The WAL's index is a file, which cannot be made on a full disk or a read-only one.
            if os.access(os.path.dirname(path), os.W_OK):
                if "full" not in (error.hint or ""):
                    raise
                return cls._tuned(path, tuning, options, is_exclusive=True)
            if os.path.exists(path + "-wal"):
                return cls._tuned(path, tuning, "mode=ro&vfs=unix-none", is_exclusive=True)
            return cls._tuned(path, tuning, "immutable=1&mode=ro")

    @classmethod
    def _tuned(cls, path: str, tuning: tuple[float, int, str], options: str, is_exclusive: bool = False) -> Database:
        busy_timeout_s, cache_kb, sync = tuning
        # Writers queue on our own locks. SQLite's timeout covers its brief ones, such as a closing checkpoint.
        database = cls(path, options, max(busy_timeout_s, 1.0))
        try:
            if is_exclusive:  # SQLite then keeps that index in memory, and all others out until this is closed
                database.is_exclusive = True
                database.set("locking_mode", "EXCLUSIVE")
            database.set("secure_delete", "ON")
            database.set("cache_size", -min(cache_kb, _READING_CACHE_KB))
            database.set("journal_size_limit", _KEPT_WAL_BYTES)
            database.set("synchronous", sync)
            # On macOS a plain fsync stops at the drive's cache.
            database.set("fullfsync", sync == "full")
        except Error:
            database.close()
            raise
        return database

    def rows(self, sql: str, *values: object) -> list[Any]:
        try:
            driver = self._connection.begin()
            try:
                return driver.execute(sql, values).fetchall()
            finally:
                self._connection.end()
        except _FAILURES as cause:
            if self._tolerate_bad_text(cause):
                return self.rows(sql, *values)
            raise self.translate(cause) from cause

    run = rows

    def set(self, pragma: str, value: object) -> None:
        if self._connection.pragmas.get(pragma) != value:
            self.run(f"PRAGMA {pragma} = {value}")
            self._connection.pragmas[pragma] = value

    def one(self, sql: str, *values: object) -> Any:
        found = self.rows(sql, *values)
        return found[0] if found else None

    def value(self, sql: str, *values: object) -> Any:
        found = self.rows(sql, *values)
        return found[0][0] if found else None

    def has_changed(self, sql: str, *values: object) -> bool:
        """Run a statement, and say whether it has changed a row. That is quicker than RETURNING."""
        before = self.connection.total_changes
        self.run(sql, *values)
        return self.connection.total_changes != before

    def page(self, sql: str, *values: object) -> list[Any]:
        """The first rows of a query, bounded in number and by the total size of their last column."""
        found, size = [], 0
        try:
            cursor = self._connection.begin().cursor()
            try:
                for row in cursor.execute(f"{sql} LIMIT {_PAGE_ROWS}", values):
                    found.append(row)
                    size += len(row[-1] or "")
                    if size > _PAGE_CHARS:
                        break
            finally:
                try:
                    cursor.close()
                finally:
                    self._connection.end()
        except _FAILURES as cause:
            if self._tolerate_bad_text(cause):
                return self.page(sql, *values)
            raise self.translate(cause) from cause
        return found

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        try:
            driver = self._connection.begin()
            try:
                driver.executemany(sql, rows)
            finally:
                self._connection.end()
        except _FAILURES as cause:
            raise self.translate(cause) from cause

    def transaction(self, lock: FileLock, guard: Callable[[], None] | None = None) -> Transaction:
        return Transaction(self, lock, guard)

    def overwrite_with(self, source: Database) -> None:
        """Replace every page, in one transaction."""
        code = 0

        def note(status: int, *_: int) -> None:
            nonlocal code
            code = status
            if code in (_BUSY, _LOCKED):  # the driver would try again for ever
                raise sqlite.OperationalError("database is locked")

        try:
            driver = self._connection.begin()
            try:
                source.connection.backup(driver, progress=note)
            finally:
                self._connection.end()
        except sqlite.Error as cause:
            cause.sqlite_errorcode = code
            raise self.translate(cause) from cause

    def __enter__(self) -> Database:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def _tolerate_bad_text(self, cause: Exception) -> bool:
        """Switch to lenient decoding if `cause` is about invalid UTF-8, and say whether to try again.

        The Bash port stores such text. Lenient decoding is slower, so it starts only when it is needed.
        """
        if not str(cause).startswith("Could not decode") or self.connection.text_factory is not str:
            return False
        self.connection.text_factory = lambda data: data.decode(errors="replace")
        return True

    def translate(self, cause: Exception) -> Error:
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        if code in (_BUSY, _LOCKED):
            return BusyError(f"{self.path} is busy: {cause}", hint="try again, or raise AG_BUSY_TIMEOUT_S")
        if (
            code in (_CORRUPT, _NOT_A_DATABASE)
            or isinstance(cause, UnicodeDecodeError)
            or str(cause).startswith(("no such ", "malformed JSON"))
        ):
            return DamagedError(f"cannot open {self.path}: {cause}", hint="`active-graph doctor` checks the store")
        if code == _FULL or getattr(cause, "sqlite_errorcode", 0) in _FAILED_WRITES:
            return StorageError(f"cannot write {self.path}: {cause}", hint="is the disk full? Nothing was half-written")
        # Not every driver says which kind of I/O failed.
        return StorageError(f"cannot open {self.path}: {cause}", hint="is the disk full?" if code == _IO else None)


class ScratchDatabase(Database):
    """A connection to a file in WAL mode that processes share, and that need not outlast a power cut.

    Its writers hold no lock of ours. So a commit never starts a checkpoint, which could race another commit, and
    `commit` makes one that keeps writers out.
    """

    def __init__(self, path: str, busy_timeout_s: float) -> None:
        super().__init__(path, busy_timeout_s=busy_timeout_s)
        self._writes = 0
        self.set("synchronous", "OFF")
        self.set("wal_autocheckpoint", 0)
        self.set("journal_size_limit", _SCRATCH_WAL_BYTES)

    def commit(self) -> None:
        self.run("COMMIT")
        self.limit_wal()

    def limit_wal(self) -> None:
        """Make a checkpoint if one is due. This is for after a statement that committed by itself."""
        if self.is_in_transaction:
            return
        self._writes += 1
        if self._writes % _WRITES_PER_LOOK != 1:  # the first always looks, since a command may make no other
            return
        try:
            is_due = os.stat(self.path + "-wal").st_size > _SCRATCH_WAL_BYTES
        except FileNotFoundError:  # the file has been removed
            return
        if is_due:
            self.run("PRAGMA wal_checkpoint(RESTART)")


class Transaction:
    """A write transaction under the file's lock, which also covers the checkpoint that a commit may start."""

    def __init__(self, database: Database, lock: FileLock, guard: Callable[[], None] | None) -> None:
        self._guard = guard
        self._database = database
        self._lock = lock

    def __enter__(self) -> Database:
        self._lock.acquire()
        try:
            if self._guard:
                self._guard()
            self._database.run("BEGIN IMMEDIATE")
        except BaseException:
            self._lock.release()
            raise
        return self._database

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._database.run("COMMIT")
        finally:
            try:
                if self._database.is_in_transaction:
                    self._database.run("ROLLBACK")
            finally:
                self._lock.release()
