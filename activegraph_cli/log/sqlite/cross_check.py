"""Comparing rows with the indexes and the copies that repeat them.

SQLite has no checksums, and a look-up in a damaged b-tree just finds nothing. A resume would take that for a step that
is still to do. `PRAGMA integrity_check` reads a whole file, so these ask only about one run or one key.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import damaged
from activegraph_cli.log.model import END

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run, Slice
    from activegraph_cli.log.sqlite.files import Files
    from activegraph_cli.log.sqlite.vocabulary import Vocabulary


def _is_in(index: str, condition: str) -> str:
    return f"EXISTS (SELECT 1 FROM run_events INDEXED BY {index} WHERE {condition} AND rid = e.rid AND seq = e.seq)"


_IS_INDEXED = f"""{_is_in("idx_re_type", "tid = e.tid")}
AND (caused_by IS NULL OR {_is_in("idx_re_caused", "caused_by = e.caused_by")})
AND (idem IS NULL OR {_is_in("idx_re_idem", "idem = e.idem")})
AND (obj_n IS NULL OR {_is_in("idx_re_objn", "obj_kind IS e.obj_kind AND obj_n = e.obj_n")})
AND (tid NOT IN (7,9) OR {_is_in("idx_re_reqhash", "tid IN (7,9) AND req_hash IS e.req_hash AND +tid = e.tid")})"""
_SURVEY = f"""
SELECT min(CASE WHEN {_IS_INDEXED} THEN NULL ELSE seq END), group_concat(DISTINCT tid), group_concat(DISTINCT aid)
FROM run_events e WHERE rid = ? AND seq > ? AND seq <= ?"""
# The index lists events that the table has lost from its end, or that a fork's damaged starting point hides.
_FIRST_OUTSIDE = """
SELECT min(seq) FROM run_events INDEXED BY idx_re_type WHERE rid = ?1
AND (seq <= ?2 OR seq > coalesce((SELECT seq FROM run_events WHERE rid = ?1 ORDER BY seq DESC LIMIT 1), 0))"""
# The Bash port's runs, whose env names no Python, may have a wrong seed.
_LISTING = """
SELECT EXISTS (SELECT 1 FROM runs INDEXED BY idx_runs_seg WHERE seg_id = r.seg_id AND status = r.status AND rid = r.rid)
  AND (parent_rid IS NULL
    OR EXISTS (SELECT 1 FROM runs INDEXED BY idx_runs_parent WHERE parent_rid = r.parent_rid AND rid = r.rid)),
  CASE WHEN env ->> 'python' IS NOT NULL THEN chain_seed END
FROM runs r WHERE rid = ?"""
_HAS_ALL_RUNS = """
SELECT (SELECT count(*) FROM runs NOT INDEXED) = (SELECT count(*) FROM runs INDEXED BY idx_runs_seg WHERE seg_id)"""
# The cheap search for the bytes comes first, so that few rows are parsed.
_RUNS_OF_KEY = """
SELECT run_id, EXISTS (SELECT 1 FROM json_each(tags) WHERE value = ?1)
  AND run_id IS (SELECT run_id FROM runs WHERE rid = (SELECT rid FROM runs WHERE run_id = r.run_id))
FROM runs r WHERE instr(env, CAST(?2 AS BLOB)) AND instr(env ->> 'keys', ?2)"""


def first_misindexed(
    files: Files, types: Vocabulary, actors: Vocabulary, run: Run, after: int, until: int
) -> int | None:
    """What `Events.first_misindexed` gives. A fault in the catalog has no seq, and is raised."""
    for part in run.slices_in(after, until):
        segment = files.segment(part.segment)
        seq, tids, aids = segment.one(_SURVEY, part.rid, part.after, part.until)
        if seq is not None:
            return int(seq)
        for vocabulary, numbers in ((types, tids), (actors, aids)):
            for number in map(int, numbers.split(",") if numbers else ()):
                if vocabulary.number(vocabulary[number]) != number:
                    raise damaged(files.catalog.path, f"its index lacks the name {vocabulary[number]!r}")
    if until < END:
        return None
    for part in run.slices:
        if (seq := files.segment(part.segment).value(_FIRST_OUTSIDE, part.rid, part.after)) is not None:
            return int(seq)
        _require_listed(files, run, part)
    return None


def _require_listed(files: Files, run: Run, part: Slice) -> None:
    """Check where the catalog says that a run's events are, and where it was forked."""
    is_listed, seed = files.catalog.one(_LISTING, part.rid) or (False, None)
    for before in run.slices_in(part.after - 1, part.after) if seed else ():
        sql = "SELECT chain FROM run_events WHERE rid = ? AND seq = ?"
        is_listed = is_listed and files.segment(before.segment).value(sql, before.rid, part.after) == seed
    if not is_listed:
        raise damaged(files.catalog.path, f"its entry for run {part.run_id} has changed")


def require_key_intact(files: Files, tag: str, digest: str) -> None:
    """What `Runs.require_key_intact` does."""
    catalog = files.catalog
    # A run's row is committed before its first event, so the segment is asked first.
    newest = files.segment(files.active_id()).value("SELECT max(rid) FROM run_events")
    if newest and not catalog.one("SELECT 1 FROM runs WHERE rid >= ?", newest):
        raise damaged(catalog.path, "it has lost its newest runs")
    if not catalog.value(_HAS_ALL_RUNS):
        raise damaged(catalog.path, "its list of runs differs from its index")
    for run_id, is_intact in catalog.rows(_RUNS_OF_KEY, tag, digest):
        if not is_intact:
            raise damaged(catalog.path, f"run {run_id} can no longer be found by its key")
