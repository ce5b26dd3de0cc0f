"""Stopping a resume whose folder does not have the files that go with its conversation."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from activegraph_cli.errors import HeldError
from activegraph_cli.llm.call_text import CallTexts
from activegraph_cli.loops.verdicts import has_own_tools
from activegraph_cli.snapshots.folder import folder_again
from activegraph_cli.snapshots.kept import Kept
from activegraph_cli.snapshots.losses import Losses, put_back_into
from activegraph_cli.snapshots.model import TURN, named
from activegraph_cli.snapshots.of_calls import entry_to_go_on_from, parent_of
from activegraph_cli.steps.notes import notes_of
from activegraph_cli.write.scope import is_in_any_scope

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.snapshots.model import Change, Entry

# A command or a tool that removes files, and the rest of that command.
_REMOVING = re.compile(r"(?:\b|\\n)(?:rm\b|mv\b|delete|remove|unlink|rename|move)(?:(?!\\n)[^;&|\n])*", re.I)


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
    removed = _removed_by_a_tool(session, run, entry, folder.root, losses.lost)
    lost = [path for path in losses.lost if path not in removed]
    if later:
        stop = HeldError(f"{folder.root} has files from after the fork {run.id} was cut: {named(later)}")
        stop.facts["later_files"] = True
    elif lost:
        stop = HeldError(f"{folder.root} has lost edits that the agent's tools made in run {run.id}: {named(lost)}")
        stop.facts["lost_edits"] = folder.root
    else:
        if changed := sorted(losses.newer + removed):
            session.warn(f"changed since the agent last saw them, and left as they are: {named(changed)}")
        return None
    return stop


def put_back(session: Session, run: Run, root: str) -> None:
    kept = Kept(session.log, run)
    if entry := entry_to_go_on_from(kept):
        put_back_into(session, kept, entry, root)


def _removed_by_a_tool(session: Session, run: Run, entry: Entry, root: str, lost: list[str]) -> list[str]:
    """The files that are gone because the last turn's tool was to remove them.

    If `exec` was killed along with that tool, no snapshot says what it did, and only the model's answer does.
    """
    if not lost or entry.kind != TURN or entry.seq <= run.own.after:
        return []
    events = session.log.events
    responses = (
        event for event in events.read(run, entry.seq, types=("llm.responded",)) if event.caused_by == entry.seq
    )
    if not (response := next(responses, None)):
        return []
    answer = str(CallTexts(session.values(run)).reply(events.at(run, entry.seq).payload, response.payload))
    words = {word for said in _REMOVING.findall(answer) for word in re.findall(r"[^\s/\"'\\]+", said)}
    return [path for path in lost if words.intersection(path.split("/")) and not os.path.lexists(f"{root}/{path}")]


def _later_changes(kept: Kept, entry: Entry) -> dict[str, Change]:
    """What a fork's ancestors went on to change."""
    changes: dict[str, Change] = {}
    while len(kept.run.slices) > 1:
        if latest := (kept := parent_of(kept)).latest():
            changes |= kept.changes(entry.snapshot, latest.snapshot)
    return changes
