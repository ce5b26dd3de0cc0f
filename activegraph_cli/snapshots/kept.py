"""A run's snapshots in the store: reading them, and adding to them."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.errors import DamagedError, NotFoundError, damaged
from activegraph_cli.log.checksum import checked, with_checksum
from activegraph_cli.log.model import END
from activegraph_cli.log.values import name_of
from activegraph_cli.snapshots.model import END_OF_ATTEMPT, STEP, Change, Entry, Snapshot, are_same

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run

MAX_CONTENT_BYTES = 128 << 20
# Other writers wait while the catalog is written, so a large snapshot takes several commits.
_BYTES_PER_COMMIT = 4 << 20


class State(NamedTuple):
    """A folder at one snapshot. `files` has those that have ever differed from the `base`, as there and as now."""

    base: str
    size: int
    files: dict[str, Change]


class Kept:
    """The snapshots of a run's lineage."""

    def __init__(self, log: Log, run: Run) -> None:
        self.log = log
        self.run = run
        self._rows = log.snapshots
        self._unsaved: dict[str, bytes] = {}
        self._unsaved_bytes = 0

    def entries(self, first_seq: int = 0, last_seq: int = END, newest_first: bool = False) -> Iterator[Entry]:
        for part in reversed(self.run.slices) if newest_first else self.run.slices:
            low, high = max(first_seq, part.after + 1), min(last_seq, part.until)
            for seq, _, text in self._rows.entries(part.rid, low, high, newest_first) if low <= high else ():
                try:
                    yield Entry.read(checked(text) or "")
                except ValueError:
                    raise damaged(f"run {self.run.id}", f"its snapshot at seq {seq} cannot be read") from None

    def of_script(self, first_seq: int = 0, last_seq: int = END, newest_first: bool = False) -> Iterator[Entry]:
        """The entries that `exec` made, and that have a snapshot."""
        return (
            entry for entry in self.entries(first_seq, last_seq, newest_first) if entry.snapshot and entry.kind != STEP
        )

    def latest(self) -> Entry | None:
        return next(self.of_script(newest_first=True), None)

    def next_step(self) -> Entry:
        """The entry for a snapshot that a step takes now."""
        # A fork that has no event of its own must still have it in its own part of the lineage.
        seq = max(self.log.events.head(self.run), self.run.own.after + 1)
        before = next((entry for entry in self.entries(seq, seq, newest_first=True) if entry.kind == STEP), None)
        return Entry(seq, STEP, nth=before.nth + 1 if before else 0)

    def next_end(self) -> Entry:
        """The entry for the end of an attempt. It stands after the last event, which a fork may be cut at."""
        seq = self.log.events.head(self.run) + 1
        # An attempt that was served everything has added no event, and ends at the same seq as the one before.
        before = [entry.nth for entry in self.entries(seq, seq) if entry.kind == END_OF_ATTEMPT]
        return Entry(seq, END_OF_ATTEMPT, nth=max(before, default=-1) + 1)

    def require(self, snapshot_id: str) -> None:
        """Refuse an id that is not one of the lineage's."""
        if not (snapshot_id.isalnum() and any(self._rows.holds(part.rid, snapshot_id) for part in self.run.slices)):
            hint = "a recording has its snapshots only if `export --files` made it"
            raise NotFoundError(f"run {self.run.id} has no snapshot {snapshot_id[:64]}", hint=hint)

    def content(self, name: str) -> bytes:
        try:
            data = zlib.decompressobj().decompress(self._rows.content(name), MAX_CONTENT_BYTES)
        except zlib.error:
            raise self._damaged(name) from None
        if name_of(data) != name:
            raise self._damaged(name)
        return data

    def snapshot(self, snapshot_id: str) -> Snapshot:
        try:
            return Snapshot.read(self.content(snapshot_id))
        except ValueError:
            raise self._damaged(snapshot_id) from None

    def chain(self, snapshot_id: str) -> list[Snapshot]:
        """A snapshot and all before it, the oldest first. Since an id is a hash, they cannot form a circle."""
        found = []
        while snapshot_id:
            found.append(self.snapshot(snapshot_id))
            snapshot_id = found[-1].parent
        return found[::-1]

    def state(self, snapshot_id: str) -> State:
        return state_after(self.chain(snapshot_id))

    def changes(self, old_id: str, new_id: str) -> dict[str, Change]:
        """What differs between two snapshots. It is not known, and so nothing, if they have different bases."""
        later = list[Snapshot]()
        while new_id != old_id:
            if not new_id:
                return {}
            later.append(self.snapshot(new_id))
            new_id = later[-1].parent
        return differing(state_after(later[::-1]).files)

    def add(self, data: bytes) -> str:
        """Add a content, and return its name. It is sure to be stored only after `save`."""
        name = name_of(data)
        if name not in self._unsaved:
            self._unsaved[name] = zlib.compress(data, 1)
            self._unsaved_bytes += len(self._unsaved[name])
        if self._unsaved_bytes > _BYTES_PER_COMMIT:
            self.save()
        return name

    def save(self, entries: Iterable[Entry] = ()) -> None:
        rows = [
            (entry.seq, f"{entry.kind}:{entry.nth:09}:{entry.snapshot}", with_checksum(entry.stored()))
            for entry in entries
        ]
        self._rows.put(self.run.rid, self._unsaved, rows)
        self._unsaved, self._unsaved_bytes = {}, 0

    def needed_by(self, entries: Iterable[Entry]) -> Iterator[str]:
        """The name of each content that these entries need, once."""
        seen = {""}
        for entry in entries:
            snapshot_id = entry.snapshot
            while snapshot_id not in seen:
                snapshot = self.snapshot(snapshot_id)
                new = {snapshot_id, *snapshot.contents()} - seen
                yield from sorted(new)
                seen |= new
                snapshot_id = snapshot.parent

    def _damaged(self, name: str) -> DamagedError:
        return damaged(f"run {self.run.id}", f"the content {name[:12]} of its snapshots is missing or altered")


def state_after(chain: list[Snapshot]) -> State:
    files: dict[str, Change] = {}
    for snapshot in chain:
        for path, change in snapshot.changes.items():
            files[path] = Change(files.get(path, change).before, change.after)
    return State(chain[-1].base, chain[-1].size, files) if chain else State("", 0, files)


def differing(changes: dict[str, Change]) -> dict[str, Change]:
    return {path: change for path, change in sorted(changes.items()) if not are_same(*change)}


def copy_snapshots(source: Log, ours: Run, target: Log, theirs: Run) -> None:
    """Give a run in another store the snapshots that this one has taken itself."""
    # Listed first, so that the contents of each are held by the time that those are listed.
    if not (rows := list(source.snapshots.entries(ours.rid, 0, END))):
        return
    old, new = Kept(source, ours), Kept(target, theirs)
    for name in set(source.snapshots.held(ours.rid)).difference(target.snapshots.held(theirs.rid)):
        new.add(old.content(name))
    new.save()
    target.snapshots.put(theirs.rid, {}, rows)


def snapshot_problems(log: Log, run: Run) -> list[dict[str, object]]:
    """For `verify`: a problem, unless all that a run's own entries need is there, and is what its name says."""
    kept = Kept(log, run)
    try:
        for name in kept.needed_by(kept.entries(run.own.after + 1)):
            kept.content(name)
    except DamagedError as damage:
        is_purged = log.runs.status(run) == "purged"  # while it was read
        return [] if is_purged else [{"kind": "snapshot", "run": run.id, "message": damage.message}]
    return []
