"""A copy of a folder, for a system that cannot give it a view of its own.

The copy of /a/b is ROOT/a/b. All else in ROOT and ROOT/a is a link to the real thing, so `../c` leads where it did.
"""

from __future__ import annotations

import os
import shutil
import stat
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

MAX_ENTRIES, MAX_BYTES = 50_000, 1 << 30
_MAX_NEIGHBOURS = 5000


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def copy_file(source: str, target: str, status: os.stat_result) -> None:
    shutil.copyfile(source, target)
    copy_status(status, target)


def copy_status(status: os.stat_result, target: str) -> None:
    """Give a copy the original's times and mode, and its owner and group as far as this user may."""
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
    if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
        with suppress(OSError):
            os.lchown(target, -1, status.st_gid)
            os.lchown(target, status.st_uid, -1)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(target, stat.S_IMODE(status.st_mode))


class Copy:
    """Copies a folder to `root` + its path. The original has to be guarded against writes, since some is linked.

    Those are the paths that are `kept`, installed packages, and whatever is past the limits. `left_out` is the first of
    the last kind.
    """

    def __init__(self, folder: str, root: str, kept: Sequence[str]) -> None:
        self.left_out = ""
        self._folder = folder
        self._root = root
        self._kept = kept
        self._entries = self._bytes = 0

    def make(self) -> None:
        os.makedirs(self._root + self._folder)
        self._link_neighbours()
        # Level by level, so that what is past the limits is what lies deepest.
        waiting, made = deque([self._folder]), [(self._folder, os.stat(self._folder))]
        while waiting:
            folder = waiting.popleft()
            names = _names_in(folder)
            # The folder itself is real, since git's pattern `.venv/` does not match a link.
            is_installed = "pyvenv.cfg" in names or os.path.basename(folder) == "node_modules"
            for name in names:
                path = os.path.join(folder, name)
                with suppress(FileNotFoundError):
                    status = os.lstat(path)
                    if self._copy(path, status, is_installed and folder != self._folder):
                        waiting.append(path)
                        made.append((path, status))
        for path, status in reversed(made):
            copy_status(status, self._root + path)

    def _copy(self, path: str, status: os.stat_result, is_installed: bool) -> bool:
        """Copy one entry, and say whether it is a folder that is still to be filled."""
        target, mode = self._root + path, status.st_mode
        is_folder = stat.S_ISDIR(mode)
        is_readable = (is_folder or stat.S_ISREG(mode)) and os.access(path, os.R_OK | (os.X_OK if is_folder else 0))
        self._entries += 1
        if stat.S_ISLNK(mode):
            leads_to = os.readlink(path)
            if os.path.isabs(leads_to) and is_within(real := os.path.realpath(leads_to), self._folder):
                leads_to = self._root + real
            os.symlink(leads_to, target)
            copy_status(status, target)
        elif stat.S_ISFIFO(mode):
            os.mkfifo(target)
            copy_status(status, target)
        elif is_installed or not is_readable or path in self._kept or not self._has_room_for(path, status):
            os.symlink(path, target)
        elif is_folder:
            os.mkdir(target, 0o700)
            return True
        else:
            copy_file(path, target, status)
        return False

    def _has_room_for(self, path: str, status: os.stat_result) -> bool:
        if self._entries <= MAX_ENTRIES and self._bytes + status.st_size <= MAX_BYTES:
            self._bytes += status.st_size
            return True
        self.left_out = self.left_out or path
        return False

    def _link_neighbours(self) -> None:
        path = self._folder
        while path != "/":
            path = os.path.dirname(path)
            for name in islice(_names_in(path), _MAX_NEIGHBOURS):
                with suppress(FileExistsError):
                    os.symlink(neighbour := os.path.join(path, name), self._root + neighbour)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (PermissionError, FileNotFoundError):
        return []


def remove(folder: str) -> None:
    """Remove a folder, whatever the modes of those in it."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
