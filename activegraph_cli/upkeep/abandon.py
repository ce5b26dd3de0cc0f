"""Ending the runs that nobody has touched, so that their segments can be sealed and retention can collect them."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.errors import BusyError, InvalidError, NotFoundError
from activegraph_cli.inspection.states import RUNNING, with_state
from activegraph_cli.log.model import now_ms
from activegraph_cli.write import lifecycle

if TYPE_CHECKING:
    from activegraph_cli.session import Session


def abandon(session: Session, idle_s: int, keep_tags: list[str], dry_run: bool) -> list[str]:
    """End each as failed, and return their ids. One that is at work is left alone, however long it has been silent."""
    log, cut_off_ms, ended = session.log, now_ms() - 1000 * idle_s, []
    kept = {summary["run"] for tag in keep_tags for summary in log.runs.summaries("live", tag)}
    for run_id in [s["run"] for s in log.runs.summaries("live", None) if s["last_activity_ms"] <= cut_off_ms]:
        with suppress(NotFoundError, InvalidError, BusyError):  # someone has come to it meanwhile
            run = log.runs.get(run_id)
            found = with_state(log, log.runs.summary(run))
            if run_id in kept or found["state"] == RUNNING or found["last_activity_ms"] > cut_off_ms:
                continue
            if not dry_run:
                with log.lease(run, "exec"):
                    lifecycle.end(session, run, lifecycle.ending("failed", lifecycle.ABANDONED))
            ended.append(run_id)
    return ended
