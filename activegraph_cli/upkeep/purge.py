"""Erasing one run, or a family of runs."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.errors import Error, InvalidError, NotFoundError
from activegraph_cli.log.run_record import forks_in_the_way
from activegraph_cli.resume.run_names import free_keys_of
from activegraph_cli.upkeep import erase
from activegraph_cli.upkeep.erase import Listed
from activegraph_cli.upkeep.lock import upkeep

if TYPE_CHECKING:
    from activegraph_cli.log.sqlite.files import Files
    from activegraph_cli.session import Session

_DESCENDANTS = """
WITH RECURSIVE family (rid, run_id, seg_id, status) AS (
  SELECT rid, run_id, seg_id, status FROM runs WHERE run_id = ?
  UNION ALL
  SELECT runs.rid, runs.run_id, runs.seg_id, runs.status FROM family JOIN runs ON runs.parent_rid = family.rid
)
SELECT * FROM family ORDER BY rid"""
_SEALED = ("sealed", "quarantined", "archived", "dropped")


def _chosen(files: Files, run_id: str, with_forks: bool) -> list[Listed]:
    """The runs to erase: this one first, and then its forks if they are asked for."""
    family = files.catalog.rows(_DESCENDANTS, run_id)
    if not family:
        raise NotFoundError(f"no run {run_id} in {files.folder}", hint="`active-graph runs` lists the runs")
    if not with_forks:
        forks_in_the_way(run_id, [name for _, name, _, status in family[1:] if status != "purged"])
    return [Listed(*member[:3]) for member in family[: None if with_forks else 1]]


def _mode(files: Files, run: Listed, rewrite: bool) -> str:
    if files.state(run.segment) not in _SEALED:
        return "physical"
    return "segment-rewrite" if rewrite else "tombstone"


def _erase(
    session: Session, files: Files, run_id: str, with_forks: bool, rewrite: bool
) -> tuple[list[Listed], int, int]:
    """Erase the chosen runs. Returns them, and how many events and blobs went."""
    with files.changing_catalog() as catalog:  # chosen under the lock, so that no fork slips in
        runs = _chosen(files, run_id, with_forks)
        removed = [run for run in runs if _mode(files, run, rewrite) != "tombstone"]
        erase.mark(catalog, runs, {run.segment for run in removed})
    events = 0
    with suppress(Error):  # `finish` meets the same fault, and first erases all that it can reach
        events = sum(erase.stored_events(files, run.rid, run.segment) for run in removed)
    return runs, events, erase.finish(session, files, {run.segment for run in removed})


def plan(files: Files, run_id: str, with_forks: bool) -> dict[str, object]:
    steps = [
        {
            "run": run.id,
            "segment": run.segment,
            "events": erase.stored_events(files, run.rid, run.segment),
            "mode": _mode(files, run, with_forks),
        }
        for run in _chosen(files, run_id, with_forks)
    ]
    return {"run": run_id, "dry_run": True, "mode": steps[0]["mode"], "plan": steps}


def purge(session: Session, run_id: str, with_forks: bool) -> dict[str, object]:
    with upkeep(session.sqlite_log()) as files:
        run = _chosen(files, run_id, with_forks)[0]
        mode = _mode(files, run, with_forks)
        free_keys_of(session.log, [member.id for member in _chosen(files, run_id, with_forks)])
        runs, events, blobs = _erase(session, files, run_id, with_forks, rewrite=with_forks)
        result: dict[str, object] = {"run": run_id, "purged_events": events, "purged_blobs": blobs, "mode": mode}
        if with_forks:
            result["runs"] = [member.id for member in runs]
        if mode == "tombstone" and _may_remain(files, run):
            result["bytes_remain"] = True
            result["hint"] = (
                f"its bytes remain in segment {run.segment}; "
                f"`active-graph segment-rewrite {run_id}` removes them, and so does the next `maintain`"
            )
        return result


def _may_remain(files: Files, run: Listed) -> bool:
    state = files.state(run.segment)
    if state == "archived":
        return erase.holds_purged_events(files, run.segment)
    return bool(erase.stored_events(files, run.rid, run.segment)) if state == "sealed" else state != "dropped"


def rewrite(session: Session, run_id: str) -> dict[str, object]:
    with upkeep(session.sqlite_log()) as files:
        run = _chosen(files, run_id, with_forks=False)[0]
        if (state := files.state(run.segment)) in ("active", "draining"):
            hint = f"`active-graph purge --run {run_id}` erases it there"
            raise InvalidError(f"run {run_id} is in segment {run.segment}, which is {state} and not sealed", hint=hint)
        _erase(session, files, run_id, with_forks=False, rewrite=True)
        return {"run": run_id, "segment": run.segment, "mode": "segment-rewrite"}
