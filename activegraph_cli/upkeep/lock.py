"""The lock that allows one upkeep job at a time. Writers and readers never take it, so they never wait for it."""

from __future__ import annotations

import os
from contextlib import contextmanager
from typing import TYPE_CHECKING

from activegraph_cli.db import layout, scratch
from activegraph_cli.log.sqlite import swap

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.log.sqlite.backend import SqliteLog
    from activegraph_cli.log.sqlite.files import Files


@contextmanager
def upkeep(log: SqliteLog) -> Iterator[Files]:
    if not log.exists:
        yield log.files
        return
    with log.files.lock("upkeep"):
        log.files.require_current()
        log.files.refresh()
        yield log.files


def remove_leftovers(files: Files) -> None:
    """Remove the files that killed jobs left.

    They take up room, and may hold the bytes of a run that is being erased.
    """
    scratch.remove_abandoned(files.folder)
    swap.remove_abandoned(files.folder)
    swap.finish(files.folder, files.settings.busy_timeout_s)
    states = dict(files.catalog.rows("SELECT seg_id, state FROM segments"))
    for name in os.listdir(files.folder):
        stem, _, suffix = name.partition(".db")
        seg_id = layout.segment_number(f"{stem}.db")
        state = states.get(seg_id)
        if suffix.startswith(".tmp") and (seg_id or f"{stem}.db" == layout.CATALOG):
            with files.lock():  # a rollover makes its file under this lock
                layout.remove(os.path.join(files.folder, name))
        elif (state == "dropped" and not suffix) or (state in ("sealed", "dropped") and suffix in layout.SIDE_SUFFIXES):
            layout.remove(os.path.join(files.folder, name))
