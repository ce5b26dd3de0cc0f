"""Usage figures, counted from the segments."""

from __future__ import annotations

from activegraph_cli.jsontext import dumps
from activegraph_cli.log.marks import SETTLED
from activegraph_cli.log.sqlite import rollups
from activegraph_cli.log.sqlite.events import PAYLOAD, last_seq
from activegraph_cli.log.usage import Tally, Usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.model import Run, Slice
    from activegraph_cli.log.sqlite.files import Files
    from activegraph_cli.log.sqlite.vocabulary import Vocabulary

_IN_WINDOW = "FROM run_events WHERE rid = ? AND seq > ? AND seq <= ?"
_ALIKE = f"""
SELECT tid, model, tool_name, count(cost_usd), count(*), sum(cost_usd),
  iif(count(tokens_total), total(tokens_total), NULL), iif(count(dur_ms), total(dur_ms), NULL),
  count(dur_ms), min(dur_ms), max(dur_ms)
{_IN_WINDOW} GROUP BY +tid, +model, +tool_name"""
# Of a response, only the fields that say whether it failed are taken.
_TO_CORRECT = f"""
SELECT * FROM (
  SELECT tid, model, tool_name, tokens_total IS NOT NULL AS has_total, json(ctx) AS ctx, iif(tid IN (7, 9), (
    SELECT json_object('exit', found -> 'exit', 'ok_exit', found -> 'ok_exit', 'error', found -> 'error')
    FROM (SELECT {PAYLOAD} AS found)
    WHERE found ->> 'exit' <> 0 OR found ->> 'error' IS NOT NULL OR ctx ->> '{SETTLED}'
  ), NULL) AS response {_IN_WINDOW} AND (+tid IN (7, 9) OR ctx IS NOT NULL)
) WHERE response IS NOT NULL OR (NOT has_total AND ctx ->> 'usage' IS NOT NULL)"""
# This SQLite sorts in memory, so GROUP BY is only ever given one window of rows.
_WINDOW_ROWS = 50_000
_REQUESTS = (
    "FROM run_events q INDEXED BY idx_re_type WHERE q.rid = ?1 AND q.tid IN (6, 8) AND q.seq > ?2 AND q.seq <= ?3"
)
_RESPONSE = "SELECT 1 FROM run_events INDEXED BY idx_re_reqhash WHERE tid IN (7,9) AND req_hash = {} AND rid = ?1"


def run_usage(files: Files, types: Vocabulary, run: Run, head: int) -> Usage:
    usage = Usage()
    slices = run.slices_in(0, head)
    for part in slices:
        _count(files.segment(part.segment), types, part.rid, part.after, part.until, usage)
    if len(slices) > 1:
        usage.answered += _answered_in_other_slices(files, slices)
    return usage


def _answered_in_other_slices(files: Files, slices: list[Slice]) -> int:
    unanswered = f"SELECT q.hash {_REQUESTS} AND NOT EXISTS ({_RESPONSE.format('q.hash')} AND seq <= ?3)"
    response = f"{_RESPONSE.format('?2')} AND seq <= ?3 LIMIT 1"
    waiting = [
        digest
        for part in slices
        for (digest,) in files.segment(part.segment).rows(unanswered, part.rid, part.after, part.until)
    ]
    asked = len(waiting)
    for part in slices:
        segment = files.segment(part.segment)
        waiting = [digest for digest in waiting if not segment.one(response, part.rid, digest, part.until)]
    return asked - len(waiting)


def store_usage(files: Files, types: Vocabulary) -> Usage:
    def of_segment(seg_id: int) -> Usage:
        return rollups.read(files, seg_id) or segment_usage(files, types, seg_id, files.segment(seg_id))

    usage = Usage()
    usage.runs = files.catalog.value("SELECT count(*) FROM runs")
    for part in files.ask_each_segment(of_segment):
        usage.add(part)
    return usage


def segment_usage(files: Files, types: Vocabulary, seg_id: int, segment: Database) -> Usage:
    """A segment's figures, less those of its purged runs."""
    usage = Usage()
    runs = files.catalog.rows(
        "SELECT rid, coalesce(fork_seq, 0), status FROM runs WHERE seg_id = ? ORDER BY rid", seg_id
    )
    for rid, after, status in runs:
        if status != "purged":
            _count(segment, types, rid, after, last_seq(segment, rid), usage)
    usage.blobs = segment.value("SELECT count(*) FROM blobs")
    if tombstoned := [rid for rid, _, status in runs if status == "purged" and last_seq(segment, rid)]:
        usage.blobs -= segment.value(
            "SELECT count(*) FROM (SELECT body_ref FROM run_events WHERE rid IN (SELECT value FROM json_each(?1))"
            " EXCEPT SELECT body_ref FROM run_events WHERE rid NOT IN (SELECT value FROM json_each(?1)))"
            " WHERE body_ref IS NOT NULL",
            dumps(tombstoned),
        )
    return usage


def _count(segment: Database, types: Vocabulary, rid: int, after: int, until: int, usage: Usage) -> None:
    for start in range(after, until, _WINDOW_ROWS):
        window = (rid, start, min(start + _WINDOW_ROWS, until))
        for tid, model, tool, priced, n, cost, *figures in segment.rows(_ALIKE, *window):
            # SQLite's whole numbers end at 64 bits, and a sum may not.
            whole: list[Any] = [None if figure is None else int(figure) for figure in figures]
            usage.count_alike(types[tid], model, tool, priced, Tally(n, cost, *whole))
        for tid, *others in segment.rows(_TO_CORRECT, *window):
            usage.correct(types[tid], *others)
    answered = f"SELECT count(*) {_REQUESTS} AND ({_RESPONSE.format('q.hash')} AND seq <= ?3)"
    usage.answered += segment.value(answered, rid, after, until)
