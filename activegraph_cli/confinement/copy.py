"""A copy of some folders, for a system that cannot give them a view of their own.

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

from activegraph_cli.confinement import copied_git
from activegraph_cli.confinement.places import is_git_dir, is_within, parents_of

if TYPE_CHECKING:
    from collections.abc import Sequence

    from activegraph_cli.confinement.places import Places

MAX_ENTRIES, MAX_BYTES = 50_000, 1 << 30
# For the rest of the work tree, which may be huge, and of which a script changes little.
MAX_ENTRIES_AROUND, MAX_BYTES_AROUND = 10_000, 128 << 20
_MAX_NEIGHBOURS = 5000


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
    """Copies each of the places to `root` + its path. They have to be guarded against writes, since some is linked.

    Those are the paths that are `kept`, installed packages, the contents that LFS has stored, and whatever is past the
    limits. `left_out` has those of the last kind.
    """

    def __init__(self, places: Places, root: str, kept: Sequence[str]) -> None:
        self.left_out: list[str] = []
        self._places = places
        self._outermost = places.outermost
        self._root = root
        self._kept = kept
        # Each part has limits of its own, so that a large work tree takes no room from git or the working folder.
        self._parts = dict.fromkeys((places.folder, *places.of_git), (MAX_ENTRIES, MAX_BYTES))
        for top in places.work_trees:
            self._parts.setdefault(top, (MAX_ENTRIES_AROUND, MAX_BYTES_AROUND))
        self._on_the_way = {parent for part in self._parts for parent in parents_of(part)}
        self._made: dict[str, os.stat_result] = {}
        self._entries_left = self._bytes_left = 0

    def make(self) -> None:
        for part in self._parts:
            os.makedirs(self._root + part, exist_ok=True)
        self._link_neighbours()
        for part, limits in self._parts.items():
            self._entries_left, self._bytes_left = limits
            # Level by level, so that what is past the limits is what lies deepest.
            waiting = deque([part])
            while waiting:
                with suppress(FileNotFoundError):
                    waiting += self._copy_folder(waiting.popleft())
        for path in sorted(self._made, reverse=True):
            copy_status(self._made[path], self._root + path)

    def _copy_folder(self, folder: str) -> list[str]:
        """Copy a folder with its files, and return the folders in it that are still to be copied."""
        status, target = os.stat(folder), self._root + folder
        if self._is_of_git(folder) and folder.endswith("/objects") and is_git_dir(os.path.dirname(folder)):
            copied_git.borrow_objects(folder, target)
            return []
        if self._entries_left <= 0 and folder not in self._on_the_way:
            self._leave_out(folder)
            return []
        os.makedirs(target, 0o700, exist_ok=True)
        self._made[folder] = status
        names, inner = _names_in(folder), []
        # The folder itself is real, since git's pattern `.venv/` does not match a link.
        is_installed = "pyvenv.cfg" in names or os.path.basename(folder) == "node_modules"
        for path in (os.path.join(folder, name) for name in names):
            if path in self._parts:
                continue
            with suppress(FileNotFoundError):
                if path in self._on_the_way or self._copy(path, is_installed and folder not in self._parts):
                    inner.append(path)
        return inner

    def _copy(self, path: str, is_installed: bool) -> bool:
        """Copy one entry, unless it is a folder that is to be copied. Says whether it is."""
        target, status = self._root + path, os.lstat(path)
        mode = status.st_mode
        is_folder = stat.S_ISDIR(mode)
        is_readable = (is_folder or stat.S_ISREG(mode)) and os.access(path, os.R_OK | (os.X_OK if is_folder else 0))
        is_of_lfs = not is_folder and "/lfs/objects/" in path and self._is_of_git(path)
        self._entries_left -= 1
        if stat.S_ISLNK(mode):
            os.symlink(self._moved(os.readlink(path)), target)
            copy_status(status, target)
        elif stat.S_ISFIFO(mode):
            os.mkfifo(target)
            copy_status(status, target)
        elif is_installed or is_of_lfs or not is_readable or path in self._kept:
            os.symlink(path, target)
        elif is_folder:
            return True
        elif self._entries_left < 0 or status.st_size > self._bytes_left:
            self._leave_out(path)
        else:
            self._bytes_left -= status.st_size
            shutil.copyfile(path, target)
            copied_git.repoint(path, target, self._moved)
            copy_status(status, target)
        return False

    def _leave_out(self, path: str) -> None:
        os.symlink(path, self._root + path)
        self.left_out.append(path)

    def _is_of_git(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self._places.of_git)

    def _moved(self, path: str) -> str:
        """An absolute path in one of the places, as the same in the copy. Any other stays as it is."""
        if not os.path.isabs(path):
            return path
        real = os.path.realpath(path)
        return self._root + real if any(is_within(real, place) for place in self._outermost) else path

    def _link_neighbours(self) -> None:
        for parent in {parent for place in self._outermost for parent in parents_of(place)}:
            for name in islice(_names_in(parent), _MAX_NEIGHBOURS):
                with suppress(FileExistsError):
                    os.symlink(neighbour := os.path.join(parent, name), self._root + neighbour)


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
