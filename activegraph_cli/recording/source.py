"""A run that has been read from a file and checked, and is not stored yet."""

from __future__ import annotations

import os
import tempfile
from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import InvalidError
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.spool import Spool
from activegraph_cli.log.verbatim import verbatim_draft
from activegraph_cli.redaction import first_named
from activegraph_cli.steps.notes import Notes, changing_notes
from activegraph_cli.write import lifecycle

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.recording.files import FileLines
    from activegraph_cli.session import Session

_DRAFTS_PER_PAGE = 100


class Source:
    """One run from a file, whose events wait in a spool.

    `origin` is added to the result of the import. `run_id` is the run's old id, if its events mention that.
    `children` are the runs that its script started, by name. `files` has its snapshots, if the file does.
    `stored` is the new run, once there is one.
    """

    def __init__(self, session: Session, origin: dict[str, object] | None = None) -> None:
        self.goal = ""
        self.tags = "[]"
        self.notes = Notes()
        self.children: dict[str, Source] = {}
        self.files: FileLines | None = None
        self.first_line = 1
        self.run_id: str | None = None
        self.stored: Run | None = None
        self.origin = origin or {}
        self._session = session
        self._spool = Spool(session.folder if os.path.isdir(session.folder) else tempfile.gettempdir())
        self._page: list[Draft] = []

    def refuse_secrets(self, text: str, only_listed: bool = False) -> None:
        settings = self._session.settings
        if name := first_named(text, settings.listed_secrets if only_listed else settings.secrets):
            raise InvalidError(f"it holds a secret, the value of {name}", hint="record the run again, with that set")

    def redacted(self, json: str) -> str:
        return self._session.settings.redacted(json)

    def add(self, event: Stored, fields: Mapping[str, Any]) -> None:
        """Add the next event. `fields` are those of its payload."""
        self._page.append(verbatim_draft(event, fields))
        if len(self._page) == _DRAFTS_PER_PAGE or len(event.payload) > 1 << 16:
            self._spool.extend(self._page)
            self._page = []

    def store(self, with_tags: bool = True) -> tuple[Run, int]:
        """Store it as a new run, and its children too. Returns the run, and the number of its events."""
        self._spool.extend(self._page)
        run = self.stored = lifecycle.start_as(self._session, self.goal, self.tags if with_tags else "[]", self._spool)
        if self.files:
            self.files.store(run)
        self.notes.children = {name: child.store(with_tags)[0].id for name, child in self.children.items()}
        if vars(self.notes) != vars(Notes()):
            with changing_notes(self._session, run) as notes:
                vars(notes).update(vars(self.notes))
        count, self._spool = self._spool.count, Spool(self._spool.folder)
        return run, count
