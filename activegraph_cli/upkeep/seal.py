"""Sealing a segment, rewriting it without its purged runs, and dropping it. The caller holds the upkeep lock."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.db import layout
from activegraph_cli.db.database import Database
from activegraph_cli.errors import DamagedError, InvalidError
from activegraph_cli.log.model import now_ms
from activegraph_cli.log.sqlite import rollups, vocabulary
from activegraph_cli.log.sqlite.usage import segment_usage
from activegraph_cli.upkeep import file_copies

if TYPE_CHECKING:
    from activegraph_cli.log.sqlite.backend import SqliteLog
    from activegraph_cli.log.sqlite.files import Files
    from activegraph_cli.log.usage import Usage


class Edition(NamedTuple):
    """What the catalog records about one version of a sealed segment's file."""

    size: int
    file_hash: bytes
    usage: Usage


def live_runs(log: SqliteLog, seg_id: int) -> list[str]:
    """The ids of a segment's live runs. A run whose end never reached the catalog is mended on the way."""
    sql = "SELECT run_id FROM runs WHERE seg_id = ? AND status = 'live' ORDER BY rid"
    for (run_id,) in log.files.catalog.rows(sql, seg_id):
        log.runs.record_end(log.runs.get(run_id))
    return [run_id for (run_id,) in log.files.catalog.rows(sql, seg_id)]


def purged_rids(files: Files, seg_id: int) -> list[int]:
    return [rid for (rid,) in files.catalog.rows("SELECT rid FROM runs WHERE seg_id = ? AND status = 'purged'", seg_id)]


def holds_purged_events(files: Files, seg_id: int) -> bool:
    probe = "SELECT 1 FROM run_events WHERE rid = ? LIMIT 1"
    return any(files.segment(seg_id).one(probe, rid) for rid in purged_rids(files, seg_id))


def seal_if_ready(log: SqliteLog, seg_id: int) -> bool:
    if live_runs(log, seg_id):
        return False
    reseal(log.files, seg_id)
    return True


def seal_one(log: SqliteLog, seg_id: int) -> None:
    state = log.files.catalog.value("SELECT state FROM segments WHERE seg_id = ?", seg_id)
    if state is None:
        raise InvalidError(f"there is no segment {seg_id}")
    if state not in ("draining", "sealing", "sealed"):
        raise InvalidError(f"segment {seg_id} is {state}, and only a draining one can be sealed")
    if state != "sealed" and not seal_if_ready(log, seg_id):
        live = live_runs(log, seg_id)
        raise InvalidError(f"segment {seg_id} has live runs: {', '.join(live[:5])}", hint="`run-end` ends a run")


def reseal(files: Files, seg_id: int) -> None:
    """Give a segment without live runs a new file: compact, and without its purged runs."""
    path = files.path(seg_id)
    state, recorded = files.catalog.one("SELECT state, file_sha3 FROM segments WHERE seg_id = ?", seg_id)
    segment = files.segment(seg_id)
    if state == "sealed" and not file_copies.has_hash(path, recorded):  # a new hash would hide the damage
        raise DamagedError(f"cannot open {path}: it does not match its hash", hint="put back a backup's copy of it")
    with file_copies.scratch(path) as copy:
        if purged := purged_rids(files, seg_id):
            file_copies.copy_events(segment, copy, purged)
        else:
            file_copies.compact(segment, copy)
        install_sealed(files, seg_id, copy)


def install_sealed(files: Files, seg_id: int, copy_path: str) -> None:
    """Put a copy in the place of a segment's file, and record it as sealed.

    In between the state is `sealing`, which means that the file may be the old one or the new, and has no known hash.
    """
    path, edition = files.path(seg_id), examined(files, seg_id, copy_path)
    os.chmod(copy_path, 0o400)
    if files.state(seg_id) != "sealed":
        file_copies.empty_wal(files, seg_id)
    with files.changing_catalog() as catalog:
        catalog.run("UPDATE segments SET state = 'sealing' WHERE seg_id = ?", seg_id)
    files.forget(seg_id)
    layout.remove_side_files(path)
    layout.publish(copy_path, path)
    layout.remove_side_files(path)  # a reader may have opened the old file meanwhile
    with files.changing_catalog() as catalog:
        record(catalog, seg_id, "sealed", edition)


def examined(files: Files, seg_id: int, copy_path: str) -> Edition:
    with Database(copy_path, "mode=ro") as copy:
        file_copies.require_sound(copy, files.path(seg_id))
        usage = segment_usage(files, vocabulary.event_types(files), seg_id, copy)
    return Edition(os.path.getsize(copy_path), file_copies.sha256_of(copy_path), usage)


def record(catalog: Database, seg_id: int, state: str, edition: Edition) -> None:
    rollups.write(catalog, seg_id, edition.usage)
    catalog.run(
        "UPDATE segments SET state = ?6, sealed_ms = coalesce(sealed_ms, ?2), size_bytes = ?3,"
        " file_sha3 = ?4, event_count = ?5,"
        " run_count = (SELECT count(*) FROM runs WHERE seg_id = ?1 AND status <> 'purged') WHERE seg_id = ?1",
        *(seg_id, now_ms(), edition.size, edition.file_hash, edition.usage.total().n, state),
    )


def update_rollups(files: Files, seg_id: int) -> None:
    """Count a segment again if its roll-ups lack figures, so that `stats` need not open it each time."""
    if rollups.are_outdated(files.catalog, seg_id):
        usage = segment_usage(files, vocabulary.event_types(files), seg_id, files.segment(seg_id))
        with files.changing_catalog() as catalog:
            rollups.write(catalog, seg_id, usage)


def drop_if_purged(files: Files, seg_id: int) -> bool:
    if files.catalog.one("SELECT 1 FROM runs WHERE seg_id = ? AND status <> 'purged' LIMIT 1", seg_id):
        return False
    with files.changing_catalog() as catalog:
        catalog.run("UPDATE segments SET state = 'dropped' WHERE seg_id = ?", seg_id)
        catalog.run("DELETE FROM seg_stats WHERE seg_id = ?", seg_id)
    file_copies.remove_segment(files, seg_id)
    return True
