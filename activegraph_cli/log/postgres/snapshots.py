"""Snapshots, in `ag_config`. A content is there in base64."""

from __future__ import annotations

from binascii import a2b_base64, b2a_base64
from typing import TYPE_CHECKING

from activegraph_cli.log import snapshot_keys as keys

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Mapping

    from activegraph_cli.log.interface import SnapshotRow
    from activegraph_cli.log.postgres.server import Server

_PAGE_ROWS = 16
_BETWEEN = "FROM ag_config WHERE key > %s AND key < %s"
_INSERT = "INSERT INTO ag_config SELECT * FROM unnest(%s::text[], %s::text[]) ON CONFLICT DO NOTHING"
_DELETE_UNHELD = f"""
DELETE FROM ag_config WHERE key IN (
  SELECT '{keys.CONTENT}' || name FROM (
    SELECT unnest(%s::text[]) AS name
    EXCEPT SELECT substr(key, {keys.NAME_AT}) FROM ag_config WHERE starts_with(key, '{keys.HOLDS}')
  ) unheld
)"""


class PostgresSnapshots:
    """The `Snapshots` of a shared log. `erasure_key` is that of the lock which an erasure takes alone."""

    def __init__(self, server: Server, erasure_key: int) -> None:
        self._server = server
        self._erasure_key = erasure_key

    def put(self, rid: int, contents: Mapping[str, bytes], entries: Collection[SnapshotRow] = ()) -> None:
        server, by_key = self._server, {keys.CONTENT + name: data for name, data in contents.items()}
        with server.transaction():
            server.run("SELECT pg_advisory_xact_lock_shared(%s)", self._erasure_key)
            if not server.one("SELECT 1 FROM ag_runs WHERE rid = %s AND status <> 'purged'", rid):
                return
            for (key,) in server.rows("SELECT key FROM ag_config WHERE key = ANY(%s::text[])", list(by_key)):
                del by_key[key]
            rows = [(key, b2a_base64(data, newline=False).decode()) for key, data in by_key.items()]
            rows += [(keys.hold_key(rid, name), "") for name in contents]
            rows += [(keys.entry_key(rid, seq, label), text) for seq, label, text in entries]
            rows.sort()  # so that two writers of the same contents cannot wait for each other
            server.run(_INSERT, [key for key, _ in rows], [value for _, value in rows])

    def content(self, name: str) -> bytes:
        try:
            return a2b_base64(
                self._server.value("SELECT value FROM ag_config WHERE key = %s", keys.CONTENT + name) or ""
            )
        except ValueError:
            return b""

    def holds(self, rid: int, name: str) -> bool:
        return bool(self._server.one("SELECT 1 FROM ag_config WHERE key = %s", keys.hold_key(rid, name)))

    def held(self, rid: int) -> list[str]:
        sql = f"SELECT substr(key, {keys.NAME_AT}) {_BETWEEN}"
        return [name for (name,) in self._server.rows(sql, *keys.range_of_run(keys.HOLDS, rid))]

    def entries(self, rid: int, first_seq: int, last_seq: int, newest_first: bool = False) -> Iterator[SnapshotRow]:
        low, high = keys.range_of_entries(rid, first_seq, last_seq)
        sql = f"SELECT key, value {_BETWEEN} ORDER BY key {'DESC' if newest_first else ''} LIMIT {_PAGE_ROWS}"
        while page := self._server.rows(sql, low, high):
            yield from ((*keys.seq_and_label(key), text) for key, text in page)
            if len(page) < _PAGE_ROWS:
                return
            low, high = (low, page[-1][0]) if newest_first else (page[-1][0], high)

    def erase(self, rids: Collection[int]) -> None:
        """Remove these runs' entries, and the contents that no other run holds. The caller has the erasure's lock."""
        names = [name for rid in rids for name in self.held(rid)]
        for rid in rids:
            for prefix in (keys.HOLDS, keys.ENTRY):
                self._server.run(f"DELETE {_BETWEEN}", *keys.range_of_run(prefix, rid))
        if names:
            self._server.run(_DELETE_UNHELD, names)
