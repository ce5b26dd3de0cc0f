"""Creating a database file with its tables, so that the file appears whole or not at all."""

from __future__ import annotations

from activegraph_cli.db import layout
from activegraph_cli.db.database import Database, new_database

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import TypeVar

    T = TypeVar("T")

PAGE_SIZE = 8192


def lay_out(database: Database, statements: Iterable[str], version: int, page_size: int = PAGE_SIZE) -> None:
    """Give an empty database its page size, its version number and its tables."""
    for pragma in (f"page_size = {page_size}", "auto_vacuum = INCREMENTAL", f"user_version = {version}"):
        database.run(f"PRAGMA {pragma}")
    for statement in statements:
        database.run(statement)


def create_file(path: str, statements: Iterable[str], version: int, fill: Callable[[Database], T]) -> T:
    """Create the file, and return what `fill` returns, which runs before the file is visible. The caller locks it."""
    temporary = path + ".tmp"
    try:
        with new_database(temporary) as database:
            lay_out(database, statements, version)
            result = fill(database)
            database.run("PRAGMA journal_mode = WAL")
        layout.remove_side_files(path)
        layout.publish(temporary, path)
    finally:
        layout.remove_database(temporary)
    return result
