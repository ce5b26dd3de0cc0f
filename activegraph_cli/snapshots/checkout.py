"""Making a folder that has just the files of a snapshot, with a git repository of its own."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.db.default_store import top_of_work_tree
from activegraph_cli.errors import InvalidError, NotFoundError
from activegraph_cli.snapshots.disk import disk_for
from activegraph_cli.snapshots.filters import apply_filters
from activegraph_cli.snapshots.git import Git, GitError
from activegraph_cli.snapshots.kept import State
from activegraph_cli.snapshots.model import named, shown
from activegraph_cli.snapshots.of_calls import parent_of
from activegraph_cli.snapshots.restoring import Restoring

if TYPE_CHECKING:
    from activegraph_cli.session import Session
    from activegraph_cli.snapshots.disk import Disk
    from activegraph_cli.snapshots.kept import Kept
    from activegraph_cli.snapshots.model import Entry

_COPYING_S = 3600
# What a repository is given of the other's settings: who commits, how files are checked out, and where they are pushed.
_SETTINGS = r"^(user\.(name|email)|core\.(autocrlf|eol|excludesfile)|remote\..*\.(url|fetch))$"
# It is written last, and says that a repository is whole, and holds nobody's work.
_MADE = "active-graph-checkout"


def sources_of(session: Session, kept: Kept) -> list[str]:
    """The folders that may have a run's commits: those that it has worked in, the latest first, and today's."""
    roots = [entry.root for entry in kept.entries(newest_first=True)]
    if len(kept.run.slices) > 1:  # a fork may have been cut before the first snapshot
        roots += [entry.root for entry in parent_of(kept).entries(newest_first=True)]
    here = session.caller.working_folder()
    return list(dict.fromkeys([*roots, top_of_work_tree(here) or here]))


def check_out_anywhere(session: Session, kept: Kept, entry: Entry, root: str, source: str) -> dict[str, object]:
    """Check out into a folder that a user has named, and say what was done. One with their own files is refused."""
    is_new = not os.path.lexists(root)
    if not (is_new or _is_checkout(root) or (os.path.isdir(root) and not os.listdir(root))):
        raise InvalidError(f"{root} is neither an empty folder nor a repository that --to has made")
    try:
        os.makedirs(root, 0o700, exist_ok=True)
        restoring = check_out(session, kept, entry, root, [source] if source else sources_of(session, kept))
    except BaseException:
        if is_new:
            shutil.rmtree(root, ignore_errors=True)
        raise
    if entry.is_repository:
        with open(os.path.join(root, ".git", _MADE), "w") as file:
            file.write("`active-graph edits --to` made this repository, and may reset it.\n")
    for complaint in restoring.complaints():
        session.warn(complaint)
    return {"folder": shown(root), **restoring.described()}


def check_out(session: Session, kept: Kept, entry: Entry, root: str, sources: list[str]) -> Restoring:
    """Give `root` the files of an entry, and no others but those that git ignores.

    It is an empty folder, or one that this function has made. `sources` are folders that may have the commits.
    """
    sources = [source for source in sources if source != root and os.path.isdir(source)]
    disk, git = disk_for(session, root), Git(root, session.variables, "--git-dir=.git", "--work-tree=.")
    state, head = kept.state(entry.snapshot) if entry.snapshot else State(entry.head, 0, {}), entry.head
    if entry.is_repository:
        if not (_is_checkout(root) and all(git.has(commit) for commit in (state.base, head) if commit)):
            head = _make_repository(session, git, entry, state.base, sources)
        if written := [path for path in _reset_to_base(git, disk, state) if path not in state.files]:
            _filter(session, git, written, sources, state.base)
    restoring = Restoring(kept, disk, [disk_for(session, source) for source in sources])
    restoring.write({path: change.after for path, change in state.files.items()})
    if entry.is_repository:
        _set_head(git, entry, head)
    return restoring


def _is_checkout(root: str) -> bool:
    return os.path.isfile(os.path.join(root, ".git", _MADE))


def _make_repository(session: Session, git: Git, entry: Entry, base: str, sources: list[str]) -> str:
    """Returns its HEAD. It gets copies of the commits, since borrowed ones would go when the other is pruned."""
    others = [Git(source, session.variables) for source in sources]
    with_base = [other for other in others if not base or other.has(base)]
    if base and not with_base:
        raise NotFoundError(
            f"the run's files begin at the commit {base[:12]}, which {sources[0] if sources else 'this folder'} lacks",
            hint="give the command again in a clone that has it",
        )
    with_head = [other for other in with_base if entry.head and other.has(entry.head)]
    source, head = next(iter(with_head + with_base), None), entry.head if with_head or not entry.head else base
    if head != entry.head:
        session.warn(f"the commit {entry.head[:12]} is gone, so what the agent had committed is uncommitted there")
    algorithm = "sha256" if len(base or head) == 64 else "sha1"
    git.run("init", "--quiet", "--template=", f"--object-format={algorithm}")
    if source and (commits := {base, head} - {""}):
        refs = source.line(
            "for-each-ref", f"--merged={head or base}", "--format=%(refname)", "refs/heads", "refs/tags"
        ).split()
        wanted = "".join(f"{line}\n" for line in [*commits, *(f"+{ref}:{ref}" for ref in refs)])
        options = ("--quiet", "--no-tags", "--update-shallow", "--update-head-ok", "--no-recurse-submodules", "--stdin")
        git.run(
            "-c",
            "protocol.version=2",
            "fetch",
            *options,
            "--",
            source.folder,
            stdin=os.fsencode(wanted),
            timeout_s=_COPYING_S,
        )
    if source:
        _copy_settings(source, git)
    return head


def _copy_settings(source: Git, git: Git) -> None:
    for item in source.items("config", "-z", "--get-regexp", _SETTINGS):
        key, _, value = item.partition("\n")
        git.run("config", "--", key, value)
    os.makedirs(info := os.path.join(git.folder, ".git", "info"), exist_ok=True)
    for name in ("exclude", "attributes"):
        with suppress(OSError, GitError):
            path = os.path.join(source.folder, source.line("rev-parse", "--git-path", f"info/{name}"))
            shutil.copyfile(path, os.path.join(info, name))


def _reset_to_base(git: Git, disk: Disk, state: State) -> list[str]:
    """Undo all that differs from the base, but for the state's own files. Returns the files that had to be written."""
    git.run("read-tree", *(["--reset", state.base] if state.base else ["--empty"]))
    changed = git.items(*git.without_filters, "ls-files", "-z", "--modified")
    changed = [path for path in changed if path not in state.files or not disk.status(path)]
    git.on_paths(*git.without_filters, "checkout-index", "--force", "--index", paths=changed, timeout_s=_COPYING_S)
    for path in git.items("ls-files", "-z", "--others", "--exclude-standard"):
        if path.endswith("/") and f"{path}.git" not in state.files:
            shutil.rmtree(os.path.join(disk.root, path))
        elif path not in state.files:
            disk.remove(path)
    return changed


def _filter(session: Session, git: Git, paths: list[str], sources: list[str], base: str) -> None:
    others = (Git(source, session.variables) for source in sources)
    if source := next((other for other in others if other.has(base)), None):
        if unfiltered := apply_filters(git, source, paths):
            session.warn(f"as the commit stores them, since git's filter cannot give them here: {named(unfiltered)}")


def _set_head(git: Git, entry: Entry, head: str) -> None:
    if entry.branch:
        git.run("symbolic-ref", "HEAD", f"refs/heads/{entry.branch}")
    if head:
        git.run("update-ref", *([] if entry.branch else ["--no-deref"]), "HEAD", head)
        git.run("read-tree", "--reset", head)
    staged = [path for path in entry.staged if not os.path.isdir(os.path.join(git.folder, path))]
    if staged:
        git.on_paths(*git.without_filters, "update-index", "--add", "--remove", "--replace", paths=staged)
