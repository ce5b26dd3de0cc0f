"""What each "$name" of a batch stands for, in constant memory."""

from __future__ import annotations

import os

from activegraph_cli.db.database import Database

_MAX_IN_MEMORY = 20_000


class NameBook:
    """A map from a name to a number and a text. Older names move to an unlinked file in the store's folder."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._recent: dict[str, tuple[int, str | None]] = {}
        self._older: Database | None = None

    def get(self, name: str) -> tuple[int, str | None] | None:
        found = self._recent.get(name)
        if found is None and self._older is not None and name.isascii():
            found = self._older.one("SELECT number, text FROM names WHERE name = ?", name)
        return found

    def put(self, name: str, number: int, text: str | None) -> None:
        if len(self._recent) >= _MAX_IN_MEMORY:
            self._older = self._older or self._open_file()
            rows = [(key, *value) for key, value in sorted(self._recent.items())]
            self._older.run_many("INSERT OR REPLACE INTO names VALUES (?, ?, ?)", rows)
            self._recent.clear()
        self._recent[name] = (number, text)

    def _open_file(self) -> Database:
        import tempfile

        descriptor, path = tempfile.mkstemp(dir=self._folder, suffix=".tmp")
        os.close(descriptor)
        try:
            older = Database(path)
            older.run("PRAGMA journal_mode = OFF")
            older.run("CREATE TABLE names (name PRIMARY KEY, number, text) WITHOUT ROWID")
            older.run("BEGIN")  # never committed: the file goes when it is closed
        finally:
            os.unlink(path)
        return older
