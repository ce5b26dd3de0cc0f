"""Installed packs, in the catalog's `config`, so that a backup has them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Protocol

    from activegraph_cli.db.database import Database, Transaction

    class CatalogOwner(Protocol):
        """The owner of a database with a `config` table: a SQLite store, or a host of a shared log."""

        @property
        def catalog(self) -> Database: ...

        def changing_catalog(self) -> Transaction: ...


_NAME, _TRUSTED = "~name:", "~trusted:"


class SqliteInstalledPacks:
    """The `InstalledPacks` of either back end, kept in a SQLite file."""

    def __init__(self, owner: CatalogOwner) -> None:
        self._owner = owner

    def put(self, name: str, content_hash: str, files: Mapping[str, bytes]) -> None:
        if self.newest().get(name) == content_hash:
            return
        rows = [(_key(content_hash, path), data) for path, data in files.items()]
        with self._owner.changing_catalog() as catalog:
            catalog.run_many("INSERT OR REPLACE INTO config VALUES (?, ?)", [*rows, (_NAME + name, content_hash)])

    def paths(self, content_hash: str) -> list[str]:
        return [path for (path,) in self._below(_key(content_hash, ""), "")]

    def read(self, content_hash: str, path: str) -> bytes:
        return bytes(self._owner.catalog.value("SELECT value FROM config WHERE key = ?", _key(content_hash, path)))

    def newest(self) -> dict[str, str]:
        return {name: content_hash for name, content_hash in self._below(_NAME, ", value")}  # noqa: C416

    def hashes(self) -> list[str]:
        return [key.partition("/")[0] for (key,) in self._below("~pack:", "") if key.partition("/")[2] == "pack.toml"]

    def trust(self, digest: str) -> None:
        with self._owner.changing_catalog() as catalog:
            catalog.run("INSERT OR REPLACE INTO config VALUES (?, '')", _TRUSTED + digest)

    def trusts(self, digest: str) -> bool:
        return bool(self._owner.catalog.one("SELECT 1 FROM config WHERE key = ?", _TRUSTED + digest))

    def _below(self, prefix: str, more_columns: str) -> list[tuple[str, ...]]:
        sql = f"SELECT substr(key, length(?1) + 1){more_columns} FROM config WHERE key > ?1 AND key < ?2"
        return self._owner.catalog.rows(sql, prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1))


def _key(content_hash: str, path: str) -> str:
    return f"~pack:{content_hash}/{path}"
