"""Writing to one run, within a transaction on its segment."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError, MovedError, NotFoundError
from activegraph_cli.hashing import sha3
from activegraph_cli.log.blobs import blob_of
from activegraph_cli.log.checksum import ctx_to_store
from activegraph_cli.log.model import END, TYPE_IDS, now_ms
from activegraph_cli.log.sqlite.inserts import Inserts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator
    from typing import Any

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.interface import Writer
    from activegraph_cli.log.model import Event, Run, Slice
    from activegraph_cli.log.sqlite.events import SqliteEvents
    from activegraph_cli.log.sqlite.files import Files
    from activegraph_cli.log.sqlite.runs import SqliteRuns

    # A run's last seq, and its chain there.
    RunEnd = tuple[int, bytes | None]

_ID_INDEX = "FROM run_events INDEXED BY idx_re_objn WHERE rid = ? AND obj_kind = ? AND obj_n IS NOT NULL"
_MAX_RECENT = 10_000
_ENDED = TYPE_IDS["run.ended"]
# SQLite binds NaN as NULL, and the driver hands a float over ten times as fast as None.
_NULL = float("nan")
_NOT_INDEXED = (_NULL, _NULL)


class SqliteWriter:
    """The `Writer` of a SQLite store. For a run that is not live, only the look-ups work."""

    def __init__(
        self, files: Files, runs: SqliteRuns, events: SqliteEvents, run: Run, status: str, blob_min: int
    ) -> None:
        self._files = files
        self._runs = runs
        self._events = events
        self._tids, self._aids = events.types.numbers, events.actors.numbers
        self._run = run
        self._blob_min = blob_min
        self._inserts: Inserts | None = None
        # These answer look-ups for the newest rows, so that a page need not be inserted before it is full.
        self._recent_hashes: dict[int, bytes] = {}
        self._recent_keys: dict[str, int] = {}
        self._now_ms = now_ms()
        self.status = status
        self.last_seq = run.own.after
        self.chain: bytes | None = None
        # Where it has left the run, if it has added anything and the run is still live.
        self.end: RunEnd | None = None

    def do(self, segment: Database, work: Callable[[Writer], None]) -> None:
        """Do work within the transaction that is open on the run's own segment."""
        self._inserts = Inserts(segment)
        self.find_end()
        work(self)
        self._inserts.flush()

    def do_unless_moved(self, segment: Database, work: Callable[[Writer], None], end: RunEnd) -> bool:
        """Store one event after `end`, without asking where the run ends. Returns whether it is stored.

        If the run has moved, that seq is taken. Look-ups and refusals count only if it is not.
        """
        self._inserts = Inserts(segment)
        self.last_seq, self.chain = end
        try:
            work(self)
        except (InvalidError, NotFoundError, MovedError):
            return False
        return self._inserts.commit_unless_taken()

    def find_end(self) -> None:
        run = self._run
        if tail := self._runs.tail(run.rid, run.own.segment):
            self.last_seq, ended_as, _, self.chain = tail
            self.status = ended_as or self.status
        else:
            self.chain = self._files.catalog.value("SELECT chain_seed FROM runs WHERE rid = ?", run.rid)
            if self.last_seq:  # the Bash port gets the seed wrong for a fork below its parent's fork point
                self.chain = self._at("chain", self.last_seq) or self.chain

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
        assert self._inserts
        tid = self._tids.get(draft.type) or self._events.types.number(draft.type)
        aid = self._aids.get(draft.actor) or self._events.actors.number(draft.actor)
        tool: object = _NULL
        model: object = _NULL
        blob_hash = None
        if digest:
            tool, model = (draft.label, _NULL) if tid in (8, 9) else (_NULL, draft.label)
            if len(self._recent_hashes) == _MAX_RECENT:
                self._recent_hashes.clear()
            self._recent_hashes[seq] = digest
        if draft.idem:
            if len(self._recent_keys) == _MAX_RECENT:
                self._flush()
                self._recent_keys.clear()
            self._recent_keys[draft.idem] = seq
        if blob := blob_of(draft.type, payload, self._blob_min):
            self._inserts.add_blob(blob_hash := digest or sha3(payload.encode()), blob)
        self.end = None if tid == _ENDED else (seq, chain)
        ctx = draft.ctx and ctx_to_store(draft, caused_by, bool(digest or chain))
        kind, n = index_entry or _NOT_INDEXED
        self._inserts.add(
            (self._run.rid, seq, tid, aid, caused_by or _NULL, _NULL if blob_hash else payload, blob_hash or _NULL,
             ctx or _NULL, digest or _NULL, chain or _NULL, draft.idem or _NULL, tool, model, req_hash or _NULL,
             kind, n, draft.verbatim[0] if draft.verbatim else self._now_ms)
        )  # fmt: skip

    def event(self, seq: int) -> Event:
        self._flush()
        return self._events.at(self._run, seq)

    def read(self, after: int, types: Collection[str]) -> Iterator[Event]:
        self._flush()
        return self._events.read(self._run, after, types=types)

    def has_any(self, types: Collection[str], after: int) -> bool:
        if after >= self.last_seq or not (tids := self._events.types.numbers_of(types)):
            return False
        sql = f"SELECT 1 FROM run_events INDEXED BY idx_re_type WHERE rid = ? AND tid IN ({', '.join(map(str, tids))})"
        parts = self._run.slices_in(after, END)
        return any(
            self._probe(part, f"{sql} AND seq > ? AND seq <= ? LIMIT 1", part.after, part.until) for part in parts
        )

    def hash_at(self, seq: int) -> bytes | None:
        return self._recent_hashes.get(seq) or self._at("hash", seq)

    def seq_of_idem(self, key: str, inherited: bool) -> int | None:
        if key in self._recent_keys:
            return self._recent_keys[key]
        sql = "SELECT seq FROM run_events INDEXED BY idx_re_idem WHERE rid = ? AND idem = ? AND seq <= ?"
        for part in reversed(self._run.slices) if inherited else (self._run.own,):
            if seq := self._files.segment(part.segment).value(sql, part.rid, key, part.until):
                return int(seq)
        return None

    def highest_ordinal(self, kind: str) -> int:
        return max(self._highest_in(part, kind) for part in self._run.slices)

    def newest_indexed(self, kind: str, n: int) -> tuple[int, str] | None:
        sql = f"SELECT seq, tid {_ID_INDEX} AND obj_n = ? AND seq <= ? ORDER BY seq DESC LIMIT 1"
        for part in reversed(self._run.slices):
            if found := self._probe(part, sql, kind, n, part.until):
                return found[0], self._events.types[found[1]]
        return None

    def _highest_in(self, part: Slice, kind: str) -> int:
        """A kind's highest ordinal in a slice.

        It bisects, since an ancestor may have minted many ids after the cut-off.
        """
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

    def _flush(self) -> None:
        if self._inserts:
            self._inserts.flush()
