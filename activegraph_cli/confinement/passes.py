"""Passes: while a confined process holds one, the work that it does may reach any server.

A pass is a file in the folder that AG_PASSES names, called PID.RANDOM. It lists the threads and the children of that
process which it does not cover. An empty file there, called after a thread, bars what that thread does next.
"""

from __future__ import annotations

import os
import sys
from _thread import get_native_id
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket

VARIABLE = "AG_PASSES"
# The variable's value where the confinement cannot make an exception.
NONE_TO_BE_HAD = "none"
CONNECTING, STARTING = "connecting", "starting"
_MAX_ANCESTORS = 200
# The passes of this process.
held: set[Pass] = set()


class Pass:
    """Covers this thread, and the threads and processes that it starts, until `close`.

    It covers the threads and the processes that are there already only if it is told to.
    """

    def __init__(self, folder: str, old_threads: bool = False, old_children: bool = False) -> None:
        pid = os.getpid()
        self.thread = 0 if old_threads else get_native_id()
        self._path = os.path.join(folder, f"{pid}.{os.urandom(6).hex()}")
        threads = _children_by_thread(pid)
        uncovered = [] if old_threads else [thread for thread in threads if thread != self.thread]
        uncovered += [] if old_children else [child for children in threads.values() for child in children]
        with open(f"{self._path}-new", "x", encoding="ascii") as file:
            file.write(" ".join(map(str, uncovered)))
        os.rename(file.name, self._path)
        if self.thread:
            for act in (CONNECTING, STARTING):
                bar(folder, act, is_barred=False)
        held.add(self)

    def close(self) -> None:
        held.discard(self)
        with suppress(FileNotFoundError):
            os.unlink(self._path)


def bar(folder: str, act: str, is_barred: bool) -> None:
    """Say whether passes fail to cover this thread's next connection, or the processes that it starts."""
    path = os.path.join(folder, f"{act}-{get_native_id()}")
    with suppress(FileNotFoundError):
        os.close(os.open(path, os.O_CREAT, 0o600)) if is_barred else os.unlink(path)


def covers(folder: str, thread: int, with_own: bool) -> bool:
    """Whether a pass covers the connection that a thread is making. This process's count only `with_own`."""
    names = os.listdir(folder)
    if f"{CONNECTING}-{thread}" in names:
        os.unlink(os.path.join(folder, f"{CONNECTING}-{thread}"))
        return False
    pid, child = _field(thread, "Tgid") if names else 0, 0
    for _ in range(_MAX_ANCESTORS):
        if not pid or (pid == os.getpid() and not with_own) or child == os.getpid():
            break
        for name in (name for name in names if name.startswith(f"{pid}.") and not name.endswith("-new")):
            starters = [each for each, children in _children_by_thread(pid).items() if child in children]
            if any(f"{STARTING}-{each}" in names for each in starters):
                break
            with suppress(FileNotFoundError), open(os.path.join(folder, name), encoding="ascii") as file:
                if {child or thread, *starters}.isdisjoint(map(int, file.read().split())):
                    return True
        pid, child = _field(pid, "PPid"), pid
    return False


def covers_client(folder: str, connection: socket.socket) -> bool:
    """Whether a pass covers the process at the other end of a connection that this one has accepted."""
    import psutil

    if not any("." in name for name in os.listdir(folder)):
        return False
    ends = connection.getpeername(), connection.getsockname()
    for each in psutil.net_connections("tcp"):
        # A client may reach an address of IPv4 through a socket of IPv6.
        if each.pid and [(end[0].removeprefix("::ffff:"), end[1]) for end in (each.laddr, each.raddr) if end] == [
            *ends
        ]:
            return covers(folder, each.pid, with_own=False)
    return False


def _children_by_thread(pid: int) -> dict[int, list[int]]:
    found = {}
    for thread in os.listdir(f"/proc/{pid}/task") if sys.platform == "linux" else ():
        with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
            found[int(thread)] = list(map(int, file.read().split()))
    return found


def _field(pid: int, name: str) -> int:
    with open(f"/proc/{pid}/status", "rb") as file:
        return int(file.read().partition(f"\n{name}:".encode())[2].split()[0])
