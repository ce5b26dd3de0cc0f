"""One write transaction on one run's segment."""

from __future__ import annotations

from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import byte_length
from activegraph_cli.log.model import END, now_ms

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator
    from typing import Any

    from activegraph_cli.log.interface import Row
    from activegraph_cli.log.model import Event, Run, Slice
    from activegraph_cli.log.sqlite.database import Transaction
    from activegraph_cli.log.sqlite.events import SqliteEvents
    from activegraph_cli.log.sqlite.files import Files
    from activegraph_cli.log.sqlite.runs import SqliteRuns

_INSERT = """
INSERT INTO run_events (rid, seq, tid, aid, caused_by, payload, body_ref, ctx, hash, chain, idem, tool_name, model,
                        req_hash, obj_kind, obj_n, ts_ms)
VALUES (?, ?, ?, ?, ?, jsonb(?), ?, jsonb(?), ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
_ID_INDEX = "FROM run_events INDEXED BY idx_re_objn WHERE rid = ? AND obj_kind = ? AND obj_n IS NOT NULL"
_MAX_PENDING_ROWS = 1000


class SqliteWriter:
    """For a run that is not live there is no transaction, and only the look-ups work."""

    def __init__(self, files: Files, runs: SqliteRuns, events: SqliteEvents, run: Run, durable: bool) -> None:
        self._files = files
        self._runs = runs
        self._events = events
        self._run = run
        self._durable = durable
        self._lock = files.lock(run.own.segment)
        self._transaction: Transaction | None = None
        self._pending: list[tuple[object, ...]] = []
        self.status = "live"
        self.last_seq = run.own.after
        self.chain: bytes | None = None

    def __enter__(self) -> SqliteWriter:
        self._lock.acquire()
        try:
            self._begin()
        except BaseException as cause:
            self.__exit__(type(cause))
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._flush()
        except BaseException as cause:
            kind = type(cause)
            raise
        finally:
            try:
                if self._transaction:
                    self._transaction.__exit__(kind)
            finally:
                self._lock.release()

    def _begin(self) -> None:
        files, run = self._files, self._run
        files.before_writing()
        self.status = self._runs.listed_status(run)
        if self.status != "live":
            files.refresh()
            return
        segment = files.segment(run.own.segment)
        segment.set("synchronous", files.settings.sync if self._durable else "normal")
        segment.set("cache_size", -files.settings.cache_kb)
        transaction = segment.transaction(self._lock)
        self._segment = transaction.__enter__()
        self._transaction = transaction
        self._now_ms = now_ms()
        if tail := self._runs.tail(run.rid, run.own.segment):
            self.last_seq, ended_as, _, self.chain = tail
            self.status = ended_as or "live"
        else:
            self.chain = files.catalog.value("SELECT chain_seed FROM runs WHERE rid = ?", run.rid)
            if self.last_seq:  # the Bash port gets the seed wrong for a fork below its parent's fork point
                self.chain = self._at("chain", self.last_seq) or self.chain

    def add(self, row: Row) -> None:
        seq, type, actor, caused_by, payload, ctx, digest, req_hash, chain, idem, label, index_entry = row
        tid, aid = self._events.types.number(type), self._events.actors.number(actor)
        body_ref = self._store_blob(payload, digest)
        kind, n = index_entry or (None, None)
        tool, model = label if tid in (8, 9) else None, label if tid in (6, 7) else None
        self._pending.append(
            (self._run.rid, seq, tid, aid, caused_by, None if body_ref else payload, body_ref, ctx, digest, chain,
             idem, tool, model, req_hash, kind, n, self._now_ms)
        )  # fmt: skip
        if len(self._pending) >= _MAX_PENDING_ROWS:
            self._flush()

    def event(self, seq: int) -> Event:
        self._flush()
        return self._events.at(self._run, seq)

    def read(self, after: int, types: Collection[str]) -> Iterator[Event]:
        self._flush()
        return self._events.read(self._run, after, types=types)

    def hash_at(self, seq: int) -> bytes | None:
        return self._at("hash", seq)

    def seq_of_idem(self, key: str) -> int | None:
        found = self._probe(self._run.own, "SELECT seq FROM run_events WHERE rid = ? AND idem = ?", key)
        return found[0] if found else None

    def highest_ordinal(self, kind: str) -> int:
        return max(self._highest_in(part, kind) for part in self._run.slices)

    def newest_indexed(self, kind: str, n: int) -> tuple[int, str] | None:
        sql = f"SELECT seq, tid {_ID_INDEX} AND obj_n = ? AND seq <= ? ORDER BY seq DESC LIMIT 1"
        for part in reversed(self._run.slices):
            if found := self._probe(part, sql, kind, n, part.until):
                return found[0], self._events.types[found[1]]
        return None

    def _highest_in(self, part: Slice, kind: str) -> int:
        """Bisects, since an ancestor may have gone on to mint any number of ids after the cut-off."""
        at_most = f"SELECT obj_n, seq {_ID_INDEX} AND obj_n <= ? ORDER BY obj_n DESC, seq DESC LIMIT 1"
        seen, unseen, guess = 0, END, END - 1
        while seen + 1 < unseen:
            n, seq = self._probe(part, at_most, kind, guess) or (0, 0)
            if seq > part.until:
                unseen = n
            elif guess == unseen - 1:
                return int(n)
            else:
                seen = guess
            guess = (seen + unseen) // 2
        return int((self._probe(part, at_most, kind, seen) or (0,))[0])

    def _at(self, column: str, seq: int) -> bytes | None:
        part = self._run.own if seq > self._run.own.after else self._run.slices_in(seq - 1, seq)[0]
        found = self._probe(part, f"SELECT {column} FROM run_events WHERE rid = ? AND seq = ?", seq)
        return found[0] if found else None

    def _probe(self, part: Slice, sql: str, *values: object) -> Any:
        self._flush()
        return self._files.segment(part.segment).one(sql, part.rid, *values)

    def _store_blob(self, payload: str, digest: bytes | None) -> bytes | None:
        blob_min = self._files.settings.blob_min
        if byte_length(payload) * 3 // 2 + 8 <= blob_min:  # JSONB is never that much longer than its text
            return None
        body = self._segment.value("SELECT jsonb(?)", payload)
        if len(body) <= blob_min:
            return None
        digest = digest or sha3(payload.encode())
        self._segment.run("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)", digest, len(body), body)
        return digest

    def _flush(self) -> None:
        if self._pending:
            self._segment.run_many(_INSERT, self._pending)
            self._pending = []
