"""What a host keeps for itself beside a shared log: its packs, and which behaviours its operator has registered."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.db.create import create_file
from activegraph_cli.db.database import Database
from activegraph_cli.db.locks import FileLock
from activegraph_cli.log.trust import mark_of

if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.db.database import Transaction
    from activegraph_cli.log.interface import BehaviorRow
    from activegraph_cli.log.postgres.server import Server
    from activegraph_cli.settings import Settings

_NAME = "ag-host.db"
_TABLE = "CREATE TABLE config (key TEXT PRIMARY KEY, value ANY) STRICT, WITHOUT ROWID"
_FORMAT = 1
_COLUMNS = "name, on_type, pattern, where_expr, absent, argv, enabled"


class Host:
    """This host's own database, `ag-host.db`, which has the same `config` table as a catalog."""

    def __init__(self, folder: str, settings: Settings, warn: Callable[[str], None]) -> None:
        os.makedirs(folder, 0o700, exist_ok=True)
        layout.admit(folder, warn)
        self._path = os.path.join(folder, _NAME)
        self._settings = settings
        self._lock = FileLock(folder, "host", settings.busy_timeout_s)

    @cached_property
    def catalog(self) -> Database:
        if not os.path.exists(self._path):
            with self._lock:
                if not os.path.exists(self._path):
                    create_file(self._path, (_TABLE,), _FORMAT, lambda _: None)
        return Database.open(self._path, self._settings.tuning)

    def changing_catalog(self) -> Transaction:
        return self.catalog.transaction(self._lock)

    def get(self, key: str) -> object:
        return self.catalog.value("SELECT value FROM config WHERE key = ?", key)

    def put(self, key: str, value: str | None) -> None:
        with self.changing_catalog() as catalog:
            catalog.run("INSERT OR REPLACE INTO config VALUES (?, ?)", key, value)

    def is_there(self) -> bool:
        return os.path.exists(self._path)

    def close(self) -> None:
        if "catalog" in vars(self):
            self.catalog.close()


class SharedBehaviors:
    """The `Behaviors` of a shared log. The server has the definitions, and each host notes which it trusts."""

    def __init__(self, server: Server, host: Host) -> None:
        self._server = server
        self._host = host

    def rows(self) -> list[BehaviorRow]:
        return self._server.rows(f"SELECT {_COLUMNS} FROM ag_behaviors ORDER BY name")

    def put(self, row: BehaviorRow, trusted: bool = True) -> None:
        if trusted:
            self._host.put(f"behavior:{row[0]}", mark_of(row))
        sql = f"INSERT INTO ag_behaviors VALUES ({', '.join(['%s'] * len(row))}) ON CONFLICT (name) DO UPDATE"
        self._server.run(f"{sql} SET ({_COLUMNS}) = ROW(excluded.*)", *row)

    def trusts(self, row: BehaviorRow) -> bool:
        return self._host.get(f"behavior:{row[0]}") == mark_of(row)

    def remove(self, name: str | None) -> int:
        removed = self._server.rows("DELETE FROM ag_behaviors WHERE name = coalesce(%s, name) RETURNING name", name)
        for (each,) in removed:
            self._host.put(f"behavior:{each}", None)
        return len(removed)
