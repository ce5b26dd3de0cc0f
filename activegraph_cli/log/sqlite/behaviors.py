"""The store's behaviours, as rows."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.interface import BehaviorRow
    from activegraph_cli.log.sqlite.files import Files

_COLUMNS = "name, on_type, pattern, where_expr, absent, argv, enabled"
# Marks a behaviour that was copied from a shared log, and that only another host had registered.
_UNTRUSTED = "untrusted:"


class SqliteBehaviors:
    """The `Behaviors` of a SQLite store, in its catalog."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def rows(self) -> list[BehaviorRow]:
        return self._files.catalog.rows(f"SELECT {_COLUMNS} FROM behaviors ORDER BY name")

    def trusts(self, row: BehaviorRow) -> bool:
        return not self._files.catalog.one("SELECT 1 FROM config WHERE key = ?", _UNTRUSTED + row[0])

    def put(self, row: BehaviorRow, trusted: bool = True) -> None:
        with self._files.changing_catalog() as catalog:
            mark = "DELETE FROM config WHERE key = ?" if trusted else "INSERT OR REPLACE INTO config VALUES (?, 1)"
            catalog.run(mark, _UNTRUSTED + row[0])
            catalog.run(f"INSERT OR REPLACE INTO behaviors ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)", *row)

    def remove(self, name: str | None) -> int:
        chosen = "FROM behaviors WHERE ?1 IS NULL OR name = ?1"
        if not self._files.catalog.one(f"SELECT 1 {chosen}", name):
            return 0
        with self._files.changing_catalog() as catalog:
            return len(catalog.rows(f"DELETE {chosen} RETURNING 1", name))
