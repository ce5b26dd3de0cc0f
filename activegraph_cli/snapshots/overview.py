"""What the command `edits` says of a run's snapshots."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.log.model import END
from activegraph_cli.snapshots.diff import diff_of
from activegraph_cli.snapshots.kept import MAX_CONTENT_BYTES, differing, state_after
from activegraph_cli.snapshots.model import STEP, shown
from activegraph_cli.snapshots.of_calls import entry_to_go_on_from

if TYPE_CHECKING:
    from activegraph_cli.snapshots.kept import Kept
    from activegraph_cli.snapshots.model import Change, Entry


def chosen_entry(kept: Kept, at: int, snapshot_id: str | None) -> Entry | None:
    """The entry of that snapshot, or else the last one up to a seq."""
    if at == END and snapshot_id is None and (entry := entry_to_go_on_from(kept)):
        return entry
    entries = (entry for entry in kept.entries(0, at, newest_first=True) if entry.snapshot)
    return next((entry for entry in entries if snapshot_id in (None, entry.snapshot)), None)


def described(kept: Kept, entry: Entry) -> dict[str, object]:
    state = kept.state(entry.snapshot)
    changed = {shown(path): what_happened(change) for path, change in _since_the_start(kept, entry).items()}
    left_out = {shown(path): after.reason for path, (_, after) in sorted(state.files.items()) if after and after.reason}
    place = {"folder": shown(entry.root) or None, "base": state.base or None, "head": entry.head or None}
    return place | {"changed": changed, "left_out": left_out, "bytes": state.size}


def diff_since_the_start(kept: Kept, entry: Entry) -> str:
    return diff_of(kept, _since_the_start(kept, entry), MAX_CONTENT_BYTES)


def what_happened(change: Change) -> str:
    return "added" if change.before is None else "removed" if change.after is None else "changed"


def _since_the_start(kept: Kept, entry: Entry) -> dict[str, Change]:
    """A script's first snapshot has what was there before its tools ran. A tool takes its own afterwards."""
    return differing(state_after(kept.chain(entry.snapshot)[0 if entry.kind == STEP else 1 :]).files)
