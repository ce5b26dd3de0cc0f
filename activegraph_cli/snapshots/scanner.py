"""Taking snapshots of one folder, one after another. A file is read only if its size, times or inode have changed."""

from __future__ import annotations

import os
import stat
import time
from itertools import chain
from typing import TYPE_CHECKING

from activegraph_cli.snapshots.base import Base
from activegraph_cli.snapshots.disk import HOLDS_SECRETS, REPOSITORY, TOO_LARGE, disk_for, kind_of, left_out, stamp_of
from activegraph_cli.snapshots.folder import SPARSE, TRACKED, UNTRACKED
from activegraph_cli.snapshots.kept import State
from activegraph_cli.snapshots.model import (
    STEP,
    Change,
    Entry,
    Snapshot,
    are_same,
    is_commit,
    is_kept,
    is_left_out,
    is_safe,
)

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.session import Session
    from activegraph_cli.snapshots.folder import Folder
    from activegraph_cli.snapshots.kept import Kept
    from activegraph_cli.snapshots.model import Version

IGNORED = "git ignores it now"
_MAX_STAGED = 1000
# A file that is written twice within one tick of its file system's clock has the same times after both.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_GONE = ()


class Scanner:
    """Goes on from `after`, a snapshot or a commit. Without one, or if the folder lacks its base, it begins at HEAD.

    `newly_left_out` has the reason for each file that the latest snapshot is the first to leave out.
    """

    def __init__(self, session: Session, kept: Kept, folder: Folder, after: str) -> None:
        state = State(after, 0, {}) if is_commit(after) else kept.state(after)
        if not after or (state.base and not (folder.is_repository and folder.git.commit(state.base))):
            after, state = "", State(folder.git.commit("HEAD") if folder.is_repository else "", 0, {})
        self._is_the_first = not after
        self._parent = "" if is_commit(after) else after
        self.newly_left_out: dict[str, str] = {}
        self._folder = folder
        self._settings = session.settings
        self._disk = disk_for(session, folder.root)
        self._base = Base(folder, state.base)
        self._files = state.files
        self._size = state.size
        self._signatures: dict[str, tuple[int, ...]] = {}
        self._has_taken_one = False

    def take(self, kept: Kept, entry: Entry) -> Entry:
        """Store a snapshot under this entry, and return the entry with all its fields.

        A step that has changed nothing gets no entry, so that a snapshot's changes are those of one step.
        """
        self.newly_left_out = {}
        listed, signatures = self._look_around()
        suspects = self._suspects(signatures, listed)
        room = _Room(
            self._settings.files_max_count, self._settings.files_max_bytes, self._settings.files_max_total - self._size
        )
        changes = self._changes(kept, suspects, listed, room)
        snapshot, size = self._parent, self._size + room.used_bytes
        if changes or self._is_the_first:
            snapshot = kept.add(Snapshot(snapshot, self._base.commit, size, changes).stored())
        entry = self._with_repository(entry._replace(snapshot=snapshot, root=self._folder.root))
        if changes or self._is_the_first or entry.kind != STEP:
            kept.save([entry])
        # Only now, so that the next snapshot makes up for one that has failed.
        self._parent, self._size, self._is_the_first, self._has_taken_one = snapshot, size, False, True
        self._signatures |= signatures
        for path, change in changes.items():
            was_named = path in self._files and is_left_out(change.before)
            if change.after and change.after.reason not in ("", IGNORED) and not was_named:
                self.newly_left_out[path] = change.after.reason
            self._files[path] = Change(self._files.get(path, change).before, change.after)
        return entry

    def _look_around(self) -> tuple[dict[str, str], dict[str, tuple[int, ...]]]:
        try:
            root = os.open(self._folder.root, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:  # the agent has yet to make it, or has removed it
            return {}, dict.fromkeys(chain(self._base.blobs, self._files), _GONE)
        try:
            listed = self._folder.listed()
            return listed, self._new_signatures(root, listed)
        finally:
            os.close(root)

    def _new_signatures(self, root: int, listed: dict[str, str]) -> dict[str, tuple[int, ...]]:
        """Those of the files that may have changed since the last snapshot."""
        found: dict[str, tuple[int, ...]] = {}
        known, now, new_links = self._signatures, time.time_ns(), set[str]()
        unlisted = {path for paths in (self._base.blobs, self._files) for path in paths if path not in listed}
        for path in chain(listed, unlisted):
            try:
                status = os.lstat(path, dir_fd=root)
            except OSError:
                if known.get(path) != _GONE and listed.get(path) != SPARSE:
                    found[path] = _GONE
                continue
            changed_ns = status.st_ctime_ns
            signature = (status.st_mtime_ns, changed_ns, status.st_size, status.st_ino, status.st_mode, path in listed)
            if known.get(path) != signature:
                is_recent = abs(now - changed_ns) < (_TICK_NS if changed_ns % 10**9 else _COARSE_TICK_NS)
                found[path] = (now,) if is_recent else signature
                if stat.S_ISLNK(status.st_mode):
                    new_links.add(path)
        # A folder that was moved, and left a link in its place, seems to have its files as before.
        if prefixes := tuple(f"{link}/" for link in new_links if os.path.isdir(f"{self._folder.root}/{link}")):
            found |= {path: (now,) for path in known if path.startswith(prefixes)}
        return found

    def _suspects(self, paths: Iterable[str], listed: dict[str, str]) -> list[str]:
        """The paths to read. The project's own come first, so that a flood of new files does not take their room."""
        clean = set() if self._has_taken_one else self._base.surely_unchanged().difference(self._files)
        suspects = [path for path in paths if path not in clean or listed.get(path) != TRACKED]
        return sorted(suspects, key=lambda path: (listed.get(path) == UNTRACKED, path.count("/"), path))

    def _changes(self, kept: Kept, paths: list[str], listed: dict[str, str], room: _Room) -> dict[str, Change]:
        changes: dict[str, Change] = {}
        of_the_base: dict[str, Version | None] = {}
        for path in paths:
            if not is_safe(path.removesuffix("/.git")):
                continue
            if self._disk.secrets.in_name(path) != path:
                self.newly_left_out[self._disk.secrets.in_name(path)] = HOLDS_SECRETS
                continue
            known = self._files.get(path)
            if not known and self._is_as_in_the_base(path):
                continue
            before = known.after if known else None
            after = self._version(kept, path, before, path in listed or path in self._base.blobs, room)
            if not known and path in self._base.blobs:
                of_the_base[path] = after
            elif not are_same(before, after):
                changes[path] = Change(before, after)
        for path, data in self._base.read(list(of_the_base), self._disk.max_size):
            before, after = self._version_in_the_base(kept, path, data, room), of_the_base[path]
            if not are_same(before, after):
                changes[path] = Change(before, after)
        return changes

    def _is_as_in_the_base(self, path: str) -> bool:
        status = self._disk.status(path) if path in self._base.blobs else None
        data = self._disk.bytes_at(path) if status else b""
        return status is not None and len(data) == status.st_size and self._base.has(path, kind_of(status), data)

    def _version(self, kept: Kept, path: str, before: Version | None, is_listed: bool, room: _Room) -> Version | None:
        """A file as it is now. Its content is stored if it is new, and if there is room."""
        if path.endswith("/.git"):
            return left_out(REPOSITORY) if is_listed else None
        if not (status := self._disk.status(path)):
            return None
        if not is_listed:
            return before and left_out(IGNORED)
        if self._has_taken_one and before and before.content == stamp_of(status):
            return before  # it stays left out, and takes no room from this turn's edits
        if not is_kept(before) and status.st_size <= self._disk.max_size and (reason := room.refusal(status.st_size)):
            return left_out(reason, status)
        version, data = self._disk.look(path)
        if is_left_out(version) or version is None or (before and before.content == version.content):
            return version
        if reason := room.refusal(len(data)):
            return left_out(reason, status)
        room.use(len(data))
        kept.add(data)
        return version

    def _version_in_the_base(self, kept: Kept, path: str, data: bytes | None, room: _Room) -> Version:
        """It is stored too, so that a diff needs no repository."""
        if data is None:
            return left_out(TOO_LARGE)
        if b"\r\n" not in data and b"\r\n" in self._disk.bytes_at(path):
            data = self._base.checked_out(path)
        version, data = self._disk.version_of(path, self._base.blobs[path].kind, data)
        if is_kept(version):
            if reason := room.refusal(len(data), files=0):
                return left_out(reason)
            room.use(len(data), files=0)
            kept.add(data)
        return version

    def _with_repository(self, entry: Entry) -> Entry:
        if not self._folder.is_repository:
            return entry
        git = self._folder.git
        head, branch = git.commit("HEAD"), git.line("symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/")
        asked = ("diff-index", "-z", "--cached", "--name-only", "--no-renames", head) if head else ("ls-files", "-z")
        staged = [path for path in git.items(*asked, *self._folder.pathspec)[:_MAX_STAGED] if is_safe(path)]
        staged = [path for path in staged if self._disk.secrets.in_name(path) == path]
        return entry._replace(is_repository=True, head=head, branch=branch, staged=tuple(staged))


class _Room:
    """What one snapshot may still add."""

    def __init__(self, files: int, own_bytes: int, bytes_of_the_run: int) -> None:
        self.used_bytes = 0
        self._files = files
        self._limits = {"AG_FILES_MAX_BYTES": own_bytes, "AG_FILES_MAX_TOTAL": bytes_of_the_run}

    def refusal(self, size: int, files: int = 1) -> str:
        """Why there is no room for a file, if there is none."""
        if files > self._files:
            return "AG_FILES_MAX_COUNT was reached"
        return next((f"{name} was reached" for name, most in self._limits.items() if self.used_bytes + size > most), "")

    def use(self, size: int, files: int = 1) -> None:
        self.used_bytes += size
        self._files -= files
