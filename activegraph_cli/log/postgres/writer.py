"""Writing to one run, under the lock on its row. Many rows go by COPY, which the server stores while more are made."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import InvalidError, MovedError, NotFoundError
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import parse
from activegraph_cli.log.blobs import blob_of
from activegraph_cli.log.checksum import ctx_to_store
from activegraph_cli.log.model import END, now_ms
from activegraph_cli.log.postgres.schema import TYPED_SEQ
from activegraph_cli.log.usage import figures_in

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator

    from psycopg import Copy

    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.interface import Writer
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.log.postgres.events import PostgresEvents
    from activegraph_cli.log.postgres.server import Server

CHANNEL = "active_graph"
_TYPES = {
    "rid": "int8", "seq": "int8", "ts_ms": "int8", "caused_by": "int8", "type": "text", "actor": "text",
    "payload": "text", "ctx": "text", "idem": "text", "model": "text", "tool": "text", "hash": "bytea",
    "req_hash": "bytea", "chain": "bytea", "body_hash": "bytea", "obj_kind": "text", "obj_n": "int8",
    "cost_usd": "float8", "tokens": "int8", "dur_ms": "int8",
}  # fmt: skip
_INTO, _ROW = f"ag_events ({', '.join(_TYPES)})", ", ".join(f"%s::{kind}" for kind in _TYPES.values())
_INSERT = f"INSERT INTO {_INTO} VALUES ({_ROW})"
_COPY = f"COPY {_INTO} FROM STDIN (FORMAT BINARY)"
_ADVANCED = """advanced AS (
  UPDATE ag_runs SET last_seq = %s, chain = %s, status = %s, ended_ms = %s
  WHERE rid = %s AND last_seq = %s AND status = 'live' RETURNING rid
)"""
_NOTIFY = f"SELECT pg_notify('{CHANNEL}', '') FROM advanced"
_ADVANCE = f"WITH {_ADVANCED} {_NOTIFY}"
_ADVANCE_WITH_ROW = f"WITH {_ADVANCED}, added AS (INSERT INTO {_INTO} SELECT {_ROW} FROM advanced) {_NOTIFY}"
_ROWS_PER_PAGE, _CHARS_PER_PAGE = 200, 4 << 20
_MAX_RECENT = 10_000
_LONGEST_INDEXED = 200


def _indexed(kind: str) -> str:
    """A kind or an id as the index holds it. A long one is hashed, since an index entry has a size limit."""
    return kind if len(kind) <= _LONGEST_INDEXED else f"#{sha3(kind.encode()).hex()}"


class Tail:
    """The end of a run as this connection has seen it, and what it has found out about the events up to there.

    The lineage `lacks` some types, and some kinds have their `highest` ordinal. What was `known` earlier is taken over
    if nobody else has written since. Then, or if nothing was known, the run `is_uncontended`.
    """

    def __init__(self, server: Server, run: Run, lock: bool = False, known: Tail | None = None) -> None:
        sql = "SELECT status, last_seq, chain FROM ag_runs WHERE rid = %s" + " FOR NO KEY UPDATE" * lock
        self.status: str
        self.last_seq: int
        self.chain: bytes | None
        self.status, self.last_seq, self.chain = server.one(sql, run.rid) or ("purged", 0, None)
        self.is_uncontended: bool = not known or known.last_seq == self.last_seq
        self.lacks: set[str] = known.lacks if known and self.is_uncontended else set()
        self.highest: dict[str, int] = known.highest if known and self.is_uncontended else {}


class PostgresWriter:
    """The `Writer` of a shared log, which writes after a `tail` and moves that on."""

    def __init__(self, server: Server, events: PostgresEvents, run: Run, blob_min: int, tail: Tail) -> None:
        self._server = server
        self._events = events
        self._run = run
        self._blob_min = blob_min
        self._tail = tail
        self.status, self.last_seq, self.chain = tail.status, tail.last_seq, tail.chain
        self._now_ms = now_ms()
        self._end: tuple[int, bytes | None, str, int | None] | None = None
        self._rows: list[tuple[object, ...]] = []
        self._chars = 0
        self._copying = ExitStack()
        self._copy: Copy | None = None
        # These answer look-ups for the newest rows, so that the COPY need not stop.
        self._recent_hashes: dict[int, bytes] = {}
        self._recent_keys: dict[str, int] = {}
        self._has_older_keys: dict[bool, bool] = {}

    def do(self, work: Callable[[Writer], None]) -> None:
        """For a caller that has locked the run's row."""
        with self._server.guarded(), self._copying:
            work(self)
            if self._copy or len(self._rows) > 1:
                self._flush()
        self._advance()

    def do_unless_moved(self, work: Callable[[Writer], None]) -> bool:
        """Store one event by one statement, with no lock before it. Returns whether it is stored.

        Look-ups and refusals count only under the lock, unless that statement finds the run as it was.
        """
        try:
            work(self)
        except (InvalidError, NotFoundError, MovedError):
            return False
        return self._advance()

    def _advance(self) -> bool:
        if not self._end:
            return False
        sql, row = (_ADVANCE_WITH_ROW, self._rows.pop()) if self._rows else (_ADVANCE, ())
        self._tail.last_seq, self._tail.chain, self._tail.status, _ = self._end
        return bool(self._server.one(sql, *self._end, self._run.rid, self.last_seq, *row))

    def add(
        self,
        seq: int,
        draft: Draft,
        caused_by: int | None,
        payload: str,
        digest: bytes | None,
        req_hash: bytes | None,
        chain: bytes | None,
        index_entry: tuple[str, int] | None,
    ) -> None:
        type, ts_ms = draft.type, draft.verbatim[0] if draft.verbatim else self._now_ms
        model = tool = None
        if digest:
            model, tool = (draft.label, None) if type.startswith("llm.") else (None, draft.label)
            if len(self._recent_hashes) == _MAX_RECENT:
                self._recent_hashes.clear()
            self._recent_hashes[seq] = digest
        if draft.idem:
            if len(self._recent_keys) == 20 * _MAX_RECENT:
                self._flush()
                self._recent_keys.clear()
                self._has_older_keys.clear()
            self._recent_keys[draft.idem] = seq
        blob_hash = (digest or sha3(payload.encode())) if blob_of(type, payload, self._blob_min) else None
        kind, n = (_indexed(index_entry[0]), index_entry[1]) if index_entry else (None, None)
        figures, ctx = figures_in(draft.ctx), ctx_to_store(draft, caused_by, bool(digest or chain))
        self._rows.append(
            (self._run.rid, seq, ts_ms, caused_by, type, draft.actor, payload, ctx, draft.idem, model, tool,
             digest, req_hash, chain, blob_hash, kind, n, figures.cost_usd, figures.tokens, figures.dur_ms)
        )  # fmt: skip
        has_ended = type == "run.ended"
        self._end = (seq, chain, dict(parse(payload))["status"], ts_ms) if has_ended else (seq, chain, "live", None)
        self._tail.lacks.discard(type)
        if index_entry and index_entry[0] in self._tail.highest:
            self._tail.highest[index_entry[0]] = max(self._tail.highest[index_entry[0]], index_entry[1])
        self._chars += len(payload)
        if len(self._rows) == _ROWS_PER_PAGE or (self._chars > _CHARS_PER_PAGE and len(self._rows) > 1):
            self._send()

    def event(self, seq: int) -> Event:
        self._flush()
        return self._events.at(self._run, seq)

    def read(self, after: int, types: Collection[str]) -> Iterator[Event]:
        self._flush()
        return self._events.read(self._run, after, types=types)

    def has_any(self, types: Collection[str], after: int) -> bool:
        if after >= self.last_seq or self._tail.lacks.issuperset(types):
            return False
        self._flush()
        is_found = self._events.newest(self._run.slices_in(after, END), types) > 0
        self._tail.lacks.update(() if is_found or after else types)
        return is_found

    def hash_at(self, seq: int) -> bytes | None:
        if seq in self._recent_hashes:
            return self._recent_hashes[seq]
        rid = self._run.slices_in(seq - 1, seq)[0].rid
        found = self._probe("SELECT hash FROM ag_events WHERE rid = %s AND seq = %s", rid, seq)
        return found[0] if found else None

    def seq_of_idem(self, key: str, inherited: bool) -> int | None:
        if key in self._recent_keys:
            return self._recent_keys[key]
        parts = self._run.slices[::-1] if inherited else [self._run.own]
        if (
            self._recent_keys and inherited not in self._has_older_keys
        ):  # a long batch into a run without keys asks once
            sql = (
                "SELECT count(*) FROM (SELECT 1 FROM ag_events WHERE rid = ANY(%s) AND idem IS NOT NULL LIMIT %s) keyed"
            )
            count = self._probe(sql, [part.rid for part in parts], len(self._recent_keys) + 1)[0]
            self._has_older_keys[inherited] = count > len(self._recent_keys)
        for part in parts if self._has_older_keys.get(inherited, True) else ():
            found = self._probe("SELECT seq FROM ag_events WHERE rid = %s AND idem = %s", part.rid, key, flush=False)
            if found and found[0] <= part.until:
                return int(found[0])
        return None

    def highest_ordinal(self, kind: str) -> int:
        sql = f"SELECT max(obj_n) FROM ag_events WHERE rid = %s AND obj_kind = %s AND {TYPED_SEQ} <= %s"
        if kind not in self._tail.highest:
            found = (self._probe(sql, part.rid, _indexed(kind), part.until)[0] or 0 for part in self._run.slices)
            self._tail.highest[kind] = max(found)
        return self._tail.highest[kind]

    def newest_indexed(self, kind: str, n: int) -> tuple[int, str] | None:
        sql = (
            "SELECT seq, type FROM ag_events WHERE rid = %s AND obj_kind = %s AND obj_n = %s"
            f" AND {TYPED_SEQ} <= %s ORDER BY {TYPED_SEQ} DESC LIMIT 1"
        )
        found = (self._probe(sql, part.rid, _indexed(kind), n, part.until) for part in reversed(self._run.slices))
        return next(filter(None, found), None)

    def _probe(self, sql: str, *values: object, flush: bool = True) -> Any:
        self._flush() if flush else self._stop_copying()
        return self._server.one(sql, *values)

    def _send(self) -> None:
        if self._copy is None:
            self._copy = self._copying.enter_context(self._server.connection.cursor().copy(_COPY))
            self._copy.set_types(list(_TYPES.values()))
        for row in self._rows:
            self._copy.write_row(row)
        self._rows, self._chars = [], 0

    def _stop_copying(self) -> None:
        self._copying.close()
        self._copy = None

    def _flush(self) -> None:
        if len(self._rows) == 1 and self._copy is None:
            self._server.run(_INSERT, *self._rows.pop())
        elif self._rows:
            self._send()
        self._stop_copying()
