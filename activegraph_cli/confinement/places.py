"""Finding the folders that a confinement protects. It reads git's files, and starts no process."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Mapping

_MAX_POINTER_BYTES = 8192


class Places(NamedTuple):
    """A working `folder`, the git `work_trees` around it with the nearest first, and git's own folders for those.

    All are real paths.
    """

    folder: str
    work_trees: tuple[str, ...] = ()
    of_git: tuple[str, ...] = ()

    @property
    def outermost(self) -> list[str]:
        """The fewest of these folders that hold them all."""
        every = sorted({self.folder, *self.work_trees, *self.of_git})
        return [path for path in every if not any(path != other and is_within(path, other) for other in every)]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def places_around(folder: str, environment: Mapping[str, str]) -> Places:
    """The places of a script that starts in a folder with these variables. A submodule's include its superproject's."""
    trees, git_dirs = list[str](), list[str]()
    for top in (folder, *parents_of(folder)):
        if git_dir := _git_dir_of(top):
            if git_dirs and not is_within(git_dirs[-1], os.path.join(git_dir, "modules")):
                break
            trees.append(top)
            git_dirs.append(git_dir)
    for name, found in (("GIT_WORK_TREE", trees), ("GIT_DIR", git_dirs), ("GIT_COMMON_DIR", git_dirs)):
        if (given := environment.get(name)) and os.path.isdir(path := os.path.realpath(os.path.join(folder, given))):
            found.append(path)
    git_dirs += [common for git_dir in git_dirs if (common := _pointed_at(os.path.join(git_dir, "commondir")))]
    git_dirs += [shared for git_dir in git_dirs for shared in _shared_by_links(git_dir)]
    # Nothing can be laid over /, or be allowed beside it.
    return Places(folder, *(tuple(path for path in dict.fromkeys(found) if path != "/") for found in (trees, git_dirs)))


def parents_of(path: str) -> list[str]:
    """The folders above a path, the nearest first."""
    parents = []
    while (above := os.path.dirname(path)) != path:
        parents.append(path := above)
    return parents


def is_git_dir(path: str) -> bool:
    return os.path.lexists(os.path.join(path, "HEAD"))


def _git_dir_of(top: str) -> str:
    """Git's folder for a work tree, or nothing if this is not the top of one."""
    entry = os.path.join(top, ".git")
    path = os.path.realpath(entry) if os.path.isdir(entry) else _pointed_at(entry)
    return path if path and is_git_dir(path) else ""


def _pointed_at(pointer: str) -> str:
    """The folder that a file such as `.git` or `commondir` names, if there is one."""
    if not (os.path.isfile(pointer) and os.access(pointer, os.R_OK)):
        return ""
    with open(pointer, "rb") as file:
        named = os.fsdecode(file.read(_MAX_POINTER_BYTES)).removeprefix("gitdir: ").rstrip("\r\n")
    path = os.path.join(os.path.dirname(pointer), named)
    return os.path.realpath(path) if named and os.path.isdir(path) else ""


def _shared_by_links(git_dir: str) -> list[str]:
    """Where the objects and refs are, if a tool such as `repo` has linked them to another place."""
    shared = []
    for name in ("objects", "refs"):
        real = os.path.realpath(os.path.join(git_dir, name))
        if os.path.isdir(real) and not is_within(real, git_dir):
            shared.append(os.path.dirname(real) if is_git_dir(os.path.dirname(real)) else real)
    return shared
