"""Which snapshots belong to a call, and which to a fork."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.snapshots.kept import Kept
from activegraph_cli.snapshots.model import STEP, TURN

if TYPE_CHECKING:
    from activegraph_cli.snapshots.model import Change, Entry


def changes_of_turn(kept: Kept, seq: int) -> dict[str, Change]:
    """What changed between a model's request and the next one, or else the end of the script."""
    first = last = None
    for entry in kept.entries(seq):
        if not first:
            if entry.seq > seq:
                break
            first = last = entry if entry.kind == TURN and entry.snapshot else None
        elif entry.snapshot and entry.kind != STEP:
            last = entry
            if entry.kind == TURN:
                break
    return kept.changes(first.snapshot, last.snapshot) if first and last else {}


def changes_of_tool(kept: Kept, seq: int, response_seq: int) -> dict[str, Change]:
    """What the snapshots have added that a tool took itself."""
    changes: dict[str, Change] = {}
    for entry in kept.entries(seq, response_seq - 1):
        if entry.kind == STEP:
            changes |= kept.snapshot(entry.snapshot).changes
    return dict(sorted(changes.items()))


def entry_to_go_on_from(kept: Kept) -> Entry | None:
    """The entry that has the files as they were at a run's last event.

    For a fork that may be its parent's next one. It is if the fork was cut before the first, or after a turn's tools if
    those were steps, since the fork is served them.
    """
    log, run, latest = kept.log, kept.run, kept.latest()
    if len(run.slices) < 2 or (latest and latest.seq > run.own.after):
        return latest
    cut, parent = run.own.after, parent_of(kept)
    following = next(parent.of_script(cut + 1), None)
    if not (latest and following):
        return latest or following
    is_after_a_step = any(log.events.read(parent.run, latest.seq, cut, ("tool.responded",)))
    is_before_a_step = any(log.events.read(parent.run, cut, following.seq - 1, ("tool.responded",)))
    return following if is_after_a_step and not is_before_a_step else latest


def parent_of(kept: Kept) -> Kept:
    return Kept(kept.log, kept.log.runs.get(kept.run.slices[-2].run_id))
