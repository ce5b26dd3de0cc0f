"""Finding the edits of a run that a folder has lost, and putting them back."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.db import scratch
from activegraph_cli.errors import StorageError
from activegraph_cli.snapshots.disk import disk_for, stamp_of
from activegraph_cli.snapshots.folder import Folder
from activegraph_cli.snapshots.git import GitError
from activegraph_cli.snapshots.kept import state_after
from activegraph_cli.snapshots.model import LINK, TURN, are_same, is_kept, is_left_out, named, shown
from activegraph_cli.snapshots.restoring import Restoring

if TYPE_CHECKING:
    from activegraph_cli.session import Session
    from activegraph_cli.snapshots.kept import Kept
    from activegraph_cli.snapshots.model import Change, Entry, Version


class Losses:
    """A folder, compared with the files that a run had at an entry.

    An edit is `lost` if its file is gone, is again as it was earlier, or would take the edit without a conflict.
    `newer` are the edited files that have been changed further, in any other way.
    It `is_where_the_run_was` if the run itself, and no ancestor, took that entry in this folder.
    """

    def __init__(self, session: Session, kept: Kept, entry: Entry, folder: Folder) -> None:
        self.lost: list[str] = []
        self.newer: list[str] = []
        self.is_where_the_run_was = entry.root == folder.root and any(kept.of_script(kept.run.own.after + 1))
        self._kept = kept
        self._folder = folder
        self._disk = disk_for(session, folder.root)
        self._merged: dict[str, bytes] = {}
        chain = kept.chain(entry.snapshot)
        # Each version that a file has had, beginning with the base's.
        self._versions: dict[str, list[Version | None]] = {}
        for snapshot in chain:
            for path, change in snapshot.changes.items():
                self._versions.setdefault(path, [change.before]).append(change.after)
        self._at_the_start = chain[0].changes
        self._edited = {path for snapshot in chain[1:] for path in snapshot.changes}
        # What came after the last turn is from a tool that never gave its result, so the conversation does not need it.
        turn = next((other for other in kept.of_script(0, entry.seq, newest_first=True) if other.kind == TURN), entry)
        self._unfinished = kept.changes(turn.snapshot, entry.snapshot)
        self._wanted = {path: change.after for path, change in state_after(chain).files.items()}
        for path in sorted(self._edited):
            self._judge(path)

    def lacks_nothing(self) -> bool:
        """Whether no file has gone back, not even one of an unfinished tool, or from before the run."""
        return not (self.lost or any(map(self._has_gone_back, self._wanted)))

    def changed_since(self, changes: dict[str, Change]) -> list[str]:
        """Those of these files that are no longer as they were before their change."""
        paths = (path for path in sorted(changes) if not (path.endswith("/.git") or self._is_ours(path)))
        return [path for path in paths if not are_same(self._disk.look(path)[0], changes[path].before)]

    def put_back(self) -> Restoring:
        """Write the lost edits, and what is missing of the work that was uncommitted when the run began."""
        nested = tuple(path.removesuffix(".git") for path in self._wanted if path.endswith("/.git"))
        others = [path for path in self._wanted if path not in self._edited and not path.startswith(nested)]
        unfinished = [path for path in self._unfinished if path not in self.lost]
        paths = self.lost + [path for path in others + unfinished if self.lost and self._has_gone_back(path)]
        restoring = Restoring(self._kept, self._disk)
        restoring.write({path: self._wanted[path] for path in paths}, self._merged)
        return restoring

    def _judge(self, path: str) -> None:
        wanted = self._wanted[path]
        now, data = self._disk.look(path)
        # Of an ignored file or a nested repository, nothing was noted to compare with.
        if are_same(now, wanted) or (wanted and not wanted.content) or self._is_ours(path):
            return
        if wanted and (status := self._disk.status(path)) and stamp_of(status) == wanted.content:
            return
        if path in self._unfinished and are_same(now, self._unfinished[path].before):
            return
        if self._has_gone_back(path):
            self.lost.append(path)
        elif (merged := self._merge(path, now, data)) and merged != data:
            self._merged[path] = merged
            self.lost.append(path)
        else:
            self.newer.append(path)

    def _has_gone_back(self, path: str) -> bool:
        """Whether a file is not as wanted, and holds nothing that replacing it would destroy."""
        now, wanted = self._disk.look(path)[0], self._wanted[path]
        if are_same(now, wanted) or is_left_out(wanted) or is_left_out(now) or self._is_ours(path):
            return False
        return now is None or any(are_same(now, earlier) for earlier in self._versions[path])

    def _is_ours(self, path: str) -> bool:
        """Whether a file is the store's, or has our output, in which case the shell has just emptied it."""
        if status := self._disk.status(path):
            for descriptor in (1, 2):
                with suppress(OSError):
                    if os.path.samestat(status, os.fstat(descriptor)):
                        return True
        return self._folder.is_of_the_store(path)

    def _merge(self, path: str, now: Version | None, data: bytes) -> bytes | None:
        """Today's file with the run's edits, if git can add those without a conflict."""
        first, wanted = self._versions[path][path in self._at_the_start], self._wanted[path]
        if not (first and wanted and now) or not all(is_kept(one) and one.kind != LINK for one in (first, wanted, now)):
            return None
        if not set(now.secrets) <= set(wanted.secrets):
            return None
        texts = {"now": data, "first": self._kept.content(first.content), "run": self._kept.content(wanted.content)}
        with scratch.folder() as folder:
            for name, text in texts.items():
                with open(os.path.join(folder, name), "wb") as file:
                    file.write(text)
            try:
                return self._folder.git.run("-C", folder, "merge-file", "--stdout", "--quiet", *texts)
            except GitError:  # there is a conflict, the file is no text, or there is no git
                return None


def put_back_into(session: Session, kept: Kept, entry: Entry, root: str) -> dict[str, object]:
    """Put the lost edits back, and say what was done. It is an error if one of them is still lost."""
    folder = Folder(session, root)
    losses = Losses(session, kept, entry, folder)
    restoring = losses.put_back()
    result = {"folder": shown(root), **restoring.described(), "newer": list(map(shown, losses.newer))}
    if still := [path for path in losses.lost if path in restoring.missing]:
        hint = "mend those by hand, from `active-graph edits --diff`, or go on without them by `exec --no-files`"
        raise StorageError(f"cannot put back {named(still)}: {restoring.missing[still[0]]}", hint=hint, result=result)
    for complaint in restoring.complaints():
        session.warn(complaint)
    if entry.head and not folder.git.has_in_history(entry.head):
        session.warn(f"HEAD lacks the commit {entry.head[:12]}, so what the agent had committed is now uncommitted")
    return result
