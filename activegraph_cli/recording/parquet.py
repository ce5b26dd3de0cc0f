"""Events as Parquet, a row for each, written a bounded group of rows at a time."""

from __future__ import annotations

import io
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from activegraph_cli.errors import PurgedError
from activegraph_cli.log.model import Run
from activegraph_cli.log.usage import figures_in
from activegraph_cli.recording.private import SecretGuard

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Slice
    from activegraph_cli.session import Session

SCHEMA = pa.schema(
    [
        pa.field("run", pa.string(), nullable=False),
        pa.field("seq", pa.int64(), nullable=False),
        pa.field("ts", pa.timestamp("ms", "UTC"), nullable=False),
        pa.field("type", pa.string(), nullable=False),
        pa.field("actor", pa.string(), nullable=False),
        ("caused_by", pa.int64()),
        ("model", pa.string()),
        ("tool", pa.string()),
        ("cost_usd", pa.float64()),
        ("tokens", pa.int64()),
        ("input_tokens", pa.int64()),
        ("output_tokens", pa.int64()),
        ("dur_ms", pa.int64()),
        ("idem", pa.string()),
        ("hash", pa.string()),
        ("req_hash", pa.string()),
        ("chain", pa.string()),
        ("ctx", pa.string()),
        pa.field("payload", pa.string(), nullable=False),
    ]
)
_GROUP_ROWS = 50_000
_GROUP_BYTES = 16 << 20
# The footer is kept in memory to the end, and the least and greatest payload of each group would swell it.
_WITH_STATISTICS = SCHEMA.names[: SCHEMA.get_field_index("idem")]


class Export:
    """A Parquet export of a run's lineage, or with no run of the whole store, where a fork adds only its own events."""

    def __init__(self, session: Session, run: Run | None) -> None:
        self.events = 0
        self._session = session
        self._run = run

    def pieces(self) -> Iterator[bytes]:
        """Yield the file's bytes. The footer comes last, and no reader accepts a file that lacks it."""
        self._require_no_secret()
        sink = _Sink()
        with pq.ParquetWriter(sink, SCHEMA, compression="zstd", write_statistics=_WITH_STATISTICS) as writer:
            for rows in self._groups():
                columns = [
                    pa.array(column, kind) for column, kind in zip(zip(*rows, strict=True), SCHEMA.types, strict=True)
                ]
                writer.write_batch(pa.record_batch(columns, schema=SCHEMA))
                self.events += len(rows)
                rows.clear()
                self._session.caller.progress(self.events)
                yield sink.take()
        yield sink.take()

    def _require_no_secret(self) -> None:
        """Look before the first byte, since that may go to standard output."""
        guard = SecretGuard(self._session.settings)
        for part in self._slices() if guard.knows_any else ():
            alone = Run([(part.rid, part.run_id, part.segment, part.after)])
            for seq, kind, actor, _, _, idem, *_, ctx, payload in self._session.log.events.fields(alone, part.until):
                texts = (text and text.decode(errors="replace") for text in (payload, ctx))
                guard.require_none(part.run_id, seq, kind, *texts, idem, actor)

    def _slices(self) -> Iterable[Slice]:
        log = self._session.log
        return self._run.slices_in(0, log.events.head(self._run)) if self._run else _own_slices(log)

    def _groups(self) -> Iterator[list[tuple[object, ...]]]:
        log = self._session.log
        rows: list[tuple[object, ...]] = []
        size = 0
        for part in self._slices():
            alone = Run([(part.rid, part.run_id, part.segment, part.after)])
            for fields in log.events.fields(alone, part.until):
                seq, kind, actor, caused_by, ts_ms, idem, model, tool, *hashes, ctx, payload = fields
                if payload is None:
                    log.events.at(alone, seq)  # raises the error that names the damage
                size += len(payload) + len(ctx or b"")
                ctx, payload = ctx and ctx.decode(errors="replace"), payload.decode(errors="replace")
                head = (part.run_id, seq, ts_ms, kind, actor, caused_by, model, tool)
                rows.append((*head, *_figures(ctx), idem, *(value and value.hex() for value in hashes), ctx, payload))
                if len(rows) == _GROUP_ROWS or size > _GROUP_BYTES:
                    yield rows
                    rows, size = [], 0
        if rows:
            yield rows


def _own_slices(log: Log) -> Iterator[Slice]:
    for summary in log.runs.summaries(None, None):
        with suppress(PurgedError):
            run = log.runs.get(str(summary["run"]))
            yield from run.slices_in(run.own.after, log.events.head(run))


def _figures(ctx: str | None) -> tuple[float | None, ...]:
    """An event's figures, in the order of their columns."""
    found = figures_in(ctx)
    return found.cost_usd, found.tokens, found.input_tokens, found.output_tokens, found.dur_ms


class _Sink(io.RawIOBase):
    """A file object that collects what the Parquet writer writes, until it is taken."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        taken, self._pieces = self._pieces, []
        return b"".join(taken)
