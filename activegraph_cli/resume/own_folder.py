"""`exec --own-folder`: going on in a folder of the run's own, which begins with the files of its last snapshot."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.confinement.places import is_within
from activegraph_cli.db.layout import DEFAULT_FOLDER
from activegraph_cli.errors import InvalidError
from activegraph_cli.snapshots.checkout import check_out, sources_of
from activegraph_cli.snapshots.folder import folder_again
from activegraph_cli.snapshots.git import Git, GitError
from activegraph_cli.snapshots.kept import Kept
from activegraph_cli.snapshots.model import named
from activegraph_cli.snapshots.of_calls import entry_to_go_on_from
from activegraph_cli.snapshots.spellings import Spellings
from activegraph_cli.steps.ancestors import ancestors_of
from activegraph_cli.steps.notes import changing_notes, notes_of

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.snapshots.model import Entry

_MAX_LINKS = 1000
_MAX_COPIED_BYTES = 1 << 30
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar")
_NOT_MISSED = frozenset((DEFAULT_FOLDER, "__pycache__", "node_modules"))


class Place(NamedTuple):
    """Where a run's files and its script's working folder were, and where they are now. All of it lies in `home`."""

    old_root: str
    old_start: str
    root: str
    start: str
    home: str


class OwnFolder:
    """Leads paths to a run's own folder, from each folder in which it or an ancestor has had its files."""

    def __init__(self, session: Session, run: Run, place: Place) -> None:
        self.old_root, self.old_start, self.root, self.start, self.home = place
        earlier = _roots_of_the_lineage(session, run) - {"", self.root}
        known = [*notes_of(session.log, run).folders, session.environment.get("PWD", "")]
        self.spellings = Spellings([self.old_root, *sorted(earlier, reverse=True)], known)

    def moved(self, word: str) -> str:
        """A word of the script's command, such that each path in it leads to the new folder.

        One leads to the old place if that is outside the kept folder, or has a program which git ignores.
        """
        old = os.path.normpath(os.path.join(self.old_start, word))
        if not (word and os.path.lexists(old)):
            return self.spellings.replace(word, lambda path: None if self.stays(path) else self.new_path(path))
        if not os.path.isabs(word):
            is_there = os.path.lexists(os.path.join(self.start, word))
            if is_there or (is_within(old, self.old_root) and not self.stays(old)):
                return word
            word = old
        direct = self.spellings.direct(old)
        return self.new_path(direct) if direct and not self.stays(direct) else word

    def moved_value(self, value: str) -> str:
        """A variable's value, with the paths moved that the new folder has too."""
        return self.spellings.replace(value, lambda path: new if os.path.lexists(new := self.new_path(path)) else None)

    def new_path(self, old: str) -> str:
        return old if is_within(old, self.home) else self.root + old.removeprefix(self.spellings.root_of(old))

    def stays(self, old: str) -> bool:
        """Whether it is a program that only the old folder has, as in a virtual environment."""
        is_program = os.path.isfile(old) and (os.access(old, os.X_OK) or old.endswith(_SCRIPTS))
        return is_program and not os.path.lexists(self.new_path(old))


def _roots_of_the_lineage(session: Session, run: Run) -> set[str]:
    """Those from after a cut count too, since a fork has the command of its parent's last attempt."""
    roots = set()
    for ancestor in (run, *(other for other, _ in ancestors_of(session.log, run))):
        roots |= {entry.root for entry in Kept(session.log, ancestor).of_script(ancestor.own.after + 1)}
        roots.add(notes_of(session.log, ancestor).own_folder.get("root", ""))
    return roots


def noted_folder(session: Session, run: Run) -> OwnFolder | None:
    noted = notes_of(session.log, run).own_folder
    return OwnFolder(session, run, Place(**noted)) if noted else None


def enter(session: Session, run: Run, argv: list[str]) -> OwnFolder:
    """Make the run's own folder the working one. It is made first, unless it is there from an earlier attempt."""
    own = noted_folder(session, run)
    if not (own and os.path.isdir(own.root)):
        kept = Kept(session.log, run)
        if not (entry := entry_to_go_on_from(kept)):
            hint = "exec takes them at each turn of a tool loop, in a git work tree or with --files"
            raise InvalidError(f"run {run.id} has no snapshot, from which a folder could be made", hint=hint)
        noted = notes_of(session.log, run).own_folder
        place = Place(**noted) if noted else _new_place(session, run, entry)
        own = OwnFolder(session, run, place)
        _fill(session, kept, entry, own, argv)
        with changing_notes(session, run) as notes:
            notes.own_folder = place._asdict()
            notes.files = own.moved(notes.files) if os.path.isabs(notes.files) else notes.files
            if not is_within(own.root, own.start):  # a prompt may name it, as it may the working folder
                linked = [way for way in own.spellings.of_roots() if way not in (*notes.roots, own.old_root)]
                notes.roots = [*notes.roots, *filter(str.isprintable, (*linked, own.old_root, own.root))]
                notes.folders = list(dict.fromkeys([*notes.folders, *notes.roots]))
    os.makedirs(own.start, exist_ok=True)
    os.chdir(own.start)
    variables = session.variables
    variables |= {name: own.moved_value(value) for name, value in variables.items() if not name.startswith("AG_")}
    variables["PWD"] = own.start
    session.warn(f"run {run.id} goes on in {own.start}")
    return own


def _new_place(session: Session, run: Run, entry: Entry) -> Place:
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
    return Place(old_root, old_start, root, start, home)


def _fill(session: Session, kept: Kept, entry: Entry, own: OwnFolder, argv: list[str]) -> None:
    """Make the folder, whole or not at all."""
    ignored = _ignored_in(session, own.old_root)
    try:
        os.makedirs(own.root, exist_ok=True)
        restoring = check_out(session, kept, entry, own.root, sources_of(session, kept))
        os.makedirs(own.start, exist_ok=True)
        for path in _copy_what_the_script_reads(own, argv, ignored):
            restoring.missing.pop(path, None)
        _link_what_lies_around(own)
    except BaseException:
        shutil.rmtree(own.root, ignore_errors=True)
        with suppress(OSError):
            os.rmdir(own.home)
        raise
    for complaint in restoring.complaints():
        session.warn(complaint)
    if failed := next((other for other in kept.entries(entry.seq + 1) if other.fault), None):
        session.warn(f"the files are those of seq {entry.seq}, since later ones were not kept: {failed.fault}")
    missed = [path for path in ignored if _NOT_MISSED.isdisjoint(path.split("/"))]
    if absent := [path for path in missed if not os.path.lexists(f"{own.root}/{path}")]:
        session.warn(f"not in the new folder, since git ignores them: {named(absent)}")


def _copy_what_the_script_reads(own: OwnFolder, argv: list[str], ignored: list[str]) -> list[str]:
    """Copy today's .env, and the ignored files that the command names. Returns their paths."""
    spelled = [os.path.normpath(os.path.join(own.old_start, word.rpartition("=")[2])) for word in argv]
    named_files = map(own.spellings.direct, spelled)
    prefixes = tuple(f"{own.old_root}/{path}" for path in ignored)
    wanted = [old for old in named_files if old.startswith(prefixes) and not own.stays(old)]
    copied = []
    for old in (f"{own.old_start}/.env", f"{own.old_root}/.env", *wanted):
        if is_within(old, own.old_root) and os.path.isfile(old) and not os.path.lexists(new := own.new_path(old)):
            if is_within(os.path.realpath(new), own.root) and os.path.getsize(old) <= _MAX_COPIED_BYTES:
                os.makedirs(os.path.dirname(new), exist_ok=True)
                shutil.copy(old, new)
                copied.append(os.path.relpath(new, own.root))
    return copied


def _link_what_lies_around(own: OwnFolder) -> None:
    """Link the packages for Node, and what lies in a working folder that is outside the kept one."""
    for old in (own.old_start, own.old_root):
        # Node looks in the folders above, and npm installs in none of them.
        if os.path.isdir(f"{old}/node_modules") and not os.path.lexists(f"{own.home}/node_modules"):
            os.symlink(f"{old}/node_modules", f"{own.home}/node_modules")
    if os.path.isdir(own.old_start) and not is_within(own.old_start, own.old_root):
        for name in islice(os.listdir(own.old_start), _MAX_LINKS):
            if name != ".git" and not os.path.lexists(new := os.path.join(own.start, name)):
                os.symlink(os.path.join(own.old_start, name), new)


def _ignored_in(session: Session, root: str) -> list[str]:
    asked = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    try:
        return Git(root, session.variables).items(*asked)
    except GitError:  # it is gone, or is no work tree
        return []
