"""Reading events. A lineage is read slice by slice and page by page, with no transaction held in between."""

from __future__ import annotations

from itertools import chain

from activegraph_cli.errors import DamagedError, NotFoundError, damaged
from activegraph_cli.log.checksum import intact_call_event, intact_fields, with_intact_ctx
from activegraph_cli.log.model import END, TYPE_IDS, VALUE, Event
from activegraph_cli.log.sqlite import vocabulary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator
    from typing import Any

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.interface import StoredRow
    from activegraph_cli.log.model import Run, Slice
    from activegraph_cli.log.sqlite.files import Files

PAYLOAD = "coalesce(payload, (SELECT body FROM blobs WHERE blobs.hash = body_ref))"
_COLUMNS = f"seq, tid, aid, caused_by, json(ctx), hash, req_hash, chain, ts_ms, json({PAYLOAD})"
_AT = f"SELECT {_COLUMNS} FROM run_events WHERE rid = ? AND seq = ?"
_IDEM = "substr(idem, 1, instr(idem || ' ', ' ') - 1)"
_IF_JSON = "CASE WHEN json_valid({0}, 9) THEN CAST(json({0}) AS BLOB) WHEN {0} IS NOT NULL THEN x'' END"
_STORED_COLUMNS = (
    f"seq, tid, aid, caused_by, {_IDEM}, hash, chain, body_ref, {_IF_JSON.format('ctx')},"
    f" (SELECT {_IF_JSON.format('found')} FROM (SELECT {PAYLOAD} AS found))"
)
_FIELD_COLUMNS = (
    f"seq, tid, aid, caused_by, ts_ms, {_IDEM}, model, tool_name, hash, req_hash,"
    f" chain, CAST(json(ctx) AS BLOB), CAST(json({PAYLOAD}) AS BLOB)"
)
_FIELD_COLUMNS_WITHOUT_VALUES = _FIELD_COLUMNS.replace(
    f"json({PAYLOAD})", f"CASE tid WHEN {TYPE_IDS[VALUE]} THEN '{{}}' ELSE json({PAYLOAD}) END"
)
_IS_NO_FAILURE = f"(coalesce({PAYLOAD} ->> 'exit', 0) = 0 OR {PAYLOAD} ->> 'ok_exit')"
_IN_SLICE = "rid = ?1 AND seq > ?2 AND seq <= ?3"
_SEQS_PER_PAGE = 2000
_MAX_MERGED_TYPES = 100


def last_seq(segment: Database, rid: int) -> int:
    """The seq of a run's last own event, or 0.

    Asking for the last column too makes SQLite check the row's layout. A damaged one could give a seq in the trillions,
    and readers would work their way up to it.
    """
    return int(segment.value("SELECT seq, ts_ms FROM run_events WHERE rid = ? ORDER BY seq DESC LIMIT 1", rid) or 0)


class SqliteEvents:
    """The `Events` of a SQLite store, read from its segments."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self.types = vocabulary.event_types(files)
        self.actors = vocabulary.actors(files)

    def head(self, run: Run) -> int:
        own = run.own
        return min(last_seq(self._files.segment(own.segment), own.rid) or own.after, run.horizon)

    def read(
        self, run: Run, after: int = 0, until: int = END, types: Collection[str] | None = None, actor: str | None = None
    ) -> Iterator[Event]:
        return chain.from_iterable(self.pages(run, after, until, types, actor))

    def pages(
        self, run: Run, after: int = 0, until: int = END, types: Collection[str] | None = None, actor: str | None = None
    ) -> Iterator[list[Event]]:
        # The head comes first: a type that is registered after it was read has no event before it.
        slices = run.slices_in(after, until if until <= min(run.own.after, run.horizon) else min(until, self.head(run)))
        if (condition := self._condition(types, actor)) is None:
            return
        for part in slices:
            for page in self._pages(run, part, _COLUMNS, condition):
                events = self._events(part.run_id, part.segment, page)
                if types is not None and not {event.type for event in events}.issubset(types):
                    raise damaged(self._files.path(part.segment), "an event's type differs from its index")
                yield events

    def at(self, run: Run, seq: int) -> Event:
        for part in run.slices:
            if part.after < seq <= min(part.until, run.horizon):
                if rows := self._files.segment(part.segment).rows(_AT, part.rid, seq):
                    return self._events(part.run_id, part.segment, rows)[0]
        if self._is_purged(run.rid):
            raise NotFoundError(f"run {run.id} was purged while it was being read")
        raise DamagedError(f"run {run.id} has lost seq {seq}", hint=f"`active-graph verify --run {run.id}` checks it")

    def last(self, run: Run, types: Collection[str]) -> int:
        tids = self.types.numbers_of(types)
        newest = [
            f"(SELECT max(seq) FROM run_events INDEXED BY idx_re_type WHERE tid = {t} AND {_IN_SLICE})" for t in tids
        ]
        for part in reversed(run.slices_in(0, run.horizon)) if tids else ():
            found = self._files.segment(part.segment).one(
                f"SELECT {', '.join(newest)}", part.rid, part.after, part.until
            )
            if seq := max(seq or 0 for seq in found):
                return int(seq)
        return 0

    def cost(self, run: Run, after: int, until: int) -> float:
        sql = f"SELECT total(cost_usd) FROM run_events WHERE {_IN_SLICE}"
        parts = run.slices_in(after, until)
        return sum(float(self._files.segment(p.segment).value(sql, p.rid, p.after, p.until)) for p in parts)

    def time_at(self, rid: int, segment: int, seq: int) -> int | None:
        sql = "SELECT ts_ms FROM run_events WHERE rid = ? AND seq = ?"
        ts_ms: int | None = self._files.segment(segment).value(sql, rid, seq)
        return ts_ms

    def stored(self, run: Run, after: int, until: int) -> Iterator[StoredRow]:
        for part in run.slices_in(after, until):
            for page in self._pages(run, part, _STORED_COLUMNS, _IN_SLICE):
                yield from self._named(page)

    def first_misindexed(self, run: Run, after: int, until: int) -> int | None:
        from activegraph_cli.log.sqlite.cross_check import first_misindexed

        return first_misindexed(self._files, self.types, self.actors, run, after, until)

    def fields(self, run: Run, until: int, with_values: bool = True) -> Iterator[tuple[Any, ...]]:
        columns = _FIELD_COLUMNS if with_values else _FIELD_COLUMNS_WITHOUT_VALUES
        for part in run.slices_in(0, until):
            for page in self._pages(run, part, columns, _IN_SLICE):
                yield from [intact_fields(run.id, row) for row in self._named(page)]

    def responses_to(self, run: Run, requests: Collection[Event]) -> dict[int, int]:
        found: dict[int, int] = {}
        for index, column, only_later in (
            ("idx_re_caused", "caused_by", True),
            ("idx_re_reqhash", "req_hash", True),
            ("idx_re_reqhash", "req_hash", False),
        ):
            sql = f"SELECT min(seq) FROM run_events INDEXED BY {index} WHERE {_IN_SLICE} AND tid IN (7,9)"
            sql += f" AND {column} = ?4"
            # Slice by slice, or a long lineage would open each of its segments for each request.
            for part in run.slices:
                for request in requests:
                    after = max(part.after, request.seq if only_later else 0)
                    if request.seq not in found and after < part.until:
                        key = request.hash if column == "req_hash" else request.seq
                        if seq := self._files.segment(part.segment).value(sql, part.rid, after, part.until, key):
                            found[request.seq] = seq
        return found

    def responses(self, run: Run, req_hash: bytes, after: int = 0, without_failures: bool = False) -> Iterator[Event]:
        newest = (
            f"SELECT seq FROM run_events INDEXED BY idx_re_reqhash WHERE {_IN_SLICE} AND tid IN (7,9) AND tid = ?4"
            f" AND req_hash = ?5 AND {_IS_NO_FAILURE if without_failures else 1} ORDER BY seq DESC LIMIT 1"
        )
        for part in reversed(run.slices_in(after, END)):
            until, segment = part.until, self._files.segment(part.segment)
            while seq := max(segment.value(newest, part.rid, part.after, until, tid, req_hash) or 0 for tid in (7, 9)):
                if seq > until:  # or else this might never end
                    raise damaged(segment.path, "its index of responses is out of order")
                yield intact_call_event(run.id, self.at(run, seq))
                until = seq - 1

    def cached_response(self, digest: bytes, by_request: bool) -> Event | None:
        index, column = ("idx_re_reqhash", "req_hash") if by_request else ("idx_re_hash", "hash")
        first_of_tid = (
            f"SELECT rid, seq FROM run_events INDEXED BY {index} WHERE {column} = ? AND tid IN (7,9) AND tid = ?"
            " AND rid > ? ORDER BY rid, seq LIMIT 1"
        )

        def look_in(seg_id: int) -> Event | None:
            segment, rid = self._files.segment(seg_id), 0
            while found := [row for tid in (7, 9) for row in segment.rows(first_of_tid, digest, tid, rid)]:
                rid, seq = min(found)
                if not self._is_purged(rid):
                    run_id = self._files.catalog.value("SELECT run_id FROM runs WHERE rid = ?", rid)
                    events = self._events(run_id, seg_id, segment.rows(_AT, rid, seq))
                    return events[0] if events else None
            return None

        return next(filter(None, self._files.ask_each_segment(look_in)), None)

    def _condition(self, types: Collection[str] | None, actor: str | None) -> str | None:
        """The WHERE clause for these filters, or None if nothing can match.

        Only numbers from the catalog reach the SQL.
        """
        condition = _IN_SLICE
        if actor is not None:
            if (aid := self.actors.number(actor)) is None:
                return None
            condition += f" AND aid = {aid}"
        if types is None:
            return condition
        tids = self.types.numbers_of(types)
        if len(tids) > _MAX_MERGED_TYPES:
            return f"{condition} AND +tid IN ({', '.join(map(str, tids))})"
        # Merging one index range per type costs the same however many other events lie between.
        ranges = [
            f"SELECT seq FROM run_events INDEXED BY idx_re_type WHERE tid = {tid} AND {condition}" for tid in tids
        ]
        merged = f"rid = ?1 AND seq IN ({' UNION ALL '.join(ranges)} ORDER BY seq LIMIT {_SEQS_PER_PAGE})"
        return merged if tids else None

    def _pages(self, run: Run, part: Slice, columns: str, condition: str) -> Iterator[list[Any]]:
        sql = f"SELECT {columns} FROM run_events WHERE {condition} ORDER BY seq"
        after = part.after
        while after < part.until:
            page = self._files.segment(part.segment).page(sql, part.rid, after, part.until)
            if not page:
                if self._is_purged(run.rid):
                    raise NotFoundError(f"run {run.id} was purged while it was being read")
                return
            if not after < page[-1][0] <= part.until:  # or else the pages might never end
                raise damaged(self._files.path(part.segment), "its events are out of order")
            after = page[-1][0]
            yield page

    def _named(self, page: list[Any]) -> list[Any]:
        """Rows that begin with a seq, a type and an actor, with names in the place of those two numbers."""
        return [(row[0], self.types[row[1]], self.actors[row[2]], *row[3:]) for row in page]

    def _events(self, run_id: str, seg_id: int, page: list[Any]) -> list[Event]:
        types, actors = self.types, self.actors
        events = [
            Event(
                seq, types[tid], actors[aid], cause, payload or self._lost(seg_id, seq), ctx, digest, asked, link, ts_ms
            )
            for seq, tid, aid, cause, ctx, digest, asked, link, ts_ms, payload in page
        ]
        return with_intact_ctx(run_id, events)

    def _lost(self, seg_id: int, seq: int) -> str:
        raise DamagedError(f"cannot open {self._files.path(seg_id)}: the payload of seq {seq} is missing")

    def _is_purged(self, rid: int) -> bool:
        return self._files.catalog.value("SELECT status FROM runs WHERE rid = ?", rid) in ("purged", None)
