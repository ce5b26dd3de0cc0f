"""The two ends of a fix: the commit that it starts from, and the branch that it leaves."""

import os
import re
from itertools import count
from pathlib import Path

from activegraph_cli import Context, InvalidError, StorageError

from .tools import Record
from .worktree import Worktree, git

_MAX_DIFF_CHARS = 100_000
_MAX_FILES = 1000
_MAX_SLUG_CHARS = 40


def open_repository(context: Context) -> Record:
    folder, base = Path(context["input"]["folder"]), context["input"]["base"]
    if not (root := git(folder, "rev-parse", "--show-toplevel", may_fail=True)):
        raise InvalidError(f"{folder.absolute()} is in no git repository", hint="--repo names one")
    if not (commit := git(folder, "rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}", may_fail=True)):
        raise InvalidError(f"{root} has no commit {base}")
    is_dirty = base == "HEAD" and git(folder, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return {"repo": os.path.relpath(root, Path(context.store.path).resolve()), "base": commit, "dirty": bool(is_dirty)}


def make_branch(context: Context) -> Record:
    given = context["input"]
    with Worktree(context, given["fix"], given["snapshot"]).checked_out() as worktree:
        repo, base = worktree.repo, worktree.base
        tree = _tree_in_repository(worktree)
    slug = "-".join(re.findall(r"[a-z0-9]+", given["message"].partition("\n")[0].lower()))[:_MAX_SLUG_CHARS].strip("-")
    # A branch is never moved. One that has this very change was left by a try that was killed, or by another fork.
    for branch in (f"coder/{slug or 'fix'}" + f"-{n}" * (n > 1) for n in count(1)):
        if not git(repo, "rev-parse", "--verify", f"refs/heads/{branch}", may_fail=True):
            commit = git(repo, "commit-tree", "--no-gpg-sign", "-p", base, tree, stdin=f"{given['message']}\n")
            git(repo, "update-ref", f"refs/heads/{branch}", commit, "")
        commit, *content = git(
            repo, "log", "-1", "--no-show-signature", "--format=%H %T %P", f"refs/heads/{branch}", "--"
        ).split()
        if content == [tree, base]:
            break
    worktree.remove()
    Path(f"{worktree.root}.lock").unlink(missing_ok=True)
    diff = git(repo, "diff-tree", "-p", base, commit) + "\n"
    if len(diff) > _MAX_DIFF_CHARS:
        diff = f"{diff[:_MAX_DIFF_CHARS]}\n[The rest is left out. `git show {branch}` has it all.]\n"
    files = git(repo, "diff-tree", "-r", "-z", "--name-only", base, commit).split("\0")[:-1]
    return {"branch": branch, "commit": commit, "files": files[:_MAX_FILES], "diff": diff}


def _tree_in_repository(worktree: Worktree) -> str:
    """Give the user's repository the changed files, by an index of ours, and return the id of their tree."""
    if worktree.missing:
        path, why = min(worktree.missing.items())
        raise StorageError(f"{path} is no longer as it was when the tests passed, since {why}")
    own = {
        "GIT_DIR": git(worktree.repo, "rev-parse", "--absolute-git-dir"),
        "GIT_WORK_TREE": str(worktree.root),
        "GIT_INDEX_FILE": str(worktree.root / ".git" / "index-of-the-branch"),
    }
    git(worktree.root, "read-tree", "--no-sparse-checkout", worktree.base, env=own)
    listed = "".join(f"{path}\0" for path in worktree.changed_files())
    git(worktree.root, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=listed, env=own)
    return git(worktree.root, "write-tree", env=own)
