"""The text index: tables in the projection's file, so that whatever discards the graph discards them too.

A partition holds the passages of one run's own events within one selection. A passage's place is its number there, from
0. Rows never change, so a lineage up to any seq is a prefix of the partition of each of its runs, and a fork copies
nothing.
"""

from __future__ import annotations

from activegraph_cli.errors import DamagedError
from activegraph_cli.recall.readable import Readable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.graph.projection import Projection
    from activegraph_cli.log.model import Run, Slice
    from activegraph_cli.recall.passage import Passage, Selection

_TABLES = (
    # The last event read, with enough about it to notice another log under the same rid.
    "CREATE TABLE IF NOT EXISTS partitions (partition_id INTEGER PRIMARY KEY, rid, selection, run_id, seq, ts_ms,"
    " UNIQUE (rid, selection))",
    "CREATE TABLE IF NOT EXISTS passages (partition_id, place, seq, cause, traits, labels, length_so_far,"
    " PRIMARY KEY (partition_id, place)) WITHOUT ROWID",
    "CREATE INDEX IF NOT EXISTS passages_by_seq ON passages (partition_id, seq)",
    "CREATE TABLE IF NOT EXISTS vectors (model, partition_id, place, vector, UNIQUE (model, partition_id, place))",
    "CREATE VIRTUAL TABLE IF NOT EXISTS postings USING fts5"
    " (terms, content='', detail=none, columnsize=0, tokenize=\"ascii tokenchars '+~'\")",
)
# A posting's rowid packs its partition, place and length, so a slice is a range of rowids and scoring needs no join.
_PLACE_BITS, _LENGTH_BITS = 32, 8
_LENGTH_MASK = (1 << _LENGTH_BITS) - 1
# What each value of those last bits stands for: exact up to 127 words, and from there in steps of 8%.
LENGTHS = [*range(128), *[round(128 * 1.08**step) for step in range(128)]]
_PASSAGES_PER_STEP, _CHARS_PER_STEP = 10_000, 4 << 20


def rowid_of(partition: int, place: int) -> int:
    return ((partition << _PLACE_BITS) + place) << _LENGTH_BITS


def place_and_length(rowids: list[int], partition: int, offset: int) -> dict[int, int]:
    shift = (partition << _PLACE_BITS) - offset
    return {(rowid >> _LENGTH_BITS) - shift: LENGTHS[rowid & _LENGTH_MASK] for rowid in rowids}


def _length_code(length: int) -> int:
    if LENGTHS[min(length, _LENGTH_MASK)] == length:
        return length
    return next((code for code, bound in enumerate(LENGTHS) if bound >= length), _LENGTH_MASK)


class Index:
    """The partitions of one selection, which are brought up to date when a query needs them."""

    def __init__(self, projection: Projection, selection: Selection) -> None:
        self.projection = projection
        self.database = projection.database()
        self._selection = selection
        if not self.database.one("SELECT 1 FROM sqlite_schema WHERE name = 'postings'"):
            with self.database.transaction(projection.lock):
                for statement in _TABLES:
                    self.database.run(statement)

    def partition_of(self, run: Run, part: Slice) -> int:
        """The number of the partition for a slice of that run, once it has been indexed up to the slice's end."""
        while True:
            partition, after = self._watermark(part)
            if after >= part.until:
                return partition
            # Most of the work comes before the lock. If another process did the same meanwhile, its rows stand.
            passages, until = self._read(run, after, part.until)
            with self.database.transaction(self.projection.lock):
                self.projection.require_unpurged(run)
                if self._watermark(part) == (partition, after):
                    self._store(part, passages, until)
            self.projection.progress(until, part.until)

    def extent(self, partition: int, until: int) -> tuple[int, int]:
        """How many passages the partition has up to a seq, and their total length."""
        last = self.database.one(
            "SELECT place + 1, length_so_far FROM passages INDEXED BY passages_by_seq"
            " WHERE partition_id = ? AND seq <= ? ORDER BY seq DESC LIMIT 1",
            *(partition, until),
        )
        return (last[0], last[1]) if last else (0, 0)

    def _watermark(self, part: Slice) -> tuple[int, int]:
        """The slice's partition, or 0 if it has none yet, and the last seq that has been indexed."""
        sql = "SELECT partition_id, run_id, seq, ts_ms FROM partitions WHERE rid = ? AND selection = ?"
        if (mark := self.database.one(sql, part.rid, self._selection.name)) is None:
            return 0, part.after
        partition, run_id, seq, ts_ms = mark
        if run_id != part.run_id or self.projection.log.events.time_at(part.rid, part.segment, seq) != ts_ms:
            raise DamagedError(f"{self.database.path} describes another log")
        return partition, seq

    def _read(self, run: Run, after: int, until: int) -> tuple[list[Passage], int]:
        """Read a bounded number of passages. Returns them, and the seq up to which the log was read."""
        passages: list[Passage] = []
        chars, readable = 0, Readable(self.projection.log, run)
        for page in self.projection.log.events.pages(run, after, until, self._selection.types):
            for passage in filter(None, map(self._selection.passage_of, map(readable.of, page))):
                passages.append(passage)
                chars += len(passage.terms)
            if len(passages) >= _PASSAGES_PER_STEP or chars >= _CHARS_PER_STEP:
                return passages, page[-1].seq
        return passages, until

    def _store(self, part: Slice, passages: list[Passage], until: int) -> None:
        ts_ms = self.projection.log.events.time_at(part.rid, part.segment, until)
        partition = self.database.value(
            "INSERT INTO partitions VALUES (NULL, ?1, ?2, ?3, ?4, ?5)"
            " ON CONFLICT DO UPDATE SET seq = ?4, ts_ms = ?5 RETURNING partition_id",
            *(part.rid, self._selection.name, part.run_id, until, ts_ms),
        )
        count, length = self.extent(partition, until)
        rows, postings = [], []
        for place, passage in enumerate(passages, count):
            length += passage.length
            rows.append((partition, place, passage.seq, passage.cause, passage.traits, passage.labels, length))
            postings.append((rowid_of(partition, place) + _length_code(passage.length), passage.terms))
        self.database.run_many("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self.database.run_many("INSERT INTO postings (rowid, terms) VALUES (?, ?)", postings)
