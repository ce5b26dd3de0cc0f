"""Reading events, slice by slice and page by page, with no transaction held in between."""

from __future__ import annotations

from itertools import chain, starmap
from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import DamagedError, NotFoundError
from activegraph_cli.log.checksum import intact_call_event, intact_fields, with_intact_ctx
from activegraph_cli.log.model import END, VALUE, Event
from activegraph_cli.log.postgres.schema import IS_RESPONSE, TYPED_SEQ

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    from activegraph_cli.log.interface import StoredRow
    from activegraph_cli.log.model import Run, Slice
    from activegraph_cli.log.postgres.server import Server

_COLUMNS = "seq, type, actor, caused_by, payload, ctx, hash, req_hash, chain, ts_ms"
_AS_BYTES = "convert_to({}, 'UTF8')"
_STORED_COLUMNS = (
    "seq, type, actor, caused_by, split_part(idem, ' ', 1), hash, chain, body_hash,"
    f" {_AS_BYTES.format('ctx')}, {_AS_BYTES.format('payload')}"
)
_FIELD_COLUMNS = (
    "seq, type, actor, caused_by, ts_ms, split_part(idem, ' ', 1), model, tool, hash, req_hash, chain,"
    f" {_AS_BYTES.format('ctx')}, {_AS_BYTES.format('payload')}"
)
_PAGE_ROWS, _PAGE_BYTES = 2000, 4 << 20
_IN_SLICE = "rid = %s AND seq > %s AND seq <= %s"
_IN_TYPED_SLICE = f"rid = %s AND {TYPED_SEQ} > %s AND {TYPED_SEQ} <= %s"
_OF_ACTOR = "actor = coalesce(%s, actor)"
_ALL = f"SELECT * FROM ag_events WHERE {_IN_SLICE} AND {_OF_ACTOR} ORDER BY seq LIMIT {_PAGE_ROWS}"
# Merging one index range per type costs the same however many other events lie between.
_OF_TYPES = f"""
SELECT found.* FROM unnest(%s::text[]) wanted (name), LATERAL (
  SELECT * FROM ag_events WHERE type = name AND {_IN_TYPED_SLICE} AND {_OF_ACTOR}
  ORDER BY {TYPED_SEQ} LIMIT {_PAGE_ROWS}
) found ORDER BY seq LIMIT {_PAGE_ROWS}"""
_PAGE = f"""
SELECT {{columns}} FROM (
  SELECT *, sum(octet_length(payload)) OVER (ORDER BY seq) - octet_length(payload) AS before FROM ({{source}}) chosen
) sized WHERE before < {_PAGE_BYTES} ORDER BY seq"""
_NEWEST = f"""
SELECT max((SELECT max({TYPED_SEQ}) FROM ag_events WHERE type = name AND {_IN_TYPED_SLICE}))
FROM unnest(%s::text[]) wanted (name)"""
_FIRST_RESPONSES = f"""
SELECT request, (
  SELECT min({TYPED_SEQ}) FROM ag_events
  WHERE {IS_RESPONSE} AND {{column}} = key AND rid = %s AND {TYPED_SEQ} > after AND {TYPED_SEQ} <= %s
) FROM unnest(%s::int8[], %s::{{type}}[], %s::int8[]) asked (request, key, after)"""


class PostgresEvents:
    """The `Events` of a shared log."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def head(self, run: Run) -> int:
        last = self._server.value("SELECT max(seq) FROM ag_events WHERE rid = %s", run.rid)
        return min(int(last or run.own.after), run.horizon)

    def read(
        self, run: Run, after: int = 0, until: int = END, types: Collection[str] | None = None, actor: str | None = None
    ) -> Iterator[Event]:
        return chain.from_iterable(self.pages(run, after, until, types, actor))

    def pages(
        self, run: Run, after: int = 0, until: int = END, types: Collection[str] | None = None, actor: str | None = None
    ) -> Iterator[list[Event]]:
        for page in self._pages(run, run.slices_in(after, min(until, self.head(run))), _COLUMNS, types, actor):
            yield with_intact_ctx(run.id, list(starmap(Event, page)))

    def at(self, run: Run, seq: int) -> Event:
        for part in run.slices_in(seq - 1, min(seq, run.horizon)):
            if row := self._server.one(f"SELECT {_COLUMNS} FROM ag_events WHERE rid = %s AND seq = %s", part.rid, seq):
                return with_intact_ctx(run.id, [Event(*row)])[0]
        raise DamagedError(f"run {run.id} has lost seq {seq}", hint=f"`active-graph verify --run {run.id}` checks it")

    def last(self, run: Run, types: Collection[str]) -> int:
        return self.newest(run.slices_in(0, run.horizon), types)

    def newest(self, slices: list[Slice], types: Collection[str]) -> int:
        found = (self._server.value(_NEWEST, part.rid, part.after, part.until, list(types)) for part in slices[::-1])
        return int(next(filter(None, found), 0))

    def cost(self, run: Run, after: int, until: int) -> float:
        sql = f"SELECT sum(cost_usd) FROM ag_events WHERE {_IN_SLICE}"
        return sum(self._server.value(sql, p.rid, p.after, p.until) or 0.0 for p in run.slices_in(after, until))

    def time_at(self, rid: int, segment: int, seq: int) -> int | None:
        ts_ms: int | None = self._server.value("SELECT ts_ms FROM ag_events WHERE rid = %s AND seq = %s", rid, seq)
        return ts_ms

    def stored(self, run: Run, after: int, until: int) -> Iterator[StoredRow]:
        return chain.from_iterable(self._pages(run, run.slices_in(after, until), _STORED_COLUMNS))

    def first_misindexed(self, run: Run, after: int, until: int) -> None:
        """Find nothing, since the server's pages are left to its own checksums."""

    def fields(self, run: Run, until: int, with_values: bool = True) -> Iterator[tuple[Any, ...]]:
        payload = "payload" if with_values else f"CASE type WHEN '{VALUE}' THEN '{{}}' ELSE payload END"
        columns = _FIELD_COLUMNS.replace("payload", payload)
        pages = self._pages(run, run.slices_in(0, until), columns)
        return (intact_fields(run.id, row) for page in pages for row in page)

    def responses_to(self, run: Run, requests: Collection[Event]) -> dict[int, int]:
        found: dict[int, int] = {}
        for column, type, only_later in (
            ("caused_by", "int8", True),
            ("req_hash", "bytea", True),
            ("req_hash", "bytea", False),
        ):
            for part in run.slices:
                if waiting := [request for request in requests if request.seq not in found]:
                    seqs = [request.seq for request in waiting]
                    keys = seqs if column == "caused_by" else [request.hash for request in waiting]
                    afters = [max(part.after, seq * only_later) for seq in seqs]
                    sql = _FIRST_RESPONSES.format(column=column, type=type)
                    found |= {
                        seq: first
                        for seq, first in self._server.rows(sql, part.rid, part.until, seqs, keys, afters)
                        if first
                    }
        return found

    def responses(self, run: Run, req_hash: bytes, after: int = 0, without_failures: bool = False) -> Iterator[Event]:
        sql = f"SELECT {_COLUMNS} FROM ag_events WHERE {IS_RESPONSE} AND req_hash = %s AND {_IN_TYPED_SLICE}"
        if without_failures:  # by the spelling that `call` gives a failure, since the payload is only text here
            sql += """ AND (payload !~ '^\\{"name":"[^"]*","exit":[1-9]' OR strpos(payload, '"ok_exit":true') > 0)"""
        for part in reversed(run.slices_in(after, END)):
            until = part.until
            while row := self._server.one(
                f"{sql} ORDER BY {TYPED_SEQ} DESC LIMIT 1", req_hash, part.rid, part.after, until
            ):
                yield intact_call_event(run.id, with_intact_ctx(run.id, [Event(*row)])[0])
                until = row[0] - 1

    def cached_response(self, digest: bytes, by_request: bool) -> Event | None:
        column = "req_hash" if by_request else "hash"
        sql = (
            f"SELECT (SELECT run_id FROM ag_runs WHERE rid = ag_events.rid), {_COLUMNS} FROM ag_events"
            f" WHERE {IS_RESPONSE} AND {column} = %s ORDER BY rid, {TYPED_SEQ} LIMIT 1"
        )
        row = self._server.one(sql, digest)
        return with_intact_ctx(row[0], [Event(*row[1:])])[0] if row else None

    def _pages(
        self,
        run: Run,
        slices: list[Slice],
        columns: str,
        types: Collection[str] | None = None,
        actor: str | None = None,
    ) -> Iterator[list[Any]]:
        sql = _PAGE.format(columns=columns, source=_ALL if types is None else _OF_TYPES)
        wanted = () if types is None else (list(set(types)),)
        for part in slices:
            after = part.after
            while after < part.until and (page := self._server.rows(sql, *wanted, part.rid, after, part.until, actor)):
                after = page[-1][0]
                yield page
            if after < part.until and self._server.value(
                "SELECT status = 'purged' FROM ag_runs WHERE rid = %s", run.rid
            ):
                raise NotFoundError(f"run {run.id} was purged while it was being read")
