"""The open files of one store: its catalog, and the segments in use."""

from __future__ import annotations

import os

from activegraph_cli.db import layout
from activegraph_cli.db.database import Database
from activegraph_cli.db.locks import FileLock
from activegraph_cli.errors import BusyError, PurgedError, SchemaError, StorageError
from activegraph_cli.log.sqlite.fingerprint import BASH_PORT_SEGMENT, check_version, fingerprint, mismatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    from activegraph_cli.db.database import Transaction
    from activegraph_cli.log.model import Run
    from activegraph_cli.settings import Settings

    T = TypeVar("T")

# Each takes up to three descriptors, and macOS allows a process 256.
_MAX_OPEN_SEGMENTS = 16
# A file that was evicted from the cache takes up room while it is open. If none stayed open, a fork could thrash.
_MAX_OPEN_EVICTED = 2
# The keys that start with a tilde hold packs, archives, notes and snapshots, and sort last.
_CONFIG = "SELECT key, value FROM config WHERE key < '~'"
UNSEALED = ("active", "draining", "sealing")
LOCAL = (*UNSEALED, "sealed")
READABLE = (*LOCAL, "archived")


class Files:
    """The connections and locks of one store.

    Without `check`, any version of the format opens. Without `mend`, opening changes nothing.
    """

    def __init__(self, folder: str, settings: Settings, check: bool = True, mend: bool = True) -> None:
        self.folder = folder
        self.settings = settings
        self._locks: dict[int | str, FileLock] = {}
        self._segments: dict[int, tuple[Database, tuple[str, bytes | None]]] = {}  # least recently used first
        self._catalog_path = os.path.join(folder, layout.CATALOG)
        self.catalog_inode = layout.inode(self._catalog_path)
        if self.catalog_inode is None and layout.holds_store(folder):
            from activegraph_cli.log.sqlite import swap

            swap.finish(folder, settings.busy_timeout_s)
            self.catalog_inode = layout.inode(self._catalog_path)
        self._is_backup = layout.inode(os.path.join(folder, layout.MANIFEST)) is not None
        if self.catalog_inode is None:
            from activegraph_cli.log.sqlite.schema import empty_store, refuse_orphaned_segments

            refuse_orphaned_segments(folder)
            self.catalog, segment = empty_store()
            self._segments[1] = (segment, ("active", None))
            self.config = dict(self.catalog.rows(_CONFIG))
            return
        self.catalog = Database.open(self._catalog_path, settings.tuning)
        try:
            has_config = self.catalog.one("SELECT 1 FROM sqlite_schema WHERE name = 'config'")
            self.config = dict(self.catalog.rows(_CONFIG)) if has_config else {}
            if check:
                self._check_format(mend and not self._is_backup)
        except BaseException:
            self.close()
            raise

    def lock(self, name: int | str = 0) -> FileLock:
        """A segment's lock, a job's, or the catalog's."""
        if name not in self._locks:
            self._locks[name] = FileLock(self.folder, name, self.settings.busy_timeout_s)
        return self._locks[name]

    def changing_catalog(self) -> Transaction:
        return self.catalog.transaction(self.lock(), self.before_writing)

    def before_writing(self) -> None:
        """Check, under the file's lock, that the store was not replaced.

        A backup that is written to becomes a plain store.
        """
        self.require_current()
        if self._is_backup:
            layout.remove(os.path.join(self.folder, layout.MANIFEST))
            layout.sync(self.folder)
            self._is_backup = False

    def path(self, seg_id: int) -> str:
        return os.path.join(self.folder, layout.segment_name(seg_id))

    def active_id(self) -> int:
        seg_id: int | None = self.catalog.value("SELECT max(seg_id) FROM segments WHERE state = 'active'")
        if seg_id is None:
            raise StorageError(f"cannot open {self._catalog_path}: it lists no active segment")
        return seg_id

    def segment(self, seg_id: int) -> Database:
        entry = self._segments.pop(seg_id, None) or self._open_segment(seg_id)
        self._segments[seg_id] = entry
        return entry[0]

    def state(self, seg_id: int) -> str:
        return self._edition(seg_id)[0]

    def file_hash(self, seg_id: int) -> bytes:
        return self._edition(seg_id)[1] or b""

    def archived_end(self, rid: int, seg_id: int) -> tuple[int, float | None] | None:
        """An archived run's last seq and its cost, without a download."""
        if seg_id in self._segments or self.state(seg_id) != "archived":
            return None
        from activegraph_cli.log.sqlite.archived import end_of

        return end_of(self.catalog, seg_id, rid)

    def to_fetch(self, run: Run) -> list[int]:
        """A lineage's archived segments that are not open."""
        unopened = {part.segment for part in run.slices if part.segment not in self._segments}
        return [seg_id for seg_id in unopened if self.state(seg_id) == "archived"]

    def in_states(self, *states: str) -> list[int]:
        listed = self.catalog.rows("SELECT seg_id, state FROM segments ORDER BY seg_id")
        return [seg_id for seg_id, state in listed if state in states]

    def ask_each_segment(self, ask: Callable[[int], T]) -> Iterator[T]:
        """Call `ask` for each segment, newest first, passing over any that is dropped meanwhile."""
        for seg_id in reversed(self.in_states(*READABLE)):
            try:
                yield ask(seg_id)
            except PurgedError:
                continue

    def refresh(self) -> None:
        """Let go of segments that were sealed, rewritten or dropped since they were opened."""
        for seg_id, (_, opened_as) in list(self._segments.items()):
            if self._edition(seg_id) != opened_as:
                self.forget(seg_id)

    def forget(self, seg_id: int) -> None:
        if entry := self._segments.pop(seg_id, None):
            entry[0].close()

    @property
    def keeps_others_out(self) -> bool:
        return self.catalog.is_exclusive or any(database.is_exclusive for database, _ in self._segments.values())

    def is_current(self) -> bool:
        """False once the store has been created, replaced or deleted under this process."""
        return layout.inode(self._catalog_path) == self.catalog_inode

    def require_current(self) -> None:
        if not self.is_current():
            raise BusyError(f"the store in {self.folder} was replaced while this command ran", hint="try again")

    def close(self) -> None:
        for seg_id in list(self._segments):
            self.forget(seg_id)
        self.catalog.close()

    def _edition(self, seg_id: int) -> tuple[str, bytes | None]:
        """A segment's state and file hash, which change whenever its file is sealed, rewritten or dropped."""
        return self.catalog.one("SELECT state, file_sha3 FROM segments WHERE seg_id = ?", seg_id) or ("dropped", None)

    def _open_segment(self, seg_id: int) -> tuple[Database, tuple[str, bytes | None]]:
        edition = self._edition(seg_id)
        path, state = self.path(seg_id), edition[0]
        if state == "dropped":
            raise PurgedError(f"every run in segment {seg_id} was purged")
        if state not in READABLE:
            raise StorageError(f"cannot open {path}: the segment is {state}", hint="restore it from a backup")
        idle = [key for key, (database, _) in self._segments.items() if not database.is_in_transaction]
        if len(idle) >= _MAX_OPEN_SEGMENTS:
            self.forget(idle[0])
        try:
            # A sealed file never changes; a rewrite gives its name to a new one.
            options = "immutable=1&mode=ro" if state == "sealed" else "mode=rw"
            database = (
                self._fetch(seg_id) if state == "archived" else Database.open(path, self.settings.tuning, options)
            )
        except StorageError:
            if self._edition(seg_id) == edition:
                raise
            return self._open_segment(seg_id)
        if not self.is_current():  # the file may belong to the store that replaced this one
            database.close()
            self.require_current()
        return database, edition

    def _fetch(self, seg_id: int) -> Database:
        from activegraph_cli.log.sqlite.archive_cache import Cache

        evicted = [
            key
            for key, (database, (state, _)) in self._segments.items()
            if state == "archived" and layout.inode(database.path) is None
        ]
        for key in evicted[: 1 - _MAX_OPEN_EVICTED]:
            self.forget(key)
        return Cache(self.folder, self.settings).open(self.catalog, seg_id)

    def _check_format(self, mend: bool) -> None:
        check_version(self.catalog)
        if fingerprint(self.catalog) != self.config.get("catalog_schema_sha3"):
            raise mismatch("catalog", self.catalog)
        if (algorithm := self.config.get("file_hash_algo", "sha256")) != "sha256":
            raise SchemaError(f"the store's file_hash_algo is {algorithm}, and only sha256 is supported")
        active_id = self.active_id()
        active = self.segment(active_id)
        check_version(active)
        found = fingerprint(active)
        stale = found != self.config.get("segment_schema_sha3")
        if stale and found != BASH_PORT_SEGMENT:
            raise mismatch("segment", active)
        recorded = self.catalog.value("SELECT path FROM segments WHERE seg_id = ?", active_id)
        if mend and (stale or recorded != layout.recorded_path(self.folder, active_id)):
            self._mend(found)

    def _mend(self, segment_fingerprint: str) -> None:
        try:
            with self.changing_catalog() as catalog:
                catalog.run("UPDATE config SET value = ? WHERE key = 'segment_schema_sha3'", segment_fingerprint)
                record_paths(catalog, self.folder)
        except (StorageError, OSError):
            pass  # Only the Bash port needs this, so a full disk must not stop a read.


def record_paths(catalog: Database, folder: str) -> None:
    paths = [
        (layout.recorded_path(folder, seg_id), seg_id) for (seg_id,) in catalog.rows("SELECT seg_id FROM segments")
    ]
    catalog.run_many("UPDATE segments SET path = ? WHERE seg_id = ?", paths)
