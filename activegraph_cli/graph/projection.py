"""The projection, `ag-proj.db`, which holds every run's versions of objects and edges.

It catches up with the log on demand, and is rebuilt if it is damaged or describes another log. On a disk that is
full or read-only, it is made in memory.
"""

from __future__ import annotations

import os

from activegraph_cli.db import layout
from activegraph_cli.db.database import Database
from activegraph_cli.db.locks import FileLock
from activegraph_cli.errors import UNREADABLE, DamagedError, InvalidError, PurgedError, StorageError
from activegraph_cli.graph.snapshot import Graph

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run, Slice
    from activegraph_cli.settings import Settings

    T = TypeVar("T")

# Never 3, which is the Bash port's layout.
LAYOUT_VERSION = 103
_TABLES = (
    "CREATE TABLE store (identity)",
    # The last event folded in, with enough about it to notice another log under the same rid.
    "CREATE TABLE watermarks (rid INTEGER PRIMARY KEY, run_id, seq, ts_ms)",
    "CREATE TABLE objects (rid, seq, id, kind, created_by, caused_seq, version, alive_since, base_seq, slack, body)",
    "CREATE INDEX objects_by_id ON objects (rid, id, seq)",
    "CREATE INDEX objects_by_seq ON objects (rid, seq)",
    "CREATE INDEX objects_by_kind ON objects (rid, kind, seq) WHERE seq = caused_seq",
    "CREATE TABLE edges (rid, src, kind, dst, seq, alive, data, PRIMARY KEY (rid, src, kind, dst, seq)) WITHOUT ROWID",
    "CREATE INDEX edges_by_dst ON edges (rid, dst, kind, src, seq)",
    "CREATE INDEX edges_by_seq ON edges (rid, seq)",
    "CREATE TABLE firings (rid, seq, key, state, started_seq, PRIMARY KEY (rid, seq)) WITHOUT ROWID",
    "CREATE INDEX firings_by_key ON firings (rid, key, seq)",
    "CREATE TABLE cursors (rid, behavior, definition, handled, seq, PRIMARY KEY (rid, behavior)) WITHOUT ROWID",
    "CREATE TABLE checkpoints (rid, name, seq, run_id, ts_ms, figures, PRIMARY KEY (rid, name, seq)) WITHOUT ROWID",
)
TABLES_BY_RUN = ("objects", "edges", "firings", "cursors", "checkpoints")
_LINEAGES = "CREATE TEMP TABLE lineage (run, after, until, rid, PRIMARY KEY (run, after)) WITHOUT ROWID"
# The lock is given up between steps, so that a long first projection keeps nobody out for long.
_EVENTS_PER_STEP = 100_000


class Projection:
    """The open projection file, which hands out graphs and answers their queries."""

    def __init__(self, log: Log, folder: str, settings: Settings, progress: Callable[[int, int], None]) -> None:
        self.log = log
        self.lock = FileLock(folder, "proj", settings.busy_timeout_s)
        self._path = os.path.join(folder, layout.PROJECTION)
        self._settings = settings
        self.progress = progress
        self._database: Database | None = None
        self._inode: int | None = None
        self._lineages: set[int] = set()
        self.is_in_memory = False

    def graph(self, run: Run, at: int | None = None) -> Graph:
        """The run's graph as of a seq, or as it is now."""
        head = self.log.events.head(run)
        if at is not None and at > head:
            raise InvalidError(f"at must be from 0 to {head}, the run's last seq, not {at}")
        graph = Graph(self, run, head if at is None else at)
        if not self.is_in_memory and layout.inode(self._path) != self._inode:
            self.close()
        self._healing(graph, lambda: self._catch_up(graph))
        return graph

    def rebuild(self, run: Run) -> Graph:
        """Fold the run's lineage again, in one transaction, so that other readers never miss a row."""
        graph = Graph(self, run, self.log.events.head(run))

        def fold_again() -> None:
            self._register(run)
            with self.database().transaction(self.lock) as database:
                for part in run.slices_in(0, graph.seq):
                    self._folded_until(part, check=True)
                    for table in TABLES_BY_RUN:
                        database.run(f"DELETE FROM {table} WHERE rid = ? AND seq <= ?", part.rid, part.until)
                    self._fold(run, part, part.after, part.until)

        self._healing(None, fold_again)
        return graph

    def rows(self, graph: Graph, sql: str, *values: object, paged: bool = False) -> list[Any]:
        """Run a query on a graph: ?1 is its run, ?2 its seq, and the table `lineage` holds its slices."""

        def query() -> list[Any]:
            database = self._database
            if database is None or graph.run.rid not in self._lineages:
                self._catch_up(graph)
                database = self.database()
            return (database.page if paged else database.rows)(sql, graph.run.rid, graph.seq, *values)

        found: list[Any] = self._healing(graph, query)
        return found

    def write(self, graph: Graph, sql: str, rows: list[tuple[object, ...]]) -> None:
        def change() -> None:
            with self.database().transaction(self.lock) as database:
                self.require_unpurged(graph.run)
                database.run_many(sql, rows)

        self._healing(graph, change)

    def using_file(self, work: Callable[[], T]) -> T:
        """Run work on other derived data in this file. If it finds damage, it runs again on a new file."""
        if not self.is_in_memory and layout.inode(self._path) != self._inode:
            self.close()
        done: T = self._healing(None, work)
        return done

    def database(self) -> Database:
        if self._database is None and not self._open():
            with self.lock:
                if not self._open():
                    self._create()
        assert self._database is not None
        return self._database

    def discard(self) -> None:
        with self.lock:
            # Unless another process has already replaced the damaged file.
            if self._inode in (None, layout.inode(self._path)):
                layout.remove_database(self._path)
            self.close()

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
        self._database, self._inode, self.is_in_memory = None, None, False
        self._lineages.clear()

    def _healing(self, graph: Graph | None, action: Callable[[], Any]) -> Any:
        """Run an action. If it fails on this file, run it once more on a new one, and after that in memory."""
        if self._database and self._database.is_inherited:
            self.close()
        tries = 0
        while True:
            try:
                if graph and tries:
                    self._catch_up(graph)
                return action()
            except (StorageError, OSError, *UNREADABLE) as cause:
                is_ours = not isinstance(cause, StorageError) or self._path in cause.message
                is_nested = self._database and self._database.is_in_transaction
                if (tries := tries + 1) == 3 or is_nested or not is_ours or isinstance(cause, BrokenPipeError):
                    raise
                is_full = isinstance(cause, OSError) or (
                    isinstance(cause, StorageError) and "full" in (cause.hint or "")
                )
                self._replace(is_damaged=tries == 1 and not is_full)

    def _replace(self, is_damaged: bool) -> None:
        if is_damaged and os.access(os.path.dirname(self._path), os.W_OK):
            self.discard()
            return
        from activegraph_cli.db.create import lay_out

        self.close()
        self._database, self.is_in_memory = Database(self._path, "mode=memory"), True
        lay_out(self._database, (*_TABLES, _LINEAGES), LAYOUT_VERSION)

    def _open(self) -> bool:
        self._inode = layout.inode(self._path)
        if self._inode is None:
            return False
        try:
            self._database = database = Database.open(self._path, self._settings.tuning)
            if database.is_exclusive:
                raise StorageError(f"cannot write {self._path}", hint="is the disk full?")
            if (
                database.value("PRAGMA user_version") == LAYOUT_VERSION
                and database.value("SELECT identity FROM store") == self.log.identity
                and layout.inode(self._path) == self._inode  # or the side files just opened are another file's
            ):
                # A power cut may then lose the newest rows, with their watermark, and cannot damage the rest.
                database.set("synchronous", "normal")
                database.set("cache_size", -self._settings.cache_kb)
                database.run(_LINEAGES)
                return True
        except DamagedError:
            pass
        except StorageError:
            if layout.inode(self._path) == self._inode:  # or else an erasure has just removed it
                raise
        self.close()
        return False

    def _create(self) -> None:
        from activegraph_cli.db.create import create_file

        layout.remove_database(self._path)
        identify = lambda database: database.run("INSERT INTO store VALUES (?)", self.log.identity)  # noqa: E731
        create_file(self._path, _TABLES, LAYOUT_VERSION, identify)
        if not self._open():
            raise DamagedError(f"cannot open {self._path}, although it was just made")

    def _register(self, run: Run) -> None:
        database = self.database()
        if run.rid not in self._lineages:
            slices = [(run.rid, part.after, part.until, part.rid) for part in run.slices]
            database.run_many("INSERT INTO lineage VALUES (?, ?, ?, ?)", slices)
            self._lineages.add(run.rid)

    def _catch_up(self, graph: Graph) -> None:
        run = graph.run
        self._register(run)
        slices = run.slices_in(0, graph.seq)
        for part in slices:
            while self._folded_until(part, check=part is slices[-1]) < part.until:
                with self.database().transaction(self.lock):
                    after = self._folded_until(part, check=True)
                    if after < part.until:
                        self._fold(run, part, after, min(part.until, after + _EVENTS_PER_STEP))

    def _folded_until(self, part: Slice, check: bool) -> int:
        """The last seq of a slice that is folded in.

        `check` looks that event up in the log, which may have been put back to an older state.
        """
        mark = self.database().one("SELECT run_id, seq, ts_ms FROM watermarks WHERE rid = ?", part.rid)
        if mark is None:
            return part.after
        run_id, seq, ts_ms = mark
        if run_id != part.run_id or (check and self.log.events.time_at(part.rid, part.segment, seq) != ts_ms):
            raise DamagedError(f"{self._path} describes another log")
        return int(seq)

    def _fold(self, run: Run, part: Slice, after: int, until: int) -> None:
        from activegraph_cli.graph.fold import FOLDED_TYPES, Fold

        self.require_unpurged(run)
        database = self.database()
        fold = Fold(database, Graph(self, run, until), part.rid)
        for page in self.log.events.pages(run, after, until, FOLDED_TYPES):
            fold.apply(page)
            self.progress(page[-1].seq, part.until)
        fold.flush()
        database.run(
            "INSERT INTO watermarks VALUES (?1, ?2, ?3, ?4)"
            " ON CONFLICT DO UPDATE SET seq = ?3, ts_ms = ?4 WHERE seq < ?3",
            *(part.rid, part.run_id, until, self.log.events.time_at(part.rid, part.segment, until)),
        )

    def require_unpurged(self, run: Run) -> None:
        """Raise if the run was purged.

        Callers hold the lock, which erasure takes after it marks a run, so nothing erased is written again.
        """
        if self.log.runs.status(run) == "purged":
            raise PurgedError(f"run {run.id} was purged")
