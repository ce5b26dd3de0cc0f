"""Noticing that the store has lost what a killed attempt wrote.

After a kill, a file's newest commits are only in its WAL. SQLite takes a damaged frame there for a torn write, and
drops it and all later ones in silence. What remains is a sound, shorter log. But the attempt's scratch database is
still there too, and knows how far the script had come.
"""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.db.database import Database
from activegraph_cli.errors import UNREADABLE, DamagedError, Error
from activegraph_cli.jsontext import fields_in, whole_in
from activegraph_cli.steps.notes import notes_of

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_PROGRESS = "SELECT fields, max(position, (SELECT coalesce(max(seq), 0) FROM tries)) FROM header, progress"


def require_no_lost_commits(session: Session, run: Run) -> None:
    """Raise DamagedError if a killed attempt at the run wrote what the store no longer has."""
    log = session.log
    start, end = os.path.basename(layout.attempt_path("", run.id, "*")).split("*")
    for name in () if log.is_shared else os.listdir(session.folder):
        path = os.path.join(session.folder, name)
        if not (name.startswith(start) and name.endswith(end) and (progress := _progress_in(path))):
            continue
        number, reached = progress
        if reached > (head := log.events.head(run)):
            lost = f"its events end at seq {head}, and its last attempt had come to seq {reached}"
        elif number not in [int(attempt["number"]) for attempt in notes_of(log, run).attempts]:
            lost = "its notes lack its last attempt"
        else:
            continue
        hint = f"to resume it all the same, and make the lost steps again, remove {path}"
        raise DamagedError(f"run {run.id} is damaged: {lost}", hint=hint)


def _progress_in(path: str) -> tuple[int, int] | None:
    """An attempt's number, and the furthest seq that it knows of. None if its database cannot be trusted."""
    try:
        # A power cut may take commits that were not synced, and that is no damage.
        if os.stat(path).st_mtime < time.time() - time.monotonic():
            return None
        with Database(path, "mode=ro") as database:
            header, reached = database.one(_PROGRESS)
        return whole_in(fields_in(header), "number"), int(reached)
    except (Error, OSError, *UNREADABLE):
        return None
