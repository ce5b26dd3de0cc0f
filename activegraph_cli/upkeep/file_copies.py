"""Making clean copies of a store's files, and putting them in place. All of it streams."""

from __future__ import annotations

import hashlib
import os
from contextlib import contextmanager
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.db.create import lay_out
from activegraph_cli.db.database import Database, new_database, uri
from activegraph_cli.db.locks import polls
from activegraph_cli.errors import BusyError, DamagedError, StorageError
from activegraph_cli.jsontext import dumps
from activegraph_cli.log.sqlite import schema
from activegraph_cli.log.sqlite.fingerprint import FORMAT_VERSION

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.log.sqlite.files import Files

_CHUNK_BYTES = 1 << 20
_COPY_CACHE_KB = 24 << 10
_CHECKPOINT_PATIENCE_MS = 20


@contextmanager
def scratch(path: str) -> Iterator[str]:
    """A temporary name beside a file, for building its replacement. Whatever is left there is removed."""
    temporary = path + ".tmp"
    layout.remove_database(temporary)
    try:
        yield temporary
    finally:
        layout.remove_database(temporary)


def sha256_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def has_hash(path: str, expected: bytes | None) -> bool:
    try:
        return sha256_of(path) == expected
    except OSError:
        return False


def copy_bytes(source: str, target: str, mode: int = 0o600) -> bytes:
    """Copy a file to a new one, and return the SHA-256 of what was copied."""
    digest = hashlib.sha256()
    with open(source, "rb") as old:
        try:
            with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as new:
                while chunk := old.read(_CHUNK_BYTES):
                    digest.update(chunk)
                    new.write(chunk)
        except OSError as cause:
            raise StorageError(f"cannot copy {source} to {target}: {cause.strerror}") from cause
    return digest.digest()


def compact(source: Database, target: str) -> None:
    """Write a compact copy of a database. A plain VACUUM would build its copy in memory."""
    layout.create_empty(target)
    source.run("VACUUM INTO ?", uri(target, "mode=rw"))


def copy_events(source: Database, target: str, without: Iterable[int], statements: Iterable[str] | None = None) -> None:
    """Write a new segment without the runs whose rids are in `without`, and without their blobs.

    `statements` gives it another layout.
    """
    with new_database(target) as copy:
        page_size = source.value("PRAGMA page_size")
        lay_out(copy, statements or schema.statements_of(source), FORMAT_VERSION, page_size)
        copy.run(f"PRAGMA cache_size = -{_COPY_CACHE_KB}")
        copy.run("PRAGMA ignore_check_constraints = ON")  # a fault in another run must not stop an erasure
        copy.run("ATTACH ? AS old", uri(source.path, "mode=ro"))
        columns = ", ".join(name for name in columns_of(copy) if name in columns_of(source))
        copy.run("BEGIN")
        copy.run(
            f"INSERT INTO main.run_events ({columns}) SELECT {columns} FROM old.run_events"
            " WHERE rid NOT IN (SELECT value FROM json_each(?))",
            dumps(list(without)),
        )
        copy.run(
            "INSERT INTO main.blobs (hash, sz, body) SELECT b.hash, b.sz, b.body FROM main.run_events e"
            " CROSS JOIN old.blobs b ON b.hash = e.body_ref WHERE true ON CONFLICT DO NOTHING"
        )
        copy.run("COMMIT")


def columns_of(segment: Database) -> list[str]:
    return [name for (name,) in segment.rows("SELECT name FROM pragma_table_info('run_events', 'main')")]


def integrity_fault(database: Database) -> str | None:
    try:
        found = database.value("PRAGMA integrity_check(1)")
    except DamagedError as damage:
        return damage.message.rpartition(": ")[2]
    return None if found == "ok" else str(found).rpartition("\n")[2]


def require_sound(copy: Database, original: str) -> None:
    if fault := integrity_fault(copy):
        raise DamagedError(f"cannot open {original}: it is damaged: {fault}", hint="restore it from a backup")


def overwrite(live: Database, copy_path: str) -> None:
    """Replace a database's content through SQLite, since other processes may have it open.

    The caller holds its lock.
    """
    with Database(copy_path, "mode=ro") as copy:
        live.overwrite_with(copy)


def remove_segment(files: Files, seg_id: int) -> None:
    """Close a segment's local file, and remove it durably."""
    files.forget(seg_id)
    layout.remove_database(files.path(seg_id))
    layout.sync(files.folder)


def empty_wal(files: Files, seg_id: int) -> None:
    """Empty a segment's WAL, or with 0 the catalog's. Writers get their turns while this waits for a reader."""
    database = files.segment(seg_id) if seg_id else files.catalog
    usual_ms = database.value("PRAGMA busy_timeout")
    database.run(f"PRAGMA busy_timeout = {_CHECKPOINT_PATIENCE_MS}")
    try:
        for _ in polls(files.settings.busy_timeout_s, longest_pause_s=0.1):
            with files.lock(seg_id):
                if not database.value("PRAGMA wal_checkpoint(TRUNCATE)"):
                    return
    finally:
        database.run(f"PRAGMA busy_timeout = {usual_ms}")
    raise BusyError(f"another process is in the middle of reading {database.path}", hint="try again when it is done")
