"""Moving sealed segments to S3, and keeping what is there in line with the catalog.

The order is: note where the objects will be, upload, read back, commit the state `archived`, free the local file.
So a cut at any point leaves a copy that the catalog names. The caller holds the upkeep lock, except for `archive`.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.db.database import Database
from activegraph_cli.errors import DamagedError, Error, as_error, require_extra
from activegraph_cli.log.model import now_ms
from activegraph_cli.log.sqlite import archived, rollups
from activegraph_cli.log.sqlite.archive_cache import Cache
from activegraph_cli.s3.objects import Objects
from activegraph_cli.upkeep import file_copies, seal
from activegraph_cli.upkeep.lock import upkeep

if TYPE_CHECKING:
    from activegraph_cli.log.sqlite.files import Files
    from activegraph_cli.s3.address import Address
    from activegraph_cli.session import Session

_DUE = """
SELECT seg_id, size_bytes FROM segments s WHERE state = 'sealed' AND ? >= (
  SELECT max(coalesce(ended_ms, started_ms)) FROM runs WHERE seg_id = s.seg_id AND status <> 'purged')
ORDER BY seg_id"""
_KEPT_RUNS = "SELECT rid, coalesce(fork_seq, 0) FROM runs WHERE seg_id = ? AND status <> 'purged'"


def archive(session: Session, to: Address, older_than_s: int | None, dry_run: bool) -> dict[str, object]:
    log = session.sqlite_log()
    cut_off_ms = now_ms() - 1000 * older_than_s if older_than_s else 1 << 62
    if dry_run:
        return _result(to, log.files.catalog.rows(_DUE, cut_off_ms)) | {"dry_run": True}
    require_extra("s3", "boto3")
    done: list[tuple[int, int]] = []
    with upkeep(log) as files:
        due = files.catalog.rows(_DUE, cut_off_ms)
        try:
            for seg_id in files.in_states("archived"):
                settle(files, seg_id)
            for seg_id, size in due:
                session.caller.progress(len(done), len(due))
                move(files, seg_id, archived.new_stem(to, seg_id))
                done.append((seg_id, size))
        except (Error, OSError) as cause:
            error = as_error(cause)
            error.result = _result(to, done) if done else None
            raise error from None
    return _result(to, done)


def _result(to: Address, segments: list[tuple[int, int]]) -> dict[str, object]:
    return {"to": str(to), "archived": [n for n, _ in segments], "freed_bytes": sum(size or 0 for _, size in segments)}


def move(files: Files, seg_id: int, stem: Address) -> None:
    """Upload a sealed segment, check the copy, mark it archived, and remove the local file."""
    objects, path = Objects(files.settings.aws), files.path(seg_id)
    objects.etags(stem)  # a wrong bucket fails here, before the catalog holds a place that could never be swept
    sweep(files, seg_id)
    # No purged run's bytes leave this machine, and `stats` will need no download.
    if rollups.read(files, seg_id) is None or seal.holds_purged_events(files, seg_id):
        seal.reseal(files, seg_id)
    if not file_copies.has_hash(path, file_hash := files.file_hash(seg_id)):
        raise DamagedError(f"cannot open {path}: it does not match its hash", hint="put back a backup's copy of it")
    ends = _ends(files, seg_id, files.segment(seg_id))
    with files.changing_catalog() as catalog:
        archived.note_stem(catalog, seg_id, stem)
        archived.note_upload(catalog, seg_id, file_hash)
    objects.send(path, archived.object_at(stem, file_hash), file_hash)
    with files.changing_catalog() as catalog:
        archived.note_ends(catalog, seg_id, ends)
        sql = "UPDATE segments SET state = 'archived', size_bytes = ?, run_count = ? WHERE seg_id = ?"
        catalog.run(sql, os.path.getsize(path), len(ends), seg_id)
    _free(files, seg_id)


def _ends(files: Files, seg_id: int, segment: Database) -> list[tuple[int, int, float]]:
    """The rid, the last seq and the cost of each run in the segment that is not purged."""
    end = "SELECT ?1, coalesce(max(seq), ?2), round(total(cost_usd), 10) FROM run_events WHERE rid = ?1"
    return [segment.one(end, rid, after) for rid, after in files.catalog.rows(_KEPT_RUNS, seg_id)]


def _free(files: Files, seg_id: int) -> None:
    layout.sync_wal(files.catalog.path)  # with AG_SYNC=normal, the commit might not outlive the file
    file_copies.remove_segment(files, seg_id)


def is_sound(files: Files, seg_id: int) -> bool:
    """Whether the object is there, and matches its hash. All of it is read."""
    stem, file_hash = archived.stem(files.catalog, seg_id), files.file_hash(seg_id)
    return stem is not None and Objects(files.settings.aws).has_hash(archived.object_at(stem, file_hash), file_hash)


def settle(files: Files, seg_id: int) -> None:
    """Resolve an archived segment that also has a local file: remove the file, or use it if the object is bad.

    There is such a file if a job was cut short, or if someone has put one back to mend the segment.
    """
    if files.state(seg_id) != "archived" or not os.path.exists(files.path(seg_id)):
        return
    if is_sound(files, seg_id):
        _free(files, seg_id)
    elif file_copies.has_hash(files.path(seg_id), files.file_hash(seg_id)):
        with files.changing_catalog() as catalog:
            catalog.run("UPDATE segments SET state = 'sealed' WHERE seg_id = ?", seg_id)
        files.forget(seg_id)


def holds_purged_runs(files: Files, seg_id: int) -> bool:
    """Whether a run has been purged since the segment's sealed file was written. Only the catalog is read."""
    written = files.catalog.value("SELECT run_count FROM segments WHERE seg_id = ?", seg_id)
    return bool(written != len(files.catalog.rows(_KEPT_RUNS, seg_id)))


def rewrite(files: Files, seg_id: int) -> int:
    """Give an archived segment a new object, without its purged runs. Returns how many blobs went."""
    cache, count = Cache(files.folder, files.settings), "SELECT count(*) FROM blobs"
    with file_copies.scratch(files.path(seg_id)) as path:
        # Hashed again, since a new hash would hide any damage to the cached copy.
        with cache.checked(files.catalog, seg_id) as cached, Database(cached, "immutable=1&mode=ro") as old:
            file_copies.copy_events(old, path, seal.purged_rids(files, seg_id))
            before = old.value(count)
        edition = seal.examined(files, seg_id, path)
        with Database(path, "mode=ro") as copy:
            ends, gone = _ends(files, seg_id, copy), before - copy.value(count)
        target = archived.object_of(files.catalog, seg_id, edition.file_hash)
        with files.changing_catalog() as catalog:
            archived.note_upload(catalog, seg_id, edition.file_hash)
        Objects(files.settings.aws).send(path, target, edition.file_hash)
        with files.changing_catalog() as catalog:
            seal.record(catalog, seg_id, "archived", edition)
            archived.note_ends(catalog, seg_id, ends)
    _free(files, seg_id)
    return int(gone)


def sweep(files: Files, seg_id: int) -> None:
    """Remove every copy of the segment from the cache and the bucket, except the one that the catalog names."""
    if not (stem := archived.stem(files.catalog, seg_id)):
        return
    kept = files.file_hash(seg_id) if files.state(seg_id) in ("archived", "quarantined") else None
    layout.sync_wal(files.catalog.path)
    Cache(files.folder, files.settings).discard(seg_id, but=kept)
    sent_to = [archived.object_at(stem, file_hash) for file_hash in archived.uploads(files.catalog, seg_id)]
    Objects(files.settings.aws).erase(
        stem, lambda key: not (kept and key == archived.object_at(stem, kept).key), sent_to
    )
    with files.changing_catalog() as catalog:
        (archived.forget_uploads if kept else archived.forget)(catalog, seg_id)


def tidy(files: Files, seg_id: int) -> None:
    """Finish a segment's move or sweep that was cut short. If none was, the server is not asked."""
    settle(files, seg_id)
    if files.state(seg_id) not in ("archived", "quarantined"):
        sweep(files, seg_id)
