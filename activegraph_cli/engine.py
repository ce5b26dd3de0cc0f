"""The SQLite driver. Python's own may be too old for JSONB, so a newer one comes as a dependency."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    import sqlite3 as sqlite
else:
    import pysqlite3 as sqlite

__all__ = ["sqlite"]
