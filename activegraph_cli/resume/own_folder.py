"""`exec --own-folder`: going on in a folder of the run's own, which begins with the files of its last snapshot."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.errors import InvalidError
from activegraph_cli.snapshots.checkout import check_out, sources_of
from activegraph_cli.snapshots.folder import folder_again
from activegraph_cli.snapshots.git import Git, GitError
from activegraph_cli.snapshots.kept import Kept
from activegraph_cli.snapshots.model import named
from activegraph_cli.snapshots.of_calls import entry_to_go_on_from
from activegraph_cli.steps.notes import changing_notes, notes_of

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.snapshots.model import Entry

_MAX_LINKS = 1000


class OwnFolder(NamedTuple):
    """Where a run's files and its script's working folder were, and where they are now. All of it lies in `home`."""

    old_root: str
    old_start: str
    root: str
    start: str
    home: str

    def moved(self, word: str) -> str:
        """A word of the script's command, such that any path in it leads to the new folder.

        One to a file that only the old folder has, such as a virtual environment's, leads there.
        """
        option, equals, value = word.partition("=")
        if equals and "/" not in option:
            return f"{option}={self.moved(value)}"
        if "/" not in word and word != "..":
            return word
        old = os.path.normpath(os.path.join(self.old_start, word))
        if not os.path.isabs(word):
            is_only_there = os.path.lexists(old) and not os.path.lexists(os.path.join(self.start, word))
            return old if is_only_there and not self._is_later(old) else word
        for spelled in (
            old,
            os.path.join(os.path.realpath(os.path.dirname(old)), os.path.basename(old)),
            os.path.realpath(old),
        ):
            if _is_within(spelled, self.old_root):
                new = os.path.normpath(os.path.join(self.root, os.path.relpath(spelled, self.old_root)))
                return new if os.path.lexists(new) or not os.path.lexists(old) or self._is_later(spelled) else word
        return word

    def _is_later(self, old: str) -> bool:
        """Whether a path that the new folder lacks would have been in a snapshot, and so was made since."""
        if not _is_within(old, self.old_root):
            return False
        with suppress(GitError):
            ignored = Git(self.old_root, os.environ).line("--no-literal-pathspecs", "check-ignore", "--", old)
            return not ignored
        return not os.access(old, os.X_OK) or os.path.isdir(old)


def noted_folder(session: Session, run: Run) -> OwnFolder | None:
    noted = notes_of(session.log, run).own_folder
    return OwnFolder(**noted) if noted else None


def enter(session: Session, run: Run) -> OwnFolder:
    """Make the run's own folder the working one. It is made first, unless it is there from an earlier attempt."""
    own = noted_folder(session, run)
    if not (own and os.path.isdir(own.root)):
        kept = Kept(session.log, run)
        if not (entry := entry_to_go_on_from(kept)):
            hint = "exec takes them at each turn of a tool loop, in a git work tree or with --files"
            raise InvalidError(f"run {run.id} has no snapshot, from which a folder could be made", hint=hint)
        own = own or _new_place(session, run, entry)
        _fill(session, kept, entry, own)
        with changing_notes(session, run) as notes:
            notes.own_folder = own._asdict()
            notes.files = own.moved(notes.files)
            # A prompt may name either, as it may the working folder.
            roots = [own.old_root, own.root] if own.root != own.start else []
            notes.folders = list(dict.fromkeys([*notes.folders, *filter(str.isprintable, roots)]))
    os.makedirs(own.start, exist_ok=True)
    os.chdir(own.start)
    session.variables["PWD"] = own.start
    session.warn(f"run {run.id} goes on in {own.start}")
    return own


def _new_place(session: Session, run: Run, entry: Entry) -> OwnFolder:
    old_root, old_start = entry.root, entry.start
    if not old_root:  # it was imported
        old_start = session.caller.absolute(".")
        old_root = folder_again(session, old_start, notes_of(session.log, run).files, entry).root
    state = session.environment.get("XDG_STATE_HOME", "")
    # Not below the user's folder, where git and a test runner would find that one's files.
    forks = os.path.join(
        state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "active-graph", "forks"
    )
    os.makedirs(forks, 0o700, exist_ok=True)
    home = os.path.realpath(tempfile.mkdtemp(prefix=f"{run.id}-", dir=forks))
    above = os.path.dirname(os.path.commonpath([old_root, old_start]))
    root, start = (os.path.normpath(os.path.join(home, os.path.relpath(old, above))) for old in (old_root, old_start))
    return OwnFolder(old_root, old_start, root, start, home)


def _fill(session: Session, kept: Kept, entry: Entry, own: OwnFolder) -> None:
    """Make the folder, whole or not at all."""
    try:
        os.makedirs(own.root, exist_ok=True)
        restoring = check_out(session, kept, entry, own.root, sources_of(session, kept))
        os.makedirs(own.start, exist_ok=True)
        _add_what_the_agent_needs(own)
    except BaseException:
        shutil.rmtree(own.root, ignore_errors=True)
        with suppress(OSError):
            os.rmdir(own.home)
        raise
    restoring.missing = {
        path: why for path, why in restoring.missing.items() if not os.path.lexists(f"{own.root}/{path}")
    }
    for complaint in restoring.complaints():
        session.warn(complaint)
    if failed := next((other for other in kept.entries(entry.seq + 1) if other.fault), None):
        session.warn(f"the files are those of seq {entry.seq}, since later ones were not kept: {failed.fault}")
    if ignored := _ignored_and_absent(session, own):
        session.warn(f"not in the new folder, since git ignores them: {named(ignored)}")


def _add_what_the_agent_needs(own: OwnFolder) -> None:
    """Add what no snapshot has: the agent's keys, its packages for Node, and what lies beside the kept folder."""
    for old, new in ((own.old_start, own.start), (own.old_root, own.root)):
        if os.path.isfile(f"{old}/.env") and not os.path.lexists(f"{new}/.env"):
            shutil.copy(f"{old}/.env", f"{new}/.env")
        # Node looks in the folders above, and npm installs in none of them.
        if os.path.isdir(f"{old}/node_modules") and not os.path.lexists(f"{own.home}/node_modules"):
            os.symlink(f"{old}/node_modules", f"{own.home}/node_modules")
    if os.path.isdir(own.old_start) and not _is_within(own.old_start, own.old_root):
        for name in islice(os.listdir(own.old_start), _MAX_LINKS):
            if name != ".git" and not os.path.lexists(new := os.path.join(own.start, name)):
                os.symlink(os.path.join(own.old_start, name), new)


def _ignored_and_absent(session: Session, own: OwnFolder) -> list[str]:
    try:
        asked = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        ignored = Git(own.old_root, session.variables).items(*asked)
    except GitError:
        return []
    wanted = (path for path in ignored if not any(name in path for name in (".activegraph/", "__pycache__/")))
    return [path for path in wanted if path != "node_modules/" and not os.path.lexists(f"{own.root}/{path}")]


def _is_within(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder
