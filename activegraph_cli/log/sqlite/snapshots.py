"""Snapshots, in the catalog's `config`."""

from __future__ import annotations

from activegraph_cli.log import snapshot_keys as keys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Mapping

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.interface import SnapshotRow
    from activegraph_cli.log.sqlite.files import Files

# To compare a key with a row that overflows its page, SQLite reads all of that row. Every look-up in `config` would pay
# for that, so a content is cut into rows that fit.
_PIECE_BYTES = 1900
_PAGE_ROWS = 16
_BETWEEN = "FROM config WHERE key > ? AND key < ?"


class SqliteSnapshots:
    """The `Snapshots` of a SQLite store."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def put(self, rid: int, contents: Mapping[str, bytes], entries: Collection[SnapshotRow] = ()) -> None:
        with self._files.changing_catalog() as catalog:
            if not catalog.one("SELECT 1 FROM runs WHERE rid = ? AND status <> 'purged'", rid):
                return
            rows: list[tuple[str, str | bytes]] = [(keys.hold_key(rid, name), "") for name in contents]
            for name, data in sorted(contents.items()):
                if not catalog.one(f"SELECT 1 {_BETWEEN} LIMIT 1", *_range_of_pieces(name)):
                    starts = enumerate(range(0, len(data), _PIECE_BYTES))
                    rows += [(f"{keys.CONTENT}{name}:{n:07}", data[at : at + _PIECE_BYTES]) for n, at in starts]
            rows += [(keys.entry_key(rid, seq, label), text) for seq, label, text in entries]
            catalog.run_many("INSERT OR REPLACE INTO config VALUES (?, ?)", rows)

    def content(self, name: str) -> bytes:
        sql = f"SELECT CAST(value AS BLOB) {_BETWEEN} ORDER BY key"
        return b"".join(piece or b"" for (piece,) in self._files.catalog.rows(sql, *_range_of_pieces(name)))

    def holds(self, rid: int, name: str) -> bool:
        return bool(self._files.catalog.one("SELECT 1 FROM config WHERE key = ?", keys.hold_key(rid, name)))

    def held(self, rid: int) -> list[str]:
        return _held(self._files.catalog, rid)

    def entries(self, rid: int, first_seq: int, last_seq: int, newest_first: bool = False) -> Iterator[SnapshotRow]:
        low, high = keys.range_of_entries(rid, first_seq, last_seq)
        sql = f"SELECT key, value {_BETWEEN} ORDER BY key {'DESC' if newest_first else ''} LIMIT {_PAGE_ROWS}"
        while page := self._files.catalog.rows(sql, low, high):
            yield from ((*keys.seq_and_label(key), text) for key, text in page)
            if len(page) < _PAGE_ROWS or not low < page[-1][0] < high:  # the second only in a damaged file
                return
            low, high = (low, page[-1][0]) if newest_first else (page[-1][0], high)


def erase_snapshots(catalog: Database, rids: Collection[int]) -> None:
    """Remove these runs' entries, and the contents that no other run holds, within a transaction of the caller's."""
    names = {name for rid in rids for name in _held(catalog, rid)}
    ranges = [keys.range_of_run(prefix, rid) for rid in rids for prefix in (keys.HOLDS, keys.ENTRY)]
    catalog.run_many(f"DELETE {_BETWEEN}", ranges)
    if names:
        sql = f"SELECT DISTINCT substr(key, {keys.NAME_AT}) FROM config WHERE key GLOB '{keys.HOLDS}*'"
        names -= {name for (name,) in catalog.rows(sql)}
        catalog.run_many(f"DELETE {_BETWEEN}", map(_range_of_pieces, names))


def _held(catalog: Database, rid: int) -> list[str]:
    sql = f"SELECT substr(key, {keys.NAME_AT}) {_BETWEEN}"
    return [name for (name,) in catalog.rows(sql, *keys.range_of_run(keys.HOLDS, rid))]


def _range_of_pieces(name: str) -> tuple[str, str]:
    return f"{keys.CONTENT}{name}:", f"{keys.CONTENT}{name};"
