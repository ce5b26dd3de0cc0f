"""Erasure: runs are marked purged in one transaction, and then each file that may hold their bytes is made anew.

Deleting rows is not enough, even with `secure_delete`: when SQLite moves a row between pages, the old copy stays in
the page's unused space. `config` notes each file that is still to do, so that `maintain` finishes after a crash.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.db import layout
from activegraph_cli.errors import Error, as_error
from activegraph_cli.log.model import NOTES_KEY, now_ms
from activegraph_cli.log.sqlite.files import READABLE
from activegraph_cli.log.sqlite.snapshots import erase_snapshots
from activegraph_cli.upkeep import archive, file_copies, orphans, seal
from activegraph_cli.upkeep.lock import remove_leftovers

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.sqlite.files import Files
    from activegraph_cli.session import Session

# Stands for the catalog and all derived data, among the numbers of the segments that are still to do.
REST = 0
_NOTE = "erasing:"


class Listed(NamedTuple):
    """A run as the catalog lists it."""

    rid: int
    id: str
    segment: int


def mark(catalog: Database, runs: Collection[Listed], segments: Iterable[int]) -> None:
    """Mark runs as purged, and note the files that are still to be cleaned."""
    catalog.run_many(
        "UPDATE runs SET status = 'purged', goal = '', tags = '[]', env = '{}', chain_seed = NULL,"
        " ended_ms = coalesce(ended_ms, max(started_ms, ?)) WHERE rid = ?",
        [(now_ms(), run.rid) for run in runs],
    )
    catalog.run_many("DELETE FROM config WHERE key = ?", [(f"{NOTES_KEY}{run.rid}",) for run in runs])
    erase_snapshots(catalog, [run.rid for run in runs])
    catalog.run_many("INSERT OR IGNORE INTO config VALUES (?, 1)", [(f"{_NOTE}{n}",) for n in (REST, *segments)])


def unfinished(files: Files) -> list[int]:
    keys = files.catalog.rows("SELECT key FROM config WHERE key GLOB ?", f"{_NOTE}*")
    return sorted(int(key.removeprefix(_NOTE)) for (key,) in keys)


def stored_events(files: Files, rid: int, seg_id: int) -> int:
    if files.state(seg_id) not in READABLE:
        return 0
    return int(files.segment(seg_id).value("SELECT count(*) FROM run_events WHERE rid = ?", rid))


def holds_purged_events(files: Files, seg_id: int) -> bool:
    if files.state(seg_id) == "archived":
        return archive.holds_purged_runs(files, seg_id)
    return seal.holds_purged_events(files, seg_id)


def clean_segment(files: Files, seg_id: int) -> int:
    """Remove the purged runs' bytes from every copy of a segment. Returns how many blobs went."""
    archive.settle(files, seg_id)
    blobs = _write_anew(files, seg_id)
    archive.sweep(files, seg_id)  # a sealed segment too may have a copy there, from an upload that was cut
    return blobs


def _write_anew(files: Files, seg_id: int) -> int:
    state = files.state(seg_id)
    if state == "dropped":
        return 0
    if state == "archived":
        return archive.rewrite(files, seg_id) if holds_purged_events(files, seg_id) else 0
    if state in ("active", "draining"):
        return _clean_unsealed(files, seg_id)
    before = _blobs(files, seg_id)
    if state == "sealing" or holds_purged_events(files, seg_id):
        seal.reseal(files, seg_id)
    return before - _blobs(files, seg_id)


def _blobs(files: Files, seg_id: int) -> int:
    return int(files.segment(seg_id).value("SELECT count(*) FROM blobs"))


def _clean_unsealed(files: Files, seg_id: int) -> int:
    with file_copies.scratch(files.path(seg_id)) as copy, files.lock(seg_id):
        before = _blobs(files, seg_id)
        file_copies.copy_events(files.segment(seg_id), copy, seal.purged_rids(files, seg_id))
        file_copies.overwrite(files.segment(seg_id), copy)
        gone = before - _blobs(files, seg_id)
    file_copies.empty_wal(files, seg_id)
    return gone


def clean_rest(session: Session, files: Files) -> None:
    """Remove the purged runs' bytes from all but the segments: the projection, scratch files and the catalog."""
    session.projection.close()
    session.projection.discard()
    layout.remove_scratch_files(files.folder, lambda run_id: _status(files, run_id) == "purged")
    remove_leftovers(files)
    with file_copies.scratch(files.catalog.path) as copy, files.lock():
        file_copies.compact(files.catalog, copy)
        file_copies.overwrite(files.catalog, copy)
    file_copies.empty_wal(files, REST)
    layout.sync(files.folder)
    orphans.erase(files)


def _status(files: Files, run_id: str) -> object:
    return files.catalog.value("SELECT status FROM runs WHERE run_id = ?", run_id)


def finish(session: Session, files: Files, segments: Iterable[int]) -> int:
    """Clean those segments and the rest, each even if another fails. Returns how many blobs went."""
    blobs = 0
    faults: list[Error] = []
    # The rest comes last, since a sealed segment's roll-ups name its models and tools.
    for seg_id in (*sorted(set(segments) - {REST}), REST):
        try:
            if seg_id == REST:
                clean_rest(session, files)
            else:
                blobs += clean_segment(files, seg_id)
            if not (seg_id == REST and faults):
                with files.changing_catalog() as catalog:
                    catalog.run("DELETE FROM config WHERE key = ?", f"{_NOTE}{seg_id}")
        except (Error, OSError) as cause:
            faults.append(as_error(cause))
    if faults:
        raise faults[0].at("the erasure is not complete, and bytes remain until this command is run again")
    return blobs
