"""Ending the stopped runs that nobody has resumed, so that their segments can be sealed and retention can take them."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.errors import BusyError, InvalidError, NotFoundError
from activegraph_cli.inspection.states import STOPPED, with_state
from activegraph_cli.log.model import now_ms
from activegraph_cli.upkeep.family import Families
from activegraph_cli.write import lifecycle

if TYPE_CHECKING:
    from activegraph_cli.log.interface import Log
    from activegraph_cli.session import Session


def abandon(session: Session, idle_s: int, keep_tags: list[str], dry_run: bool) -> list[str]:
    """End each as failed, and return their ids."""
    log, cut_off_ms, ended = session.log, now_ms() - 1000 * idle_s, []
    for run_id in _chosen(log, cut_off_ms, keep_tags):
        with suppress(NotFoundError, InvalidError, BusyError):  # someone has come to it meanwhile
            if not _is_forsaken(log, run_id, cut_off_ms):
                continue
            if not dry_run:
                run = log.runs.get(run_id)
                with log.lease(run, "exec"):
                    lifecycle.end(session, run, lifecycle.ending("failed", lifecycle.ABANDONED))
            ended.append(run_id)
    return ended


def _chosen(log: Log, cut_off_ms: int, keep_tags: list[str]) -> list[str]:
    """The forsaken runs, less those that are part of a job which may still go on."""
    families = Families(log)
    live = [run.id for run in families.runs.values() if run.status == "live"]
    waited_for = {run_id for run_id in live if not _is_forsaken(log, run_id, cut_off_ms)}
    if len(waited_for) == len(live):
        return []
    # A script exits when its child is held, and so its own run looks stopped, though it only waits.
    waiting = [run_id for run_id in live if not waited_for.isdisjoint(families.below(run_id))]
    tagged = [summary["run"] for tag in keep_tags for summary in log.runs.summaries(None, tag)]
    spared = {*waited_for, *waiting, *tagged} & families.runs.keys()
    for run_id in [*spared, *families.needed_by(spared)]:
        spared.update(families.children_of(run_id))
    return [run_id for run_id in live if run_id not in spared]


def _is_forsaken(log: Log, run_id: str, cut_off_ms: int) -> bool:
    try:
        found = with_state(log, log.runs.summary(log.runs.get(run_id, alone=True)))
    except NotFoundError:
        return False
    return bool(found["state"] == STOPPED and found["last_activity_ms"] <= cut_off_ms)
