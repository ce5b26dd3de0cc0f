"""Stopping a resume whose folder does not have the files that go with its conversation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import HeldError
from activegraph_cli.loops.verdicts import has_own_tools
from activegraph_cli.snapshots.folder import folder_again
from activegraph_cli.snapshots.kept import Kept
from activegraph_cli.snapshots.losses import Losses, put_back_into
from activegraph_cli.snapshots.model import named
from activegraph_cli.snapshots.of_calls import entry_to_go_on_from, parent_of
from activegraph_cli.steps.notes import notes_of
from activegraph_cli.write.scope import is_in_any_scope

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.snapshots.model import Change, Entry


def stop_for_files(session: Session, run: Run) -> HeldError | None:
    """The stop for a folder that has lost the run's edits, or that has those which came after a fork."""
    notes, kept = notes_of(session.log, run), Kept(session.log, run)
    will_run_again = not (notes.is_on("gateway") and (notes.is_on("once") or notes.is_on("continue")))
    if will_run_again or not notes.is_on("files") or not (entry := entry_to_go_on_from(kept)):
        return None
    # An inner script's fork is ours, and not a way back to an earlier turn.
    is_new_fork = (
        len(run.slices) > 1 and not any(kept.of_script(run.own.after + 1)) and not is_in_any_scope(session.environment)
    )
    if not has_own_tools(session, parent_of(kept).run if is_new_fork else run):
        return None
    folder = folder_again(session, session.caller.absolute("."), notes.files, entry)
    losses = Losses(session, kept, entry, folder)
    later = losses.changed_since(_later_changes(kept, entry)) if is_new_fork and not notes.own_folder else []
    if folder.root != entry.root:  # a fresh clone is behind the fork, and not ahead of it
        later = [path for path in later if path not in losses.lost]
    if later:
        stop = HeldError(f"{folder.root} has files from after the fork {run.id} was cut: {named(later)}")
        stop.facts["later_files"] = True
    elif losses.lost:
        stop = HeldError(
            f"{folder.root} has lost edits that the agent's tools made in run {run.id}: {named(losses.lost)}"
        )
        stop.facts["lost_edits"] = folder.root
    else:
        if losses.newer:
            session.warn(f"changed since the agent last saw them, and left as they are: {named(losses.newer)}")
        return None
    return stop


def put_back(session: Session, run: Run, root: str) -> None:
    kept = Kept(session.log, run)
    if entry := entry_to_go_on_from(kept):
        put_back_into(session, kept, entry, root)


def _later_changes(kept: Kept, entry: Entry) -> dict[str, Change]:
    """What a fork's ancestors went on to change."""
    changes: dict[str, Change] = {}
    while len(kept.run.slices) > 1:
        if latest := (kept := parent_of(kept)).latest():
            changes |= kept.changes(entry.snapshot, latest.snapshot)
    return changes
