"""Running a user's SQL so that it can read a segment and the catalog, and do nothing else."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.db.database import Database, uri
from activegraph_cli.db.driver import sqlite
from activegraph_cli.errors import InvalidError, StorageError
from activegraph_cli.jsontext import Pairs, Raw, dumps, evaluate
from activegraph_cli.log.sqlite.archive_cache import Cache

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.settings import Settings

# These only describe what is there, with or without an argument.
_DESCRIBING_PRAGMAS = (
    "table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo", "foreign_key_list",
    "foreign_key_check", "integrity_check", "quick_check",
)  # fmt: skip
_ACTING_PRAGMAS = ("wal_checkpoint", "optimize", "incremental_vacuum")
_STATEMENT_FAULTS = (
    0,
    1,
    8,
    18,
    20,
    23,
    25,
)  # the driver's, SQLITE_ERROR, _READONLY, _TOOBIG, _MISMATCH, _AUTH, _RANGE
_PIECE_CHARS = 1 << 16
_STEPS_PER_LOOK = 1_000_000


class UserSql:
    """A user's SQL statements, which can be run on one segment after another."""

    def __init__(self, sql: str, as_json: bool) -> None:
        self._statements = _split(sql)
        self._as_json = as_json
        if not self._statements:
            raise InvalidError("SQL is empty", hint="see `active-graph help scan`")

    def check(self) -> None:
        """Find malformed SQL at once, also when there is no segment to run it on."""
        with Database("parser", "mode=memory") as parser:
            parser.connection.set_authorizer(lambda *_: sqlite.SQLITE_DENY)
            for statement in self._statements:
                try:
                    parser.connection.execute(statement)
                except (sqlite.Error, sqlite.Warning, ValueError) as cause:
                    if str(cause).endswith(("syntax error", "incomplete input")):
                        raise InvalidError(f"SQL: {cause}") from None

    def run(self, folder: str, seg_id: int, settings: Settings, is_unwanted: Callable[[], bool]) -> Iterator[str]:
        with Database.open(os.path.join(folder, layout.CATALOG), settings.tuning) as catalog:
            if not (segment := _open_segment(folder, catalog, seg_id, settings)):
                return
            with segment:
                segment.run("ATTACH ? AS cat", uri(catalog.path, "mode=ro"))
                segment.run("PRAGMA query_only = ON")
                segment.connection.text_factory = lambda data: data.decode(errors="replace")
                segment.connection.set_authorizer(_authorize)
                segment.connection.set_progress_handler(is_unwanted, _STEPS_PER_LOOK)
                try:
                    for statement in self._statements:
                        yield from self._pieces(segment.connection.execute(statement, {"seg": seg_id}))
                except (sqlite.Error, sqlite.Warning, ValueError) as cause:
                    if getattr(cause, "sqlite_errorcode", 0) & 0xFF not in _STATEMENT_FAULTS:
                        raise segment.translate(cause) from None
                    reason = f"{cause}: scan is readonly" if "authoriz" in str(cause) else cause
                    raise InvalidError(f"SQL, on segment {seg_id}: {reason}") from None

    def _pieces(self, cursor: sqlite.Cursor) -> Iterator[str]:
        names = [column[0] for column in cursor.description or ()]
        lines: list[str] = []
        size = 0
        for row in cursor:
            if self._as_json:
                lines.append(dumps(Pairs(zip(names, map(_json_value, row), strict=True))))
            else:
                lines.append("|".join(map(_text_value, row)))
            size += len(lines[-1]) + 1
            if size > _PIECE_CHARS:
                yield "\n".join(lines)
                lines, size = [], 0
        if lines:
            yield "\n".join(lines)


def _open_segment(folder: str, catalog: Database, seg_id: int, settings: Settings) -> Database | None:
    """Open a segment for reading, from the archive if need be. Returns None if it has been dropped."""
    try:
        return Database.open(os.path.join(folder, layout.segment_name(seg_id)), settings.tuning, "mode=ro")
    except StorageError:
        state = catalog.value("SELECT state FROM segments WHERE seg_id = ?", seg_id)
        if state not in ("archived", "dropped"):
            raise
    return Cache(folder, settings).open(catalog, seg_id) if state == "archived" else None


def _split(sql: str) -> list[str]:
    statements, start = [], 0
    for at, mark in enumerate(sql):
        if mark == ";" and sqlite.complete_statement(sql[start : at + 1]):
            statements.append(sql[start:at])
            start = at + 1
    return [statement for statement in (*statements, sql[start:]) if statement.strip()]


def _authorize(action: int, name: str | None, argument: str | None, *_: object) -> int:
    """Deny whatever could get round the read-only mode. Plain writes are left to fail with SQLite's own message."""
    if action == sqlite.SQLITE_PRAGMA:
        pragma = (name or "").lower()
        is_allowed = pragma in _DESCRIBING_PRAGMAS or (argument is None and pragma not in _ACTING_PRAGMAS)
    else:
        is_allowed = action not in (sqlite.SQLITE_ATTACH, sqlite.SQLITE_DETACH)
    return sqlite.SQLITE_OK if is_allowed else sqlite.SQLITE_DENY


def _text_value(value: object) -> str:
    if isinstance(value, float):
        return str(evaluate("SELECT CAST(? AS TEXT)", value)[0])
    return "" if value is None else value.hex() if isinstance(value, bytes) else str(value)


def _json_value(value: object) -> object:
    return Raw("9e999" if value > 0 else "-9e999") if isinstance(value, float) and math.isinf(value) else value
