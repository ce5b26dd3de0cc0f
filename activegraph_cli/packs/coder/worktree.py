"""A fix's worktree. It can be thrown away: the log names a snapshot for each step, and the store has its files."""

import fcntl
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from activegraph_cli import Context, InvalidError, NotFoundError, StorageError

_AUTHOR = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "coder"), ("EMAIL", "coder@localhost"))
}
# A git hook that starts the agent sets these to the user's own checkout.
_OF_A_CHECKOUT = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_LAST_LINE = re.compile(r"\n?\[(fix#\d+) is at ([0-9a-f]{32,64})\]\n?\Z")


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _OF_A_CHECKOUT}


def git(
    folder: Path,
    *words: str,
    stdin: str = "",
    env: dict[str, str] | None = None,
    may_fail: bool = False,
    errors: str = "replace",
) -> str:
    """Git's output, or with `may_fail` nothing if it fails. No hook runs, since the model may have written one."""
    options = ["-c", "core.hooksPath=/dev/null", "-c", "core.quotePath=false", "--literal-pathspecs"]
    try:
        done = subprocess.run(
            ["git", "-C", folder, *options, *words],
            input=os.fsencode(stdin),
            capture_output=True,
            env=environment() | _AUTHOR | (env or {}),
            check=False,
        )
    except FileNotFoundError:
        raise StorageError("git is not installed") from None
    if done.returncode and not may_fail:
        raise StorageError(f"git {words[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return "" if done.returncode else done.stdout.decode(errors=errors).removesuffix("\n")


def split_output(output: str, fix: str) -> tuple[str, str | None]:
    """A tool's output less its last line, and the snapshot of this fix that the line names, if it does."""
    found = _LAST_LINE.search(output[-200:])
    return (output.removesuffix(found[0]), found[2]) if found and found[1] == fix else (output, None)


class Worktree:
    """The worktree of one fix in one run, with a repository of its own.

    `snapshot` names its files, and before the first edit is the base commit. `missing` are those that cannot be had.
    """

    def __init__(self, context: Context, fix: str, snapshot: str) -> None:
        if not (found := context.store.graph(context.run, kind="fix", id=fix)):
            raise NotFoundError(f"there is no {fix}")
        if not re.fullmatch("[0-9a-f]{32,64}", snapshot):
            raise NotFoundError(f"{snapshot!r} is no snapshot")
        self.fix, self.snapshot, self.base = fix, snapshot, str(found[0]["data"]["base"])
        self.repo = Path(context.store.path).resolve() / found[0]["data"]["repo"]
        self.missing: dict[str, str] = {}
        self._context = context
        self._read_only = context.settings["read_only"]
        # Not below the repository, where a test runner would find the files of the user's own checkout.
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.root = (cache / "active-graph" / "worktrees").resolve() / f"{context.run}-{fix.partition('#')[2]}"

    @contextmanager
    def checked_out(self) -> Iterator["Worktree"]:
        """Whatever a killed step or the tests have left is undone, so every step starts from its snapshot."""
        self.root.parent.mkdir(0o700, parents=True, exist_ok=True)
        with open(f"{self.root}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                self._check_out()
            except StorageError:  # git was killed in it, or a command has broken its repository
                self.remove()
                self._check_out()
            yield self

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)

    def path(self, given: str, to_change: bool = False) -> Path:
        """A path of the model's, with its links followed."""
        path = Path(os.path.realpath(self.root / given.replace("\0", "\ufffd")))
        if not path.is_relative_to(self.root) or ".git" in (part.casefold() for part in self._name_of(path).split("/")):
            raise InvalidError(f"{given} is outside the repository's files")
        if to_change and self.is_read_only(self._name_of(path)):
            raise InvalidError(f"{given} is read-only")
        return path

    def is_read_only(self, name: str) -> bool:
        """As in .gitignore, a pattern without a slash inside holds at any depth."""
        patterns = [pattern.removeprefix("./").strip("/") for pattern in self._read_only]
        paths = [Path(name), *Path(name).parents[:-1]]
        return any(
            fnmatchcase(part, pattern) for path in paths for part in (str(path), path.name) for pattern in patterns
        )

    def save(self, written: Path | None = None) -> None:
        """Take a new snapshot. It has `written` even if git ignores that."""
        if written:
            git(self.root, "add", "--force", "--", str(written))
        self.snapshot = self._context.store.snapshot(self._context.run, self.root, after=self.snapshot)["snapshot"]

    def changed_files(self) -> list[str]:
        asked = ("diff-index", "--cached", "-z", "--name-only", self.base, "--")
        return git(self.root, *asked, errors="surrogateescape").split("\0")[:-1]

    def with_snapshot(self, output: str) -> str:
        return f"{output}\n[{self.fix} is at {self.snapshot}]"

    def _check_out(self) -> None:
        store, run = self._context.store, self._context.run
        try:
            self.missing = store.edits(run, snapshot=self.snapshot, to=self.root, repo=self.repo)["missing"]
        except InvalidError as error:  # which the model would be told, as if it were its own mistake
            raise StorageError(error.message) from None
        git(self.root, "add", "--all")  # the tools list and search what the index has

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()
