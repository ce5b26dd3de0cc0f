"""What the catalog's `config` says of archived segments.

`~archive-at:SEG` is the stem of the segment's objects, each of which is `STEM-SHA256.db`. It is written before the
first upload and removed after the last deletion, so there is no object that erasure cannot find.
`~archive-sent:SEG:SHA256` says that an upload of that object has begun, and may not have ended.
`~archive-end:SEG:RID` is a run's last seq, and with `:cost` after it its cost, so that listing runs fetches nothing.
"""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.errors import DamagedError
from activegraph_cli.s3 import address

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.db.database import Database
    from activegraph_cli.s3.address import Address

_AT, _SENT, _END, _COST = "~archive-at:", "~archive-sent:", "~archive-end:", ":cost"


def new_stem(prefix: Address, seg_id: int) -> Address:
    """A random stem, so that no two stores share an object, even if one was restored from the other's backup."""
    return prefix / f"{layout.segment_name(seg_id).removesuffix('.db')}-{os.urandom(8).hex()}"


def is_stem(url: str) -> bool:
    return bool(re.fullmatch(r"s3://.+/seg-\d{6,}-[0-9a-f]{16}", url))


def stem(catalog: Database, seg_id: int) -> Address | None:
    url = catalog.value("SELECT value FROM config WHERE key = ?", f"{_AT}{seg_id}")
    return address.parse(url) if url else None


def stems(catalog: Database) -> dict[int, Address]:
    rows = catalog.rows(f"SELECT key, value FROM config WHERE key GLOB '{_AT}*'")
    return dict(sorted((int(key.removeprefix(_AT)), address.parse(url)) for key, url in rows))


def object_at(of_stem: Address, file_hash: bytes) -> Address:
    return of_stem._replace(key=f"{of_stem.key}-{file_hash.hex()}.db")


def object_of(catalog: Database, seg_id: int, file_hash: bytes) -> Address:
    if found := stem(catalog, seg_id):
        return object_at(found, file_hash)
    message = f"cannot open {catalog.path}: segment {seg_id} is archived, and it does not say where"
    raise DamagedError(message, hint="restore it from a backup")


def end_of(catalog: Database, seg_id: int, rid: int) -> tuple[int, float | None] | None:
    """A run's last seq and its cost, which a catalog may lack."""
    seq, cost = (
        catalog.value("SELECT value FROM config WHERE key = ?", f"{_END}{seg_id}:{rid}{of}") for of in ("", _COST)
    )
    return None if seq is None else (seq, cost)


def note_stem(catalog: Database, seg_id: int, of_stem: Address) -> None:
    catalog.run("INSERT OR REPLACE INTO config VALUES (?, ?)", f"{_AT}{seg_id}", str(of_stem))


def note_upload(catalog: Database, seg_id: int, file_hash: bytes) -> None:
    catalog.run("INSERT OR IGNORE INTO config VALUES (?, '')", f"{_SENT}{seg_id}:{file_hash.hex()}")


def uploads(catalog: Database, seg_id: int) -> list[bytes]:
    rows = catalog.rows("SELECT key FROM config WHERE key GLOB ?", f"{_SENT}{seg_id}:*")
    return [bytes.fromhex(key.rpartition(":")[2]) for (key,) in rows]


def forget_uploads(catalog: Database, seg_id: int) -> None:
    catalog.run("DELETE FROM config WHERE key GLOB ?", f"{_SENT}{seg_id}:*")


def note_ends(catalog: Database, seg_id: int, ends: Iterable[tuple[int, int, float]]) -> None:
    catalog.run("DELETE FROM config WHERE key GLOB ?", f"{_END}{seg_id}:*")
    for rid, seq, cost in ends:
        key = f"{_END}{seg_id}:{rid}"
        catalog.run("INSERT INTO config VALUES (?, ?), (?, ?)", key, seq, key + _COST, cost)


def forget(catalog: Database, seg_id: int) -> None:
    note_ends(catalog, seg_id, ())
    forget_uploads(catalog, seg_id)
    catalog.run("DELETE FROM config WHERE key = ?", f"{_AT}{seg_id}")
