"""The command with which a fork goes on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.loops.verdicts import has_own_tools
from activegraph_cli.snapshots.kept import Kept
from activegraph_cli.snapshots.of_calls import entry_to_go_on_from, parent_of
from activegraph_cli.steps.hints import resuming_line
from activegraph_cli.steps.notes import notes_of

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session


def line_for_fork(session: Session, fork: Run) -> str | None:
    """The command of the lineage's last attempt, for a fork that has had none."""
    kept = Kept(session.log, fork)
    options = ["--continue"] if has_own_tools(session, parent_of(kept).run) else []
    if notes_of(session.log, fork).is_on("files") and entry_to_go_on_from(kept):
        options.append("--own-folder")
    return resuming_line(session, fork, *options)
