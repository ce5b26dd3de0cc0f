"""Inserting events and blobs into a segment, many rows to a statement."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.db.database import Database

COLUMNS = (
    "rid", "seq", "tid", "aid", "caused_by", "payload", "body_ref", "ctx", "hash", "chain", "idem", "tool_name",
    "model", "req_hash", "obj_kind", "obj_n", "ts_ms",
)  # fmt: skip
_ROW = "(" + ", ".join("jsonb(?)" if name in ("payload", "ctx") else "?" for name in COLUMNS) + ")"
# FAIL spares SQLite a journal for each statement. The transaction undoes a failure.
_INSERT_EVENTS = f"INSERT OR FAIL INTO run_events ({', '.join(COLUMNS)}) VALUES "
_INSERT_BLOB = "INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)"
_ROWS_PER_PAGE = 500
_INSERT_PAGE = _INSERT_EVENTS + ", ".join([_ROW] * _ROWS_PER_PAGE)
_INSERT_ROW = _INSERT_EVENTS + _ROW
_INSERT_UNLESS_TAKEN = f"{_INSERT_ROW} ON CONFLICT DO NOTHING"
_VALUES_PER_PAGE = _ROWS_PER_PAGE * len(COLUMNS)
_MAX_BLOB_BYTES = 4 << 20


class Inserts:
    """A buffer of rows for one segment. A full page is inserted at once, and the rest by `flush`."""

    def __init__(self, segment: Database) -> None:
        self._segment = segment
        self._values: list[object] = []
        self._blobs: list[tuple[bytes, int, bytes]] = []
        self._blob_bytes = 0

    def add(self, row: tuple[object, ...]) -> None:
        self._values += row
        if len(self._values) == _VALUES_PER_PAGE:
            page, self._values = self._values, []
            self._segment.run(_INSERT_PAGE, *page)

    def add_blob(self, digest: bytes, blob: bytes) -> None:
        self._blobs.append((digest, len(blob), blob))
        self._blob_bytes += len(blob)
        if self._blob_bytes > _MAX_BLOB_BYTES and self._segment.connection.in_transaction:
            self.flush()

    def commit_unless_taken(self) -> bool:
        """Outside a transaction, store the one row that has been added, unless its seq is taken. Says whether."""
        segment = self._segment
        if not (self._values and self._blobs):
            return bool(self._values) and segment.has_changed(_INSERT_UNLESS_TAKEN, *self._values)
        segment.run("BEGIN IMMEDIATE")
        is_stored = segment.has_changed(_INSERT_UNLESS_TAKEN, *self._values)
        segment.run_many(_INSERT_BLOB, self._blobs if is_stored else ())
        segment.run("COMMIT")
        return is_stored

    def flush(self) -> None:
        if self._blobs:
            self._segment.run_many(_INSERT_BLOB, sorted(self._blobs))
            self._blobs, self._blob_bytes = [], 0
        values, width, self._values = self._values, len(COLUMNS), []
        if len(values) == width:
            self._segment.run(_INSERT_ROW, *values)
        elif values:
            self._segment.run_many(_INSERT_ROW, [values[n : n + width] for n in range(0, len(values), width)])
