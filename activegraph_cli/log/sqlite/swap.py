"""Replacing all of a folder's store in one step, for backup and restore.

The new files are gathered in a staging folder, which is then renamed to `ag-incoming`. Removing the old catalog is
the commit: from then on whoever opens the store moves the files in, the new catalog last.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.db.database import Database
from activegraph_cli.db.locks import FileLock
from activegraph_cli.errors import BusyError, StorageError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

_STAGING_PREFIX = "ag-staging-"
# Names every file of the new store, those that stay as they are included.
_PLAN = "plan"


@contextmanager
def staging(folder: str) -> Iterator[str]:
    remove_abandoned(folder)
    path = tempfile.mkdtemp(prefix=_STAGING_PREFIX, suffix=".tmp", dir=folder)
    try:
        with FileLock(path, "staging", 0):
            yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def remove_abandoned(folder: str) -> None:
    for name in os.listdir(folder):
        if name.startswith(_STAGING_PREFIX):
            with suppress(BusyError, FileNotFoundError), FileLock(os.path.join(folder, name), "staging", 0):
                shutil.rmtree(os.path.join(folder, name))


def commit(
    folder: str, staged: str, names: Iterable[str], timeout_s: float, guard: Callable[[], None] | None = None
) -> None:
    """Replace the store by the staged files. The caller holds the folder's upkeep lock.

    `guard` runs first, under the catalog's lock, and may raise to prevent it.
    """
    with open(os.path.join(staged, _PLAN), "w", encoding="ascii") as plan:
        plan.write("\n".join(names))
    for name in (*os.listdir(staged), ""):
        layout.sync(os.path.join(staged, name))
    with FileLock(folder, 0, timeout_s), ExitStack() as held:
        if guard:
            guard()
        _settle(folder)
        for name in _stores_files(folder):
            if os.path.exists(os.path.join(folder, name + "-shm")):
                _keep_others_off(folder, name, timeout_s, held)
        os.rename(staged, os.path.join(folder, layout.INCOMING))
        layout.sync(folder)
        layout.remove(os.path.join(folder, layout.CATALOG))
        _move_in(folder)


def finish(folder: str, timeout_s: float) -> None:
    """Complete a swap that was committed, or clear away one that was not."""
    if os.path.exists(os.path.join(folder, layout.INCOMING)):
        with FileLock(folder, 0, timeout_s):
            _settle(folder)


def _settle(folder: str) -> None:
    if layout.inode(os.path.join(folder, layout.CATALOG)) is None and layout.holds_store(folder):
        _move_in(folder)
    elif os.path.exists(incoming := os.path.join(folder, layout.INCOMING)):
        shutil.rmtree(incoming)


def _keep_others_off(folder: str, name: str, timeout_s: float, held: ExitStack) -> None:
    """Wait for any write under way, and hold the file open, so that no closing process deletes a WAL by its name."""
    if seg_id := layout.segment_number(name):
        held.enter_context(FileLock(folder, seg_id, timeout_s))
    with suppress(StorageError):  # damage is the usual reason for a restore
        held.enter_context(Database(os.path.join(folder, name), "mode=rw", timeout_s)).run("PRAGMA user_version")


def _stores_files(folder: str) -> list[str]:
    fixed = (layout.CATALOG, layout.PROJECTION, layout.MANIFEST)
    return [name for name in sorted(os.listdir(folder)) if name in fixed or layout.segment_number(name)]


def _move_in(folder: str) -> None:
    incoming = os.path.join(folder, layout.INCOMING)
    with open(os.path.join(incoming, _PLAN), encoding="ascii") as plan:
        names = plan.read().split()
    layout.sync(folder)
    for name in _stores_files(folder):
        if name not in names:
            layout.remove_side_files(os.path.join(folder, name))
            layout.remove(os.path.join(folder, name))
    shutil.rmtree(os.path.join(folder, layout.FETCHED), ignore_errors=True)  # the old store's archived segments
    for name in sorted(names, key=lambda name: name == layout.CATALOG):
        if os.path.exists(os.path.join(incoming, name)):
            layout.remove_database(os.path.join(folder, name))
            layout.sync(folder)  # an old WAL must never meet the new file, nor the new catalog an old segment
            os.rename(os.path.join(incoming, name), os.path.join(folder, name))
    layout.sync(folder)
    shutil.rmtree(incoming)
