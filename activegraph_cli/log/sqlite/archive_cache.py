"""The cache of archived segments. A file gets its name there only once it has matched its hash.

A segment's lock in that folder is held to fetch, open or remove its copy. So two readers fetch it once, and no
download of an old edition can end after an erasure has emptied the cache.
"""

from __future__ import annotations

import hashlib
import os
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.db.database import Database
from activegraph_cli.db.locks import FileLock
from activegraph_cli.errors import BusyError, DamagedError, StorageError
from activegraph_cli.log.sqlite import archived

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.settings import Settings

REPAIR_HINT = "put a backup's copy of the segment in the store's folder, and run `active-graph verify-files`"
_EDITION = "SELECT file_sha3, size_bytes FROM segments WHERE seg_id = ? AND state = 'archived'"


class Cache:
    """The local copies of archived segments, in `ag-fetched`, within AG_ARCHIVE_CACHE_BYTES."""

    def __init__(self, store: str, settings: Settings) -> None:
        self._folder = os.path.join(store, layout.FETCHED)
        self._settings = settings

    def path(self, seg_id: int, file_hash: bytes) -> str:
        return os.path.join(self._folder, f"{layout.segment_name(seg_id)}.{file_hash.hex()}")

    def open(self, catalog: Database, seg_id: int, afresh: bool = False) -> Database:
        with self._lock(seg_id, self._settings.busy_timeout_s):
            if not (edition := catalog.one(_EDITION, seg_id)):
                raise StorageError(f"cannot open segment {seg_id}: it has just left the archive", hint="try again")
            file_hash, size = edition
            path = self.path(seg_id, file_hash)
            if afresh or not os.path.exists(path) or os.path.getsize(path) != size:
                self._fetch(catalog, seg_id, file_hash, size)
            os.utime(path)
            return Database.open(path, self._settings.tuning, "immutable=1&mode=ro")

    @contextmanager
    def checked(self, catalog: Database, seg_id: int) -> Iterator[str]:
        """Give the path of a copy that matches its hash, and keep it in place meanwhile.

        The caller holds the upkeep lock.
        """
        with self._lock(seg_id, self._settings.busy_timeout_s):
            file_hash, size = catalog.one(_EDITION, seg_id)
            if not self.is_sound(seg_id, file_hash):
                self._fetch(catalog, seg_id, file_hash, size)
            yield self.path(seg_id, file_hash)

    def is_sound(self, seg_id: int, file_hash: bytes) -> bool:
        with suppress(FileNotFoundError), open(self.path(seg_id, file_hash), "rb") as file:
            return hashlib.file_digest(file, "sha256").digest() == file_hash
        return False

    def discard(self, seg_id: int, but: bytes | None = None) -> None:
        with self._lock(seg_id, self._settings.busy_timeout_s):
            for owner, path, _ in self._entries():
                if owner == seg_id and not (but and path == self.path(seg_id, but)):
                    layout.remove(path)
            layout.sync(self._folder)

    def trim(self, room_bytes: int = 0, sparing: int = 0) -> None:
        """Make room by removing the least recently opened copies. A process that has one open can still read it."""
        entries = [entry for entry in self._entries() if entry[0] != sparing]
        excess = room_bytes + sum(status.st_size for *_, status in entries) - self._settings.archive_cache_bytes
        for seg_id, path, status in sorted(entries, key=lambda entry: entry[2].st_mtime_ns):
            if excess > 0 or path.endswith(".tmp"):
                with suppress(BusyError), self._lock(seg_id, 0):
                    layout.remove(path)
                    excess -= status.st_size

    def _fetch(self, catalog: Database, seg_id: int, file_hash: bytes, size: int) -> None:
        from activegraph_cli.s3.objects import Objects

        source, objects = archived.object_of(catalog, seg_id, file_hash), Objects(self._settings.aws)
        self.trim(size, sparing=seg_id)
        temporary = os.path.join(self._folder, f"{layout.segment_name(seg_id)}.tmp")
        layout.remove(temporary)
        try:
            objects.fetch(source, temporary, file_hash)
            layout.publish(temporary, self.path(seg_id, file_hash))
        except DamagedError as damage:
            damage.hint = REPAIR_HINT
            raise
        finally:
            layout.remove(temporary)
        self.trim(size, sparing=seg_id)  # others may have been fetched meanwhile

    def _entries(self) -> list[tuple[int, str, os.stat_result]]:
        entries = []
        for name in os.listdir(self._folder) if os.path.isdir(self._folder) else ():
            if seg_id := layout.segment_number(name.rpartition(".")[0]):
                with suppress(FileNotFoundError):
                    entries.append((seg_id, path := os.path.join(self._folder, name), os.stat(path)))
        return entries

    def _lock(self, seg_id: int, timeout_s: float) -> FileLock:
        with suppress(FileExistsError):
            os.mkdir(self._folder, 0o700)
        return FileLock(self._folder, seg_id, timeout_s)
