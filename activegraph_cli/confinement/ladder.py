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

from activegraph_cli.confinement import copy, kernel, landlock, overlay, passes, writes
from activegraph_cli.confinement.connections import Connections
from activegraph_cli.confinement.copy import is_within
from activegraph_cli.confinement.forked import forked
from activegraph_cli.confinement.loopback import listening_socket
from activegraph_cli.confinement.namespaces import Namespaces
from activegraph_cli.confinement.own_connection import connected, loopback_addresses
from activegraph_cli.confinement.supervisor import SUPERVISED, Supervisor
from activegraph_cli.db.scratch import folder as scratch_folder
from activegraph_cli.errors import InvalidError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping, Sequence

T = TypeVar("T")


@dataclass
class Wanted:
    """What is to be confined: the `network`, the `files` of `folder`, or both.

    Writes under `kept` stay, even if it lies in the folder. `with_passes` lets processes take passes.
    """

    folder: str
    network: bool = True
    files: bool = True
    kept: Sequence[str] = ()
    with_passes: bool = False


class UnavailableError(InvalidError):
    """No kind of confinement can be had here."""


class Confinement:
    """Start a program with `command` and `variables`, and have it `enter` between its fork and its exec.

    Those within see each path of the folder with `root` before it, which is empty unless they work in a copy.
    `shortfalls` say how this one is weaker than its kind. This base confines nothing.
    """

    name = "none"

    def __init__(self, wanted: Wanted, area: str, opened: ExitStack) -> None:
        self.root = ""
        self.shortfalls: list[str] = []
        self._wanted = wanted
        self._area = area
        self._opened = opened
        self._kept = [os.path.realpath(path) for path in wanted.kept]
        self._added: dict[str, str] = {}
        self._connections: Connections | None = None
        # What a process does in order to enter.
        self._entering: list[Callable[[], None]] = []

    @property
    def folder(self) -> str:
        """The folder, as those within see it."""
        return self.root + self._wanted.folder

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

    def _moved(self, word: str) -> str:
        """A word that is a path in the folder, as the same path in the copy."""
        if not (self.root and word.startswith("/")) or os.pathsep in word.replace(self._wanted.folder, ""):
            return word
        path = os.path.realpath(word) if not is_within(word, self._wanted.folder) else word
        is_moved = is_within(path, self._wanted.folder) and not any(is_within(path, kept) for kept in self._kept)
        return self.root + path if is_moved else word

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
        folder, self.root = self._wanted.folder, self._folder_named("copy")
        made = copy.Copy(folder, self.root, [*self._kept, self._area])
        made.make()
        if made.left_out:
            self.shortfalls.append(f"the folder is too large to copy whole, so {made.left_out} and more are read-only")
        self._added["PWD"] = self.folder
        self._entering.append(partial(os.chdir, self.folder))


class _InNamespaces(Confinement):
    name = "namespaces"

    def __init__(self, wanted: Wanted, area: str, opened: ExitStack) -> None:
        super().__init__(wanted, area, opened)
        kept = [*self._kept, *([self._folder_named("passes")] if wanted.with_passes else [])]
        mount = partial(overlay.mount_view, wanted.folder, area, kept) if wanted.files else None
        # Nothing leads out of a network namespace. So with passes, the supervisor alone keeps processes in.
        is_supervised_alone = wanted.network and wanted.with_passes and self._can_supervise()
        has_network = wanted.network and not is_supervised_alone
        self._namespaces = opened.enter_context(closing(Namespaces(wanted.folder, mount, has_network)))
        self._entering.append(self._namespaces.join)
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
            guard = writes.Writes(wanted.folder, [*self._kept, area], calls)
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
        self._entering.append(partial(landlock.guard, wanted.folder, [*self._kept, area]))
        if is_within(os.path.dirname(wanted.folder), os.path.realpath(tempfile.gettempdir())):  # it takes no new file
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
            rules += seatbelt.file_rules(wanted.folder, own)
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
    return Confinement(Wanted("", network=False, files=False), "", ExitStack())


@contextmanager
def confined(wanted: Wanted) -> Iterator[Confinement]:
    """The first kind of confinement that works here. At the end, what was written in the folder is thrown away."""
    if not (wanted.network or wanted.files):
        yield unconfined()
        return
    if wanted.files and wanted.folder == "/":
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
                forked(confinement.enter)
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
        with scratch_folder() as folder, confined(Wanted(os.path.realpath(folder))) as confinement:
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
            return kinds[::-1] if overlay.has_other_owners(wanted.folder) else kinds
    return kinds[::-1] if wanted.with_passes else kinds
