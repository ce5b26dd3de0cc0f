"""The kinds of confinement, and choosing the first that this machine allows."""

from __future__ import annotations

import errno
import os
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from activegraph_cli.confinement import copied_git, copy, kernel, landlock, overlay, passes, writes
from activegraph_cli.confinement.connections import Connections
from activegraph_cli.confinement.forked import forked
from activegraph_cli.confinement.loopback import listening_socket
from activegraph_cli.confinement.namespaces import Namespaces
from activegraph_cli.confinement.own_connection import connected, loopback_addresses
from activegraph_cli.confinement.places import Places, is_within
from activegraph_cli.confinement.supervisor import SUPERVISED, Supervisor
from activegraph_cli.db.scratch import folder as scratch_folder
from activegraph_cli.errors import InvalidError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping, Sequence

T = TypeVar("T")


@dataclass
class Wanted:
    """What is to be confined: the `network`, the `files` of the `places`, or both.

    Writes under `kept` stay, even if it lies in one of those. `with_passes` lets processes take passes.
    """

    places: Places
    network: bool = True
    files: bool = True
    kept: Sequence[str] = ()
    with_passes: bool = False


class UnavailableError(InvalidError):
    """No kind of confinement can be had here."""


class Confinement:
    """Start a program with `command` and `variables`, and have it `enter` between its fork and its exec.

    Those within see each path of the places with `root` before it, which is empty unless they work in a copy.
    `shortfalls` say how this one is weaker than its kind. This base confines nothing.
    """

    name = "none"

    def __init__(self, wanted: Wanted, area: str, opened: ExitStack) -> None:
        self.root = ""
        self.shortfalls: list[str] = []
        self._wanted = wanted
        self._guarded = wanted.places.outermost
        self._left_out: list[str] = []
        self._area = area
        self._opened = opened
        self._kept = [os.path.realpath(path) for path in wanted.kept]
        self._added: dict[str, str] = {}
        self._connections: Connections | None = None
        # What a process does in order to enter.
        self._entering: list[Callable[[], None]] = []

    @property
    def folder(self) -> str:
        """The working folder, as those within see it."""
        return self.root + self._wanted.places.folder

    @property
    def lacks_passes(self) -> bool:
        """Whether they were wanted, and cannot be had."""
        return self._added.get(passes.VARIABLE) == passes.NONE_TO_BE_HAD

    @property
    def confines_network(self) -> bool:
        return self._wanted.network

    def connection_to(self, host: str, port: int, passes_folder: str) -> socket.socket:
        """A connection as those within would get it without a pass. Raises OSError unless it is to their own server."""
        if not (addresses := loopback_addresses(host)):
            if self._connections:
                self._connections.note(f"{host}:{port}")
            raise OSError(errno.ECONNREFUSED, "a check reaches no server but its script's own")

        def hand_over(to: socket.socket) -> None:
            with connected(addresses, port, passes_folder) as made:
                socket.send_fds(to, [b"."], [made.fileno()])

        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.call(partial(hand_over, theirs))
            made = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        made.set_inheritable(False)
        return made

    def take_refused(self) -> list[str]:
        """The addresses and the names of hosts that have been refused since this was last asked."""
        return self._connections.take_refused() if self._connections else []

    def listener(self) -> socket.socket:
        """A listening socket on loopback that those within can reach."""
        return listening_socket()

    def command(self, argv: list[str]) -> list[str]:
        return list(map(self._moved, argv))

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {name: self._moved(value) for name, value in environment.items()} | self._added

    def enter(self) -> None:
        for step in self._entering:
            step()

    def call(self, function: Callable[[], T]) -> T:
        """Call a function within, in a process of its own. It has only its result to show for it."""
        if not self._entering:
            return function()

        def within() -> T:
            self.enter()
            if sys.platform == "linux":
                kernel.call("prctl", kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
            return function()

        return forked(within)

    def prepare(self) -> None:
        """Do what has to be done from within. Raises OSError if a process cannot enter."""
        forked(self.enter)
        if self._left_out and (tops := [self.root + top for top in self._wanted.places.work_trees]):
            self.call(partial(copied_git.hide_links, tops, [self.root + path for path in self._left_out]))

    def _moved(self, word: str) -> str:
        """A word that is a path in one of the places, as the same path in the copy."""
        if not (self.root and word.startswith("/")):
            return word
        spelled = self._place_of(word)
        if os.pathsep in word.removeprefix(self._wanted.places.folder).removeprefix(spelled):
            return word
        path = word if spelled else os.path.realpath(word)
        is_moved = self._place_of(path) and not any(is_within(path, kept) for kept in self._kept)
        return self.root + path if is_moved else word

    def _place_of(self, path: str) -> str:
        return next((place for place in self._guarded if is_within(path, place)), "")

    def _folder_named(self, name: str) -> str:
        os.makedirs(path := os.path.join(self._area, name), exist_ok=True)
        return path

    def _supervise(self, overlay_device: int = 0, guard: writes.Writes | None = None) -> None:
        wanted = self._wanted
        passes_folder = self._folder_named("passes") if wanted.network and wanted.with_passes else ""
        connections = Connections(passes_folder) if wanted.network else None
        with ExitStack() as trial:
            supervisor = trial.enter_context(closing(Supervisor(connections, overlay_device, guard)))
            supervisor.try_out()
            self._opened.push(trial.pop_all())
        self._connections = connections
        self._entering.append(supervisor.submit)
        self._added |= {SUPERVISED: "1", passes.VARIABLE: passes_folder} if wanted.network else {}

    def _copy(self) -> None:
        self.root = self._folder_named("copy")
        made = copy.Copy(self._wanted.places, self.root, [*self._kept, self._area])
        made.make()
        self._left_out = made.left_out
        if made.left_out:
            self.shortfalls.append(f"there is too much to copy, so {made.left_out[0]} and more are read-only")
        self._added["PWD"] = self.folder
        self._entering.append(partial(os.chdir, self.folder))


class _InNamespaces(Confinement):
    name = "namespaces"

    def __init__(self, wanted: Wanted, area: str, opened: ExitStack) -> None:
        super().__init__(wanted, area, opened)
        kept = [*self._kept, *([self._folder_named("passes")] if wanted.with_passes else [])]
        mount = partial(overlay.mount_view, wanted.places, area, kept) if wanted.files else None
        # Nothing leads out of a network namespace. So with passes, the supervisor alone keeps processes in.
        is_supervised_alone = wanted.network and wanted.with_passes and self._can_supervise()
        has_network = wanted.network and not is_supervised_alone
        self._namespaces = opened.enter_context(closing(Namespaces(self.folder, mount, has_network)))
        self._entering.append(self._namespaces.join)
        places = wanted.places
        if mount and places.work_trees and os.stat(places.folder).st_dev == os.stat(places.work_trees[0]).st_dev:
            # A work tree that holds a mount is made of several overlays, and git would stop at the edge of each.
            self._added["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
        device = self._namespaces.device if mount and not overlay.can_move_folders(area) else 0
        if wanted.network and wanted.with_passes:
            self._added[passes.VARIABLE] = passes.NONE_TO_BE_HAD
        if is_supervised_alone:
            self._supervise(device)
        elif wanted.network or device:
            with suppress(OSError):  # the namespaces hold without it
                self._supervise(device)

    def listener(self) -> socket.socket:
        inside = self._namespaces.listener
        return inside.dup() if inside else super().listener()

    def _can_supervise(self) -> bool:
        try:
            with closing(Supervisor(Connections(""))) as supervisor:
                supervisor.try_out()
        except OSError:
            return False
        return True


class _BySeccomp(Confinement):
    name = "seccomp"

    def __init__(self, wanted: Wanted, area: str, opened: ExitStack) -> None:
        super().__init__(wanted, area, opened)
        has_landlock, guard = landlock.is_available(), None
        if wanted.files:
            calls = writes.OF_STATUS | ({} if has_landlock else writes.OF_CONTENT)
            guard = writes.Writes(self._guarded, [*self._kept, area], calls)
        try:
            self._supervise(guard=guard)
        except OSError as cause:
            is_supervised = cause.errno == errno.EBUSY and os.environ.get(SUPERVISED)
            if (wanted.network and not is_supervised) or (wanted.files and not has_landlock):
                raise
        if wanted.files:
            self._copy()
        if not (wanted.files and has_landlock):
            return
        self._entering.append(partial(landlock.guard, self._guarded, [*self._kept, area]))
        temporary = os.path.realpath(tempfile.gettempdir())
        if any(is_within(os.path.dirname(place), temporary) for place in self._guarded):  # it takes no new file
            self._added["TMPDIR"] = self._folder_named("tmp")


class _BySeatbelt(Confinement):
    name = "sandbox-exec"

    def __init__(self, wanted: Wanted, area: str, opened: ExitStack) -> None:
        from activegraph_cli.confinement import seatbelt

        super().__init__(wanted, area, opened)
        own, rules = [*self._kept, area], []
        if wanted.network:
            # A program's own Unix sockets are told from others by their folder, which holds the copy too.
            rules += seatbelt.network_rules(seatbelt.taken_ports(), [os.path.realpath(tempfile.gettempdir())])
            self._added[passes.VARIABLE] = passes.NONE_TO_BE_HAD if wanted.with_passes else ""
        if wanted.files:
            rules += seatbelt.file_rules(self._guarded, own)
        text = seatbelt.profile(rules)
        seatbelt.try_out(text)
        if wanted.files:
            self._copy()
        self._prefix, self._apply = [seatbelt.PROGRAM, "-p", text], partial(seatbelt.apply, text)

    def command(self, argv: list[str]) -> list[str]:
        return [*self._prefix, *super().command(argv)]

    def call(self, function: Callable[[], T]) -> T:
        def within() -> T:
            self.enter()
            self._apply()
            return function()

        return forked(within)


def unconfined() -> Confinement:
    return Confinement(Wanted(Places(""), network=False, files=False), "", ExitStack())


@contextmanager
def confined(wanted: Wanted) -> Iterator[Confinement]:
    """The first kind of confinement that works here. At the end, what was written in the places is thrown away."""
    if not (wanted.network or wanted.files):
        yield unconfined()
        return
    if wanted.files and wanted.places.folder == "/":
        raise UnavailableError("the working folder is /")
    faults = []
    for kind in _kinds_for(wanted):
        with ExitStack() as opened:
            area = os.path.realpath(opened.enter_context(scratch_folder()))
            opened.callback(copy.remove, area)
            # Within another confinement, a timer's signal would make one of the many held calls fail.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM} if os.environ.get(SUPERVISED) else ())
            try:
                confinement = kind(wanted, area, opened)
                confinement.prepare()
            except OSError as cause:
                faults.append(
                    f"{kind.name}: {f'{cause.filename}: ' if cause.filename else ''}{cause.strerror or cause}"
                )
                continue
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            yield confinement
            return
    raise UnavailableError("; ".join(faults))


def best_kind() -> str:
    """The name of the kind that this machine gives a small folder, or why it has none."""
    try:
        with scratch_folder() as folder, confined(Wanted(Places(os.path.realpath(folder)))) as confinement:
            return confinement.name
    except UnavailableError as error:
        return f"none ({error.message})"
    except OSError as cause:
        return f"none (no scratch folder can be made: {cause.strerror})"


def _kinds_for(wanted: Wanted) -> list[type[Confinement]]:
    if sys.platform == "darwin":
        return [_BySeatbelt]
    kinds: list[type[Confinement]] = [_InNamespaces, _BySeccomp]
    if wanted.files:
        with suppress(OSError):
            return kinds[::-1] if overlay.has_other_owners(wanted.places) else kinds
    return kinds[::-1] if wanted.with_passes else kinds
