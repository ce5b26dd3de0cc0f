"""Making git work in a copy as it does in the original."""

from __future__ import annotations

import os
import re
import subprocess
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.confinement.places import is_git_dir, is_within, parents_of

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

_WHOLE_PATH = re.compile(r"\A(?:gitdir: )?(/[^\r\n]*)")
_WORK_TREE = re.compile(r'^\s*worktree = "?(/[^"\r\n]*)', re.MULTILINE)
# By the name of one of git's files, what finds the absolute paths in it.
_PATHS_IN = {
    **dict.fromkeys((".git", "gitdir", "commondir"), _WHOLE_PATH),
    **dict.fromkeys(("config", "config.worktree"), _WORK_TREE),
}
_PATIENCE_S = 60


def repoint(original: str, copy: str, moved: Callable[[str], str]) -> None:
    """If a file is one by which git finds its folders, have its copy name the copies of those."""
    folder, name = os.path.split(original)
    if name not in _PATHS_IN or not (name == ".git" or is_git_dir(folder)):
        return
    with open(copy, "r+b") as file:
        text = os.fsdecode(file.read())
        text = _PATHS_IN[name].sub(lambda found: found[0].removesuffix(found[1]) + moved(found[1]), text)
        file.seek(0)
        file.write(os.fsencode(text))
        file.truncate()


def borrow_objects(original: str, copy: str) -> None:
    """Make an empty folder of objects, through which git reads the original's. That costs the same for any history."""
    for name in ("info", "pack"):
        os.makedirs(os.path.join(copy, name), exist_ok=True)
    with open(os.path.join(copy, "info", "alternates"), "wb") as file:
        file.write(os.fsencode(original) + b"\n")


def hide_links(work_trees: Sequence[str], links: Sequence[str]) -> None:
    """Have git take what was linked instead of copied for unchanged. It would list and commit it all as replaced."""
    for top in work_trees:
        if own := {path for path in links if is_within(path, top)}:
            with suppress(OSError, subprocess.SubprocessError):  # the script's own git then says what is wrong
                _hide_in(top, own)


def _hide_in(top: str, links: set[str]) -> None:
    tracked = {os.path.join(top, name): name for name in _git(top, "ls-files", "-z").split("\0")[:-1]}
    hidden = [name for path, name in tracked.items() if not links.isdisjoint((path, *parents_of(path)))]
    _git(top, "update-index", "--skip-worktree", "-z", "--stdin", stdin="".join(f"{name}\0" for name in hidden))
    exclude = os.path.join(top, _git(top, "rev-parse", "--git-path", "info/exclude").removesuffix("\n"))
    os.makedirs(os.path.dirname(exclude), exist_ok=True)
    with open(exclude, "ab") as file:
        for path in filter(os.path.isdir, links):
            file.write(os.fsencode("\n" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path.removeprefix(top))))
        file.write(b"\n")


def _git(top: str, *words: str, stdin: str = "") -> str:
    argv = ["git", "-C", top, "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=", *words]
    # Within a hook, git's variables lead to the original.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(
        argv, input=os.fsencode(stdin), capture_output=True, env=variables, timeout=_PATIENCE_S, check=True
    )
    return os.fsdecode(done.stdout)
