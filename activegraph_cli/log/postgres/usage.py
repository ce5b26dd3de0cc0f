"""Usage figures, counted by the server."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.log.marks import SETTLED
from activegraph_cli.log.postgres.schema import IS_RESPONSE
from activegraph_cli.log.usage import Tally, Usage

if TYPE_CHECKING:
    from activegraph_cli.log.model import Slice
    from activegraph_cli.log.postgres.server import Server

_TALLIES = """
SELECT type, model, tool, count(cost_usd), count(*), sum(cost_usd), sum(tokens), sum(dur_ms), count(dur_ms),
  min(dur_ms), max(dur_ms)
FROM ag_events e WHERE {} GROUP BY type, model, tool"""
# By the text, since the server's JSON functions refuse some that is valid.
_MAY_HAVE_FAILED = f"""({IS_RESPONSE} AND (payload ~ '"error":[^n]|"exit":[^0]' OR strpos(ctx, '"{SETTLED}":') > 0))"""
_TO_CORRECT = f"""
SELECT rid, seq, type, model, tool, tokens IS NOT NULL, ctx, CASE WHEN {_MAY_HAVE_FAILED} THEN payload END
FROM ag_events e WHERE {{}} AND (rid, seq) > (%s, %s)
  AND ({_MAY_HAVE_FAILED} OR tokens IS NULL AND strpos(ctx, '_tokens":') > 0)
ORDER BY rid, seq LIMIT 100"""
_ANSWERED = f"""
SELECT count(*) FROM ag_events q WHERE type IN ('llm.requested', 'tool.requested') AND {{}}
AND EXISTS (SELECT 1 FROM ag_events e WHERE {IS_RESPONSE} AND e.req_hash = q.hash AND {{}})"""


def _within(slices: list[Slice], table: str) -> str:
    parts = [f"{table}.rid = {part.rid:d} AND {table}.seq <= {part.until:d}" for part in slices]
    return f"({' OR '.join(parts) or 'false'})"


def usage_of(server: Server, slices: list[Slice] | None) -> Usage:
    """The usage of a lineage, or else of the store, where a request counts as answered only within its own run."""
    usage, events = Usage(), "true" if slices is None else _within(slices, "e")
    for type, model, tool, priced, count, cost, *others in server.rows(_TALLIES.format(events)):
        figures = [None if figure is None else int(figure) for figure in others]  # a sum of bigints is a decimal
        tally = Tally(count, cost, figures[0], figures[1], figures[2] or 0, *figures[3:])
        usage.count_alike(type, model, tool, priced, tally)
    place = (0, 0)
    while page := server.rows(_TO_CORRECT.format(events), *place):
        place = page[-1][:2]
        for row in page:
            usage.correct(*row[2:])
    if slices is not None:
        usage.answered = server.value(_ANSWERED.format(_within(slices, "q"), events))
        return usage
    usage.answered = server.value(_ANSWERED.format("true", "e.rid = q.rid"))
    usage.runs = server.value("SELECT count(*) FROM ag_runs")
    usage.blobs = server.value("SELECT count(DISTINCT body_hash) FROM ag_events")
    return usage
