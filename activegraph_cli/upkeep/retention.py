"""Retention: choosing the ended runs that are old enough to erase."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.jsontext import dumps
from activegraph_cli.log.model import now_ms
from activegraph_cli.upkeep.erase import Listed

if TYPE_CHECKING:
    from activegraph_cli.db.database import Database

_RUNS = """
SELECT rid, run_id, seg_id, parent_rid, iif(status = 'live', NULL, coalesce(ended_ms, started_ms)),
  EXISTS (SELECT 1 FROM json_each(tags) WHERE CAST(value AS TEXT) IN (SELECT value FROM json_each(?)))
FROM runs WHERE status <> 'purged' ORDER BY rid DESC"""


class Policy(NamedTuple):
    """What `maintain` was told to keep."""

    older_than_s: int
    keep_last: int
    keep_tags: list[str]


class Plan(NamedTuple):
    """The runs that a policy erases, and those that it spares only because a fork needs them."""

    erased: list[Listed]
    kept: list[dict[str, object]]  # old enough, but needed


def plan(catalog: Database, policy: Policy) -> Plan:
    runs = catalog.rows(_RUNS, dumps(policy.keep_tags))
    by_end = sorted(((ended_ms, rid) for rid, _, _, _, ended_ms, _ in runs if ended_ms is not None), reverse=True)
    newest = {rid for _, rid in by_end[: policy.keep_last]}
    cut_off_ms = now_ms() - 1000 * policy.older_than_s
    made = Plan([], [])
    needed_by: dict[int, str] = {}
    for rid, run_id, seg_id, parent_rid, ended_ms, is_tagged in runs:  # forks come before their parents
        if ended_ms is None or ended_ms > cut_off_ms or is_tagged or rid in newest:
            needed_by[parent_rid] = run_id
        elif fork := needed_by.get(rid):
            needed_by[parent_rid] = fork
            made.kept.append({"run": run_id, "reason": "ancestor of a kept fork", "needed_by": fork})
        else:
            made.erased.append(Listed(rid, run_id, seg_id))
    return Plan(made.erased[::-1], made.kept[::-1])
