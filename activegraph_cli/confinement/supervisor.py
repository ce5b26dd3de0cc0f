"""The thread that answers for the system calls at which confined processes are held."""

from __future__ import annotations

import errno
import os
import select
import signal
import socket
import stat
import threading
import time
from contextlib import suppress

from activegraph_cli.confinement import kernel, seccomp
from activegraph_cli.confinement.connections import Connections, path_for
from activegraph_cli.confinement.forked import forked
from activegraph_cli.confinement.overlay import make_movable
from activegraph_cli.confinement.servers import OwnServers
from activegraph_cli.confinement.writes import Writes

# Set for processes whose connections a supervisor judges. Linux allows only one for each process.
SUPERVISED = "AG_SUPERVISED"
_REAP_EVERY_S = 0.05
_LONGEST_STAY_S = 7 * 24 * 3600


class Supervisor:
    """Answers for the processes that `submit` to it, and for all that they start, until `close`.

    It has `connections` and `writes` judge theirs. With `overlay`, the device of one that cannot move a folder by
    itself, it makes each folder there movable first.

    Meanwhile this process adopts their orphans. Where Yama is on, only an ancestor may read a process's memory.
    """

    def __init__(self, connections: Connections | None, overlay: int = 0, writes: Writes | None = None) -> None:
        self._writes = writes
        self._connections = connections
        self._overlay = overlay
        self._held_at = (*(seccomp.SENDS if connections else ()), *(seccomp.RENAMES if overlay else ()))
        self._held_at += tuple(writes.calls if writes else ())
        self._listeners: set[int] = set()
        self._submitted: set[int] = set()
        kernel.call("prctl", kernel.PR_SET_CHILD_SUBREAPER, 1)
        self._link, self._their_link = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._link.setblocking(False)
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve, name="active-graph supervisor", daemon=True)
        self._thread.start()

    def submit(self) -> None:
        """To be called in a forked child."""
        seccomp.hold(self._held_at, self._their_link)

    def try_out(self) -> None:
        """Raise OSError unless a process can submit, and then still reaches a server of its own."""

        def trial() -> None:
            self.submit()
            if not self._connections:
                return
            with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
                server.bind(name := b"\0" + os.urandom(8).hex().encode())
                server.listen()
                if error := client.connect_ex(name):
                    raise OSError(error, os.strerror(error), "reading a confined process")

        forked(trial)

    def close(self) -> None:
        self._is_closed = True
        self._their_link.send(b"0")
        self._thread.join()
        if left := self._reap():
            roots = [os.getpid(), *left]
            forked(lambda: self._stay_for(roots))
        kernel.call("prctl", kernel.PR_SET_CHILD_SUBREAPER, 0)
        for listener in self._listeners:
            os.close(listener)
        for each in (self._link, self._their_link, *(self._connections.lookups.values() if self._connections else ())):
            each.close()

    def _serve(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are for the thread that waits
        reap_at = 0.0
        while not self._is_closed:
            self._attend(self._link.fileno())
            if time.monotonic() >= reap_at:
                self._reap()
                reap_at = time.monotonic() + _REAP_EVERY_S

    def _attend(self, *more: int) -> None:
        """Wait a moment for held calls, and answer them."""
        connections, poller = self._connections, select.poll()
        for descriptor in (*more, *self._listeners, *(connections.lookups if connections else ())):
            poller.register(descriptor, select.POLLIN)
        for descriptor, events in poller.poll(1000 * _REAP_EVERY_S):
            if descriptor in more:
                self._take_listeners()
            elif connections and descriptor in connections.lookups:
                connections.end_lookup(descriptor)
            elif events & select.POLLIN:
                with suppress(OSError):  # it has been killed meanwhile
                    self._answer(seccomp.Held(descriptor))
            else:  # its last process has ended
                self._listeners.remove(descriptor)
                os.close(descriptor)

    def _answer(self, held: seccomp.Held) -> None:
        try:
            if self._connections and held.name in seccomp.SENDS:
                self._connections.judge(held)
                return
            if self._writes:
                self._writes.judge(held)
                return
            with suppress(OSError, RecursionError):  # the call itself then says what is wrong
                self._before_rename(held)
            held.go_on()
        except OSError:  # before 5.5, Linux cannot let a call go on
            held.end(errno.ENOSYS)

    def _before_rename(self, held: seccomp.Held) -> None:
        if held.name == "rename":
            path = path_for(held.thread, held.text(0))
        else:
            path = path_for(held.thread, held.text(1), held.number(0))
        folder, name = os.path.split(path.rstrip("/"))
        # A link on the way may lead this process to the real folder. So it works only from one that is in the overlay.
        parent = os.open(folder, os.O_PATH)
        try:
            status = os.stat(name, dir_fd=parent, follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode) and status.st_dev == os.fstat(parent).st_dev == self._overlay:
                make_movable(f"/proc/self/fd/{parent}/{name}")
        finally:
            os.close(parent)

    def _take_listeners(self) -> None:
        with suppress(BlockingIOError):
            while True:  # until none is left
                pid, descriptors, _, _ = socket.recv_fds(self._link, 32, 1)
                self._submitted.add(int(pid))
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                    self._listeners.add(descriptor)

    def _reap(self) -> list[int]:
        """Wait for the orphans that have ended, and return the confined children that have not."""
        pid, left = os.getpid(), []
        with suppress(OSError), open(f"/proc/{pid}/task/{pid}/children", "rb") as file:
            for child in map(int, file.read().split()):
                with suppress(OSError):
                    if _filters_of(child) == _filters_of(pid):
                        continue
                    has_ended = os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                    self._take_listeners()  # if it has submitted by itself, whoever started it waits for it
                    if not has_ended:
                        left.append(child)
                    elif child not in self._submitted:
                        os.waitpid(child, 0)
        return left

    def _stay_for(self, roots: list[int]) -> None:
        """Leave a process behind for those that run on in the background, whose held calls would all fail otherwise."""
        if os.fork():
            return
        try:
            os.setsid()
            os.chdir("/")
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            nowhere = os.open(os.devnull, os.O_RDWR)
            for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - self._listeners:
                os.dup2(nowhere, descriptor)
            if self._connections:
                self._connections = Connections("")
                self._connections.servers = OwnServers(roots)
            deadline = time.monotonic() + _LONGEST_STAY_S
            while self._listeners and time.monotonic() < deadline:
                self._attend()
        finally:
            os._exit(0)


def _filters_of(pid: int) -> list[bytes]:
    with open(f"/proc/{pid}/status", "rb") as file:
        return [line for line in file if line.startswith(b"Seccomp")]
