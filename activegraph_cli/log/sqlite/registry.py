"""The store's behaviours, as rows."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.interface import BehaviorRow
    from activegraph_cli.log.sqlite.files import Files

_COLUMNS = "name, on_type, pattern, where_expr, absent, argv, enabled"


class SqliteRegistry:
    def __init__(self, files: Files) -> None:
        self._files = files

    def rows(self) -> list[BehaviorRow]:
        return self._files.catalog.rows(f"SELECT {_COLUMNS} FROM behaviors ORDER BY name")

    def put(self, row: BehaviorRow) -> None:
        with self._files.changing_catalog() as catalog:
            catalog.run(f"INSERT OR REPLACE INTO behaviors ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)", *row)

    def remove(self, name: str | None) -> int:
        chosen = "FROM behaviors WHERE ?1 IS NULL OR name = ?1"
        if not self._files.catalog.one(f"SELECT 1 {chosen}", name):
            return 0
        with self._files.changing_catalog() as catalog:
            return len(catalog.rows(f"DELETE {chosen} RETURNING 1", name))
