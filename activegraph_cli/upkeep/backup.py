"""A backup: a consistent store of its own, which replaces the one before it in one step."""

from __future__ import annotations

import os
import shutil
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from activegraph_cli.db import layout, scratch
from activegraph_cli.db.database import Database, new_database
from activegraph_cli.db.locks import FileLock
from activegraph_cli.errors import DamagedError, InvalidError, NotFoundError, PurgedError, SchemaError, StorageError
from activegraph_cli.log.sqlite import archived, swap
from activegraph_cli.log.sqlite.backend import SqliteLog
from activegraph_cli.log.sqlite.files import UNSEALED, record_paths
from activegraph_cli.s3 import address
from activegraph_cli.s3.objects import Objects
from activegraph_cli.upkeep import backup_manifest, file_copies
from activegraph_cli.upkeep.lock import upkeep
from activegraph_cli.upkeep.remote_backup import RemoteBackup

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.sqlite.files import Files
    from activegraph_cli.session import Session


def back_up(session: Session, dest: str) -> dict[str, object]:
    if not session.sqlite_log().exists:
        raise StorageError(f"cannot open {os.path.join(session.folder, layout.CATALOG)}: there is no store to back up")
    copy = _to_bucket(session, address.prefix(dest)) if address.is_url(dest) else _to_folder(session, dest)
    return {
        "dest": dest,
        "sealed_copied": copy.sealed_copied,
        "catalog_snapshot": True,
        "active_snapshot": copy.active,
        "draining_snapshots": copy.draining,
    }


def _to_folder(session: Session, dest: str) -> _Copy:
    log, folder, timeout_s = session.sqlite_log(), os.path.abspath(dest), session.settings.busy_timeout_s
    if os.path.commonpath([os.path.realpath(folder), store := os.path.realpath(session.folder)]) == store:
        raise InvalidError(f"{dest} is the store's own folder, or lies inside it")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    layout.admit(folder, lambda _: None)  # a network share is a fine place for a backup
    with upkeep(log) as files, FileLock(folder, "upkeep", timeout_s):
        swap.finish(folder, timeout_s)
        _check_destination(session, folder, log.identity)
        with swap.staging(folder) as staged:
            copy = _Copy(session, files, folder, staged)
            copy.make()
            backup_manifest.write(staged, backup_manifest.Manifest(log.identity, copy.hashes))
            swap.commit(folder, staged, [*copy.hashes, layout.MANIFEST], timeout_s)
    layout.sync(os.path.dirname(folder))
    return copy


def _to_bucket(session: Session, place: address.Address) -> _Copy:
    log, remote = session.sqlite_log(), RemoteBackup(session.settings, place)
    with upkeep(log) as files, _room_for_a_copy(files) as staged:
        remote.begin(log.identity, session.warn)
        copy = _CopyToBucket(session, files, remote, staged)
        copy.make()
        for name in filter(copy.hashes.__contains__, os.listdir(staged)):
            if not remote.has(name, copy.hashes[name]):
                remote.add(name, os.path.join(staged, name), copy.hashes[name])
        remote.commit(log.identity, copy.hashes, session.warn)
    return copy


def _room_for_a_copy(files: Files) -> AbstractContextManager[str]:
    """Beside the store, unless its disk cannot take one more segment."""
    size = sum(os.path.getsize(path) for path in (files.catalog.path, *map(files.path, files.in_states(*UNSEALED))))
    has_room = os.access(files.folder, os.W_OK) and shutil.disk_usage(files.folder).free > 2 * size
    return swap.staging(files.folder) if has_room else scratch.folder()


def _check_destination(session: Session, folder: str, identity: str) -> None:
    catalog_path, found = os.path.join(folder, layout.CATALOG), None
    with suppress(DamagedError):
        found = (earlier := backup_manifest.read(os.path.join(folder, layout.MANIFEST))) and earlier.store
    if not found and os.path.exists(catalog_path):
        with suppress(StorageError), Database(catalog_path, "immutable=1&mode=ro") as catalog:
            found = str(catalog.value("SELECT value FROM config WHERE key = 'created_ms'"))
        if found == identity:
            _refuse_if_written_to(session, folder)
    if found and found != identity:
        raise InvalidError(f"{folder} holds another store", hint="choose another folder, or remove that one first")


def _refuse_if_written_to(session: Session, folder: str) -> None:
    """Refuse to replace a former backup that has been used as a store, and has events that this store lacks."""
    with suppress(StorageError, SchemaError), closing(SqliteLog(folder, session.settings, lambda _: None)) as used:
        for summary in used.runs.summaries(None, None):
            if summary["last_seq"] and not _has_events_of(session.log, used, summary["run"], summary["last_seq"]):
                raise InvalidError(
                    f"{folder} has been written to: it has events of run {summary['run']} that this store lacks",
                    hint="choose another folder, or remove that one first",
                )


def _has_events_of(log: Log, other: Log, run_id: str, last_seq: int) -> bool:
    try:
        run = log.runs.get(run_id)
    except NotFoundError as error:
        return isinstance(error, PurgedError)
    theirs = other.events.at(other.runs.get(run_id), last_seq)
    return log.events.head(run) >= last_seq and log.events.at(run, last_seq).ts_ms == theirs.ts_ms


class _Copy:
    """Copies the store into a staging folder. The upkeep lock is held, so nothing is sealed or erased meanwhile."""

    def __init__(self, session: Session, files: Files, folder: str, staged: str) -> None:
        self.hashes: dict[str, bytes] = {}
        self.sealed_copied: list[int] = []
        self.draining: list[int] = []
        self.active = 0
        self._session = session
        self._files = files
        self._folder = folder
        self._staged = staged

    def make(self) -> None:
        catalog_path = os.path.join(self._staged, layout.CATALOG)
        self._snapshot_catalog_and_active()
        with Database(catalog_path) as catalog:
            listed = catalog.rows("SELECT seg_id, state, file_sha3 FROM segments WHERE state <> 'active' ORDER BY 1")
            for done, (seg_id, state, file_hash) in enumerate(listed):
                self._session.caller.progress(done, len(listed))
                if state in UNSEALED:
                    self._snapshot(self._files.segment(seg_id))
                    self.draining.append(seg_id)
                elif state in ("sealed", "archived", "quarantined") and self._copy_sealed(seg_id, state, file_hash):
                    catalog.run("UPDATE segments SET state = 'sealed' WHERE seg_id = ?", seg_id)
            catalog.run("BEGIN")
            # The draining segments were read later, and may use newer names.
            for table in ("event_types", "actors"):
                catalog.run_many(
                    f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", self._files.catalog.rows(f"SELECT * FROM {table}")
                )
            for seg_id in archived.stems(catalog):  # the objects stay this store's alone
                archived.forget(catalog, seg_id)
            record_paths(catalog, self._folder)
            catalog.run("COMMIT")
            catalog.run("PRAGMA wal_checkpoint(TRUNCATE)")  # closing would do it too, but would not say if it failed
        self.hashes[layout.CATALOG] = file_copies.sha256_of(catalog_path)

    def _snapshot_catalog_and_active(self) -> None:
        """Copy the catalog and the active segment as of one moment, at which no run is half started.

        Runs start only in the active segment, so none is left out.
        """
        files, reading = self._files, []
        try:
            with files.lock():
                self.active = files.active_id()
                for database in (files.catalog, files.segment(self.active)):
                    database.run("BEGIN")
                    reading.append(database)
                    database.run("PRAGMA user_version")
            while reading:
                self._snapshot(reading[0])
                reading.pop(0).run("COMMIT")
        finally:
            for database in reading:
                database.connection.rollback()

    def _snapshot(self, source: Database) -> None:
        name = os.path.basename(source.path)
        path = os.path.join(self._staged, name)
        with new_database(path) as copy:
            copy.overwrite_with(source)
        with Database(path, "immutable=1&mode=ro") as copy:
            file_copies.require_sound(copy, source.path)  # or a damaged file would replace its good backup
        self.hashes[name] = file_copies.sha256_of(path)

    def _copy_sealed(self, seg_id: int, state: str, file_hash: bytes) -> bool:
        name, source = layout.segment_name(seg_id), self._files.path(seg_id)
        if not self._has(name, file_hash):
            if state == "quarantined":
                self._session.warn(f"{source} is quarantined, and the backup has no sound copy of it")
                return False
            if state == "archived":
                self._add_archived(seg_id, file_hash)
            elif not self._add(name, source, file_hash):
                hint = "put back a sound copy, or set it aside with `active-graph verify-files --quarantine`"
                raise DamagedError(f"cannot open {source}: it does not match its hash", hint=hint)
            self.sealed_copied.append(seg_id)
        self.hashes[name] = file_hash
        return True

    def _has(self, name: str, file_hash: bytes) -> bool:
        return file_copies.has_hash(os.path.join(self._folder, name), file_hash)

    def _add(self, name: str, source: str, file_hash: bytes) -> bool:
        """Copy a sealed file into the backup. Returns False if it does not match its hash."""
        return file_copies.copy_bytes(source, os.path.join(self._staged, name), 0o400) == file_hash

    def _add_archived(self, seg_id: int, file_hash: bytes) -> None:
        """Download an archived segment. A backup that only pointed to the object would lose it at the next erasure."""
        source = archived.object_of(self._files.catalog, seg_id, file_hash)
        target = os.path.join(self._staged, layout.segment_name(seg_id))
        Objects(self._files.settings.aws).fetch(source, target, file_hash)


class _CopyToBucket(_Copy):
    """A copy to S3. Sealed files are sent at once, so the staging folder holds no more than one of them."""

    def __init__(self, session: Session, files: Files, remote: RemoteBackup, staged: str) -> None:
        super().__init__(session, files, files.folder, staged)
        self._remote = remote

    def _has(self, name: str, file_hash: bytes) -> bool:
        return self._remote.has(name, file_hash)

    def _add(self, name: str, source: str, file_hash: bytes) -> bool:
        if is_sound := file_copies.sha256_of(source) == file_hash:
            self._remote.add(name, source, file_hash)
        return is_sound

    def _add_archived(self, seg_id: int, file_hash: bytes) -> None:
        super()._add_archived(seg_id, file_hash)
        name = layout.segment_name(seg_id)
        self._remote.add(name, path := os.path.join(self._staged, name), file_hash)
        layout.remove(path)
