"""Restoring: the backup is copied, the copy is checked, and only then is the store replaced."""

from __future__ import annotations

import os
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.db.database import Database
from activegraph_cli.db.locks import FileLock, lock_path
from activegraph_cli.errors import DamagedError, Error, InvalidError, SchemaError, StorageError, as_error
from activegraph_cli.log.sqlite import archived, swap
from activegraph_cli.log.sqlite.backend import SqliteLog
from activegraph_cli.log.sqlite.files import Files
from activegraph_cli.log.sqlite.fingerprint import check_version
from activegraph_cli.s3 import address
from activegraph_cli.s3.objects import Objects
from activegraph_cli.upkeep import archive, backup_manifest, file_copies, orphans
from activegraph_cli.upkeep.audit import Audit
from activegraph_cli.upkeep.migrate import migrate
from activegraph_cli.upkeep.remote_backup import RemoteBackup

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.session import Session


def restore(session: Session, src: str, force: bool, archive_to: address.Address | None = None) -> dict[str, object]:
    folder, timeout_s = session.folder, session.settings.busy_timeout_s
    if address.is_url(src):
        source = str(address.prefix(src))
    elif not os.path.isdir(source := os.path.abspath(src)):
        raise InvalidError(f"there is no backup in {src}: it is not a folder")
    elif os.path.realpath(source) == os.path.realpath(folder):
        raise InvalidError(f"{src} is the store itself", hint="--dir names the store to restore into")
    session.close()
    is_new = not os.path.exists(folder)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    try:
        _require_room(folder, force)
        layout.admit(folder, session.warn)
        with (
            FileLock(folder, orphans.LOCK, timeout_s),
            swap.staging(folder) as staged,
            _archiving(session, staged, archive_to) as arrived,
        ):
            names, counts = _checked_copy(session, source, staged, arrived)
            with FileLock(folder, "upkeep", timeout_s):
                left_behind = _archives_of(folder) - _archives_of(staged)
                orphans.note(folder, left_behind)
                swap.commit(folder, staged, names, timeout_s, lambda: _require_room(folder, force))
                # A resume would take what a killed attempt knows of the replaced store for a sign of lost events.
                layout.remove_scratch_files(folder, lambda _: True, (layout.ATTEMPT_PREFIX,))
    finally:
        if is_new:
            with suppress(OSError):
                names = os.listdir(folder)
                if set(names) <= {os.path.basename(lock_path(folder, orphans.LOCK)), layout.IGNORE_FILE}:
                    for name in names:
                        os.unlink(os.path.join(folder, name))
                os.rmdir(folder)  # only if it is still empty
    layout.sync(os.path.dirname(folder))
    if left_behind:
        starts = ", ".join(f"{stem}*" for stem in sorted(left_behind))
        session.warn(f"the replaced store's archived segments stay until the next erasure: {starts}")
    session.sqlite_log()  # which records where its segments now are
    return {"ok": True, "src": src, "dir": folder, **counts}


@contextmanager
def _archiving(session: Session, staged: str, to: address.Address | None) -> Iterator[Callable[[str], None]]:
    """Yield the function to call for each restored file that has matched its hash.

    With `to`, it archives each sealed segment at once, so that the disk need not hold them all.
    """
    made: list[address.Address] = []

    def arrived(name: str) -> None:
        if to and (seg_id := layout.segment_number(name)):
            with closing(Files(staged, session.settings, check=False)) as files:
                check_version(files.catalog)
                if files.state(seg_id) == "sealed":
                    made.append(archived.new_stem(to, seg_id))
                    orphans.note(session.folder, made[-1:])
                    archive.move(files, seg_id, made[-1])

    try:
        yield arrived
    except BaseException:
        # Once the swap has begun the staging folder is gone, and the objects may be the new store's.
        with suppress(Error):
            for stem in made if os.path.exists(staged) else ():
                Objects(session.settings.aws).erase(stem, lambda _: True)
        raise


def _archives_of(folder: str) -> set[address.Address]:
    with suppress(Error), Database(os.path.join(folder, layout.CATALOG)) as catalog:
        return set(archived.stems(catalog).values())
    return set()


def _require_room(folder: str, force: bool) -> None:
    # With the catalog gone and a swap under way, what was here is already lost.
    if force or (layout.holds_store(folder) and not os.path.exists(os.path.join(folder, layout.CATALOG))):
        return
    if any(name == layout.CATALOG or layout.segment_number(name) for name in os.listdir(folder)):
        raise InvalidError(f"{folder} already holds a store", hint="--force replaces it; --dir names another folder")


def _checked_copy(
    session: Session, source: str, staged: str, arrived: Callable[[str], None]
) -> tuple[list[str], dict[str, int]]:
    try:
        is_exact = (_download if address.is_url(source) else _copy)(session, source, staged, arrived)
        migrate(staged, session.settings, session.warn, dry_run=False)
        with closing(SqliteLog(staged, session.settings, lambda _: None)) as log:
            audit = Audit(log, session.caller.progress)
            for problem in audit.problems():
                # Hashes that match prove that the store had this fault itself, and there may be no better copy.
                if not is_exact and problem["kind"] != "quarantined":
                    raise DamagedError(str(problem["message"]))
                session.warn(str(problem["message"]).replace(staged, source))
            files = log.files
            for seg_id in files.in_states("sealed"):
                os.chmod(files.path(seg_id), 0o400)
            for seg_id in (*files.in_states("active", "draining", "sealing"), 0):
                file_copies.empty_wal(files, seg_id)
            kept = files.in_states("active", "draining", "sealing", "sealed")
        return [layout.CATALOG, *map(layout.segment_name, kept)], audit.counts()
    except (StorageError, SchemaError, OSError) as cause:
        error: Error = as_error(cause)
        if not error.message.startswith(("cannot copy", "cannot write")):  # else the fault is at our end
            error.message, error.hint = error.message.replace(staged, source), None
        raise error.at("nothing was restored") from None


def _download(session: Session, source: str, staged: str, arrived: Callable[[str], None]) -> bool:
    remote = RemoteBackup(session.settings, address.parse(source))
    if not (listed := remote.listed()):
        raise DamagedError(f"there is no backup in {source}: it has no {layout.MANIFEST}")
    for done, (name, file_hash) in enumerate(sorted(listed.hashes.items())):
        session.caller.progress(done, len(listed.hashes))
        remote.fetch(name, file_hash, os.path.join(staged, name))
        arrived(name)
    return True


def _copy(session: Session, source: str, staged: str, arrived: Callable[[str], None]) -> bool:
    """Copy a backup from a folder, which is only read. Returns whether it had hashes to check the files against."""
    folders = [source]
    if not os.path.exists(os.path.join(source, layout.CATALOG)):
        folders.append(os.path.join(source, layout.INCOMING))  # it was cut short after its commit
    paths = {name: os.path.join(place, name) for place in folders if os.path.isdir(place) for name in os.listdir(place)}
    listed = backup_manifest.read(paths[layout.MANIFEST]) if layout.MANIFEST in paths else None
    if listed is None:
        names = [layout.CATALOG, *filter(layout.segment_number, paths)]
        names += [f"{name}-wal" for name in names if f"{name}-wal" in paths]
    else:
        names = sorted(listed.hashes)  # the catalog comes first
    if missing := [name for name in names if name not in paths]:
        raise DamagedError(f"cannot open {os.path.join(source, missing[0])}: it is missing")
    for done, name in enumerate(names):
        session.caller.progress(done, len(names))
        found = file_copies.copy_bytes(paths[name], os.path.join(staged, name))
        if listed and found != listed.hashes[name]:
            raise DamagedError(f"cannot open {paths[name]}: it does not match its hash in {layout.MANIFEST}")
        if listed:
            arrived(name)
    if listed is None:
        session.warn(f"{source} has no {layout.MANIFEST}, so only its structure and its events' hashes can be checked")
    return listed is not None
