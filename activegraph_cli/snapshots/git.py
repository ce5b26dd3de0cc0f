"""Running git so that it starts no hook, monitor or filter, and changes nothing in a repository that it only reads."""

from __future__ import annotations

import os
import subprocess
from functools import cached_property
from typing import TYPE_CHECKING

from activegraph_cli.errors import StorageError

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

_TIMEOUT_S = 60
# These say which settings count. Any other of git's variables may lead to another repository, as within a hook.
_PASSED_ON = ("GIT_CONFIG", "GIT_EXEC_PATH", "GIT_CEILING_DIRECTORIES", "GIT_DISCOVERY_ACROSS_FILESYSTEM")
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "file",
    "LC_ALL": "C",
}
_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=", "gc.auto=0", "maintenance.auto=false")


class GitError(StorageError):
    """Git has failed, or is not installed."""


class Git:
    """Git, in one folder. `options` come before each command."""

    def __init__(self, folder: str, environment: Mapping[str, str], *options: str) -> None:
        self.folder = folder
        self._options = [*options, *(word for setting in _SETTINGS for word in ("-c", setting))]
        own = {name: value for name, value in environment.items() if name[:4] != "GIT_" or name.startswith(_PASSED_ON)}
        self._environment = own | _VARIABLES

    def run(self, *words: str, stdin: bytes = b"", timeout_s: float = _TIMEOUT_S, ok: tuple[int, ...] = (0,)) -> bytes:
        """What the command prints, if it exits with a status that is `ok`."""
        argv = ["git", "-C", self.folder, *self._options, *words]
        try:
            done = subprocess.run(
                argv, input=stdin, capture_output=True, env=self._environment, timeout=timeout_s, check=False
            )
        except FileNotFoundError:
            raise GitError("git is not installed") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"git took more than {timeout_s:g} s in {self.folder}") from None
        if done.returncode not in ok:
            said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise GitError(f"git failed in {self.folder}: {said or f'it exited {done.returncode}'}")
        return done.stdout

    def line(self, *words: str) -> str:
        """The answer to a question, which is empty if git says no by exit 1."""
        return os.fsdecode(self.run(*words, ok=(0, 1))).removesuffix("\n")

    def items(self, *words: str) -> list[str]:
        """What a command lists, when it is given -z."""
        return os.fsdecode(self.run(*words, ok=(0, 1))).split("\0")[:-1]

    def on_paths(self, *words: str, paths: Iterable[str], timeout_s: float = _TIMEOUT_S) -> None:
        self.run(
            *words, "-z", "--stdin", stdin=b"".join(os.fsencode(path) + b"\0" for path in paths), timeout_s=timeout_s
        )

    def commit(self, name: str) -> str:
        """The id of a commit, or nothing if the repository lacks it."""
        return self.line("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")

    def has(self, commit: str) -> bool:
        """Whether this is a repository, and has that commit."""
        try:
            return bool(self.commit(commit))
        except GitError:
            return False

    def has_in_history(self, commit: str) -> bool:
        """Whether this is a repository, and HEAD is that commit or follows it."""
        try:
            self.run("merge-base", "--is-ancestor", commit, "HEAD")
        except GitError:
            return False
        return True

    @cached_property
    def without_filters(self) -> list[str]:
        """Options for a command that looks into files. A filter is any program, and LFS's writes to the repository."""
        keys = self.items("config", "-z", "--name-only", "--get-regexp", r"^filter\.")
        settings = [
            f"{driver}.{setting}"
            for driver in sorted({key.rpartition(".")[0] for key in keys})
            for setting in ("clean=", "smudge=", "process=", "required=false")
        ]
        return [word for setting in settings for word in ("-c", setting)]
