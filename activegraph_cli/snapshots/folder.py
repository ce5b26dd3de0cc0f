"""The folder whose files are kept: finding it, and listing what git does not ignore."""

from __future__ import annotations

import os
import shutil
import tempfile
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.db.default_store import top_of_work_tree
from activegraph_cli.errors import StorageError
from activegraph_cli.snapshots.git import Git, GitError

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.session import Session
    from activegraph_cli.snapshots.model import Entry

# Tags of `git ls-files -v`. With any other, such as h for assume-unchanged, git's index does not vouch for the file.
TRACKED, UNTRACKED, SPARSE = "H", "?", "S"
_MAX_FILES = 500_000
_MAX_NESTED = 200


class Folder:
    """A folder, by its real path. In a repository only the part `within` counts: all, or a path with a slash."""

    def __init__(self, session: Session, root: str, is_repository: bool = False, within: str = "") -> None:
        self.root = root
        self.is_repository = is_repository
        self.within = within
        self.git = Git(root, session.variables)
        self._environment = session.variables
        store = os.path.relpath(os.path.realpath(session.folder), root)
        self._of_the_store = ("ag-", "seg-") if store == "." else (f"{store}/",)

    @property
    def has_git(self) -> bool:
        return bool(shutil.which("git", path=self._environment.get("PATH")))

    @property
    def pathspec(self) -> list[str]:
        return ["--", self.within] if self.within else ["--"]

    def is_of_the_store(self, path: str) -> bool:
        return path.startswith(self._of_the_store)

    def listed(self) -> dict[str, str]:
        """Each path with its tag. It may be one that is gone. A nested repository gives its files, and its `.git`."""
        found = _listed_by(self.git, *self.pathspec) if self.is_repository else self._listed_without_repository()
        nested = [path for path in found if path.endswith("/")]
        for done, prefix in enumerate(nested):  # it grows by the repositories within those
            found.pop(prefix, None)
            found[f"{prefix}.git"] = UNTRACKED
            if done < _MAX_NESTED and len(found) <= _MAX_FILES:
                inner = [prefix + path for path in self._listed_in_nested(prefix)]
                found.update(dict.fromkeys(inner, UNTRACKED))
                nested += [path for path in inner if path.endswith("/")]
        if len(found) > _MAX_FILES:
            raise StorageError(f"{self.root} has more than {_MAX_FILES:,} files that git does not ignore")
        for path in [path for path in found if path.startswith(self._of_the_store)]:
            del found[path]
        return found

    def _listed_in_nested(self, prefix: str) -> dict[str, str]:
        try:
            return _listed_by(Git(os.path.join(self.root, prefix), self._environment))
        except GitError:  # one broken repository must not stop the snapshots of all else
            return {}

    def _listed_without_repository(self) -> dict[str, str]:
        if not self.has_git:
            return dict.fromkeys(self._walked(), UNTRACKED)
        # An empty repository elsewhere lets git apply the folder's .gitignore files.
        with tempfile.TemporaryDirectory(prefix="active-graph-") as empty:
            for name in ("objects", "refs"):
                os.mkdir(os.path.join(empty, name))
            with open(os.path.join(empty, "HEAD"), "w") as head:
                head.write("ref: refs/heads/main\n")
            return _listed_by(Git(self.root, self._environment, f"--git-dir={empty}", "--work-tree=."))

    def _walked(self) -> Iterator[str]:
        waiting, count = [""], 0
        while waiting and count <= _MAX_FILES:
            prefix = waiting.pop()
            try:
                children = list(os.scandir(os.path.join(self.root, prefix)))
            except OSError:
                continue
            for child in children:
                if child.name == ".git" or not child.is_dir(follow_symlinks=False):
                    count += 1
                    yield prefix + child.name
                elif child.name != layout.DEFAULT_FOLDER:
                    waiting.append(f"{prefix}{child.name}/")


def _listed_by(git: Git, *pathspec: str) -> dict[str, str]:
    """What git lists, with a slash after each nested repository."""
    found = {}
    for text in git.items("ls-files", "-zv", "--stage", "--others", "--exclude-standard", *pathspec):
        path = text[2:] if text[0] == UNTRACKED else text.partition("\t")[2]
        if text[0] != UNTRACKED and text.startswith("160000", 2):
            if not os.path.lexists(os.path.join(git.folder, path, ".git")):
                continue
            path += "/"
        found[path] = text[0]
    return found


def folder_again(session: Session, start: str, given: str, earlier: Entry) -> Folder:
    """The folder that should have an entry's files, even if it is no work tree today."""
    if folder := folder_for(session, start, given, earlier):
        return folder
    below = f"/{os.path.relpath(earlier.start, earlier.root)}" if earlier.root and earlier.start else ""
    return Folder(session, start.removesuffix(below))


def folder_for(session: Session, start: str, given: str, earlier: Entry | None) -> Folder | None:
    """The folder of a script that begins in `start`: the one that --files has `given`, or else its git work tree.

    `earlier` is the run's latest entry, whose paths must keep their meaning.
    """
    path = os.path.realpath(os.path.join(start, given))
    top, home = top_of_work_tree(path), session.environment.get("HOME")
    # A home whose dot files are in git does not make one project of all the folders in it.
    if top and home and os.path.realpath(home) == top != path:
        top = None
    if not given:
        return Folder(session, top, is_repository=True) if top else None
    plain = Folder(session, path)
    if not (top and plain.has_git) or (earlier and not earlier.is_repository and top != path):
        return plain
    if top == path:
        return Folder(session, top, is_repository=True)
    part = Folder(session, top, is_repository=True, within=f"{os.path.relpath(path, top)}/")
    return plain if part.git.line("--no-literal-pathspecs", "check-ignore", "--", f"./{part.within}") else part
