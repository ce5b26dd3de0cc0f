"""Migrating a store from format 1 or 2 to format 3. Each file changes in one step, the catalog last."""

from __future__ import annotations

from contextlib import closing
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.db.database import Database
from activegraph_cli.errors import SchemaError
from activegraph_cli.log.model import TYPE_IDS
from activegraph_cli.log.sqlite import schema
from activegraph_cli.log.sqlite.files import LOCAL, Files
from activegraph_cli.log.sqlite.fingerprint import FORMAT_VERSION, check_version, fingerprint, format_version
from activegraph_cli.log.sqlite.runs import SqliteRuns
from activegraph_cli.log.validate import is_text, ordinal
from activegraph_cli.upkeep import file_copies, seal
from activegraph_cli.upkeep.audit import matches_hash

if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.settings import Settings

_SINCE_VERSION_2 = {"req_hash", "obj_kind", "obj_n"}
_TO_FILL = """
SELECT rid, seq, tid, caused_by, unhex(ctx ->> '$.request_hash'),
  iif(tid IN (7, 9), NULL, coalesce(payload, (SELECT body FROM blobs WHERE blobs.hash = body_ref))
    ->> iif(tid = 10, '$.id', '$.frame')), NULL
FROM run_events WHERE (rid, seq) > (?, ?) AND +tid IN (7, 9, 10, 15) ORDER BY rid, seq"""


def migrate(folder: str, settings: Settings, warn: Callable[[str], None], dry_run: bool) -> dict[str, object]:
    with closing(Files(folder, settings, check=False)) as files:
        oldest = min(_versions(files).values()) if layout.holds_store(folder) else FORMAT_VERSION
        result: dict[str, object] = {"from": oldest, "to": FORMAT_VERSION, "migrated": False}
        if oldest == FORMAT_VERSION:
            return result | {"reason": "already current"}
        if dry_run:
            return result | {"dry_run": True}
        with files.lock("upkeep"):
            files.before_writing()
            files.refresh()
            for seg_id, version in _versions(files).items():
                # A crash may have left a new file whose hash is not yet in the catalog.
                if seg_id and (version < FORMAT_VERSION or files.state(seg_id) == "sealing"):
                    _migrate_segment(files, seg_id, version, warn)
            _migrate_catalog(files)
    return result | {"migrated": True}


def _versions(files: Files) -> dict[int, int]:
    """Each file's format version, by segment, with the catalog's under 0."""
    versions = {}
    for seg_id in (0, *files.in_states(*LOCAL)) if format_version(files.catalog) <= FORMAT_VERSION else (0,):
        database = files.segment(seg_id) if seg_id else files.catalog
        versions[seg_id] = version = format_version(database)
        if version > FORMAT_VERSION:
            check_version(database)
        if version < 1:
            raise SchemaError(f"{database.path} has user_version={version}, which migrate does not know")
        if seg_id and not _SINCE_VERSION_2.issubset(file_copies.columns_of(database)):
            versions[seg_id] = 1
    return versions


def _migrate_segment(files: Files, seg_id: int, version: int, warn: Callable[[str], None]) -> None:
    path, state = files.path(seg_id), files.state(seg_id)
    if state == "sealed" and not matches_hash(files, seg_id):
        file_copies.require_sound(files.segment(seg_id), path)
        warn(f"{path} did not match its recorded hash; SQLite finds it sound, and it gets a new one")
    with file_copies.scratch(path) as copy_path:
        # No lock is needed yet: neither tool writes to a store that has an older version.
        file_copies.copy_events(files.segment(seg_id), copy_path, seal.purged_rids(files, seg_id), schema.SEGMENT)
        if version == 1:
            with Database(copy_path) as copy:
                _fill_columns(files, copy)
        if state in ("sealed", "sealing"):
            seal.install_sealed(files, seg_id, copy_path)
            return
        with files.lock(seg_id):
            file_copies.overwrite(files.segment(seg_id), copy_path)
            files.segment(seg_id).run("PRAGMA journal_mode = WAL")


def _fill_columns(files: Files, copy: Database) -> None:
    """Fill in the columns that format 1 lacks: `req_hash`, and the id index that `log/objects.py` describes."""
    runs, run, rid, seq = SqliteRuns(files), None, 0, 0
    counters: dict[str, int] = {}
    copy.run("PRAGMA journal_mode = OFF")
    copy.run("PRAGMA ignore_check_constraints = ON")
    copy.run("BEGIN")
    while page := copy.page(_TO_FILL, rid, seq):
        for rid, seq, tid, caused_by, req_hash, name, _ in page:
            if run is None or run.rid != rid:
                run_id = files.catalog.value("SELECT run_id FROM runs WHERE rid = ?", rid)
                run, counters = runs.get(run_id) if run_id else None, {}
            place = _index_entry(tid, name, counters) if is_text(name) else (None, None)
            if tid not in (TYPE_IDS["llm.responded"], TYPE_IDS["tool.responded"]):
                req_hash = None  # noqa: PLW2901
            elif len(req_hash or b"") != 32:
                cause = run.slices_in(caused_by - 1, caused_by) if run and caused_by else []
                sql = "SELECT hash FROM run_events WHERE rid = ? AND seq = ?"
                req_hash = cause and files.segment(cause[0].segment).value(sql, cause[0].rid, caused_by) or None  # noqa: PLW2901, RUF021
            sql = "UPDATE run_events SET req_hash = ?, obj_kind = ?, obj_n = ? WHERE rid = ? AND seq = ?"
            copy.run(sql, req_hash, *place, rid, seq)
    copy.run("COMMIT")


def _index_entry(tid: int, name: str, counters: dict[str, int]) -> tuple[str | None, int | None]:
    if tid == TYPE_IDS["frame.opened"]:
        return ("", numbered[1]) if (numbered := ordinal(f"f#{name[1:]}")) else (None, None)
    place = ordinal(name)
    if place and place[1] > counters.get(place[0], 0):
        counters[place[0]] = place[1]
        return place
    return name, 1


def _migrate_catalog(files: Files) -> None:
    with files.changing_catalog() as catalog:
        if not catalog.one("SELECT 1 FROM sqlite_schema WHERE name = 'behaviors'"):
            catalog.run(schema.BEHAVIORS_TABLE)
        config = {
            "catalog_schema_sha3": fingerprint(catalog),
            "segment_schema_sha3": fingerprint(files.segment(files.active_id())),
            "file_hash_algo": "sha256",
        }
        catalog.run_many("INSERT OR REPLACE INTO config VALUES (?, ?)", config.items())
        catalog.run(f"PRAGMA user_version = {FORMAT_VERSION}")
