"""Whether standard input is meant for this very command, as in `git diff | CMD`, and not for a loop around it.

Only Linux shows which processes hold a pipe. Elsewhere it is taken to be the loop's.
"""

from __future__ import annotations

import os
import sys

from activegraph_cli.process.incoming import STDIN

_MAX_WRAPPERS = 8
# With these, the runtime has started a body or a gate, and what it feeds that is no prompt.
_OF_THE_RUNTIME = ("AG_FIRING", "AG_GATE")


def is_own_input() -> bool:
    if not STDIN.is_fed() or (STDIN.is_file() and STDIN.position()):
        return False
    try:
        outermost, parent = _outside_wrappers()
        if _has_our_input(parent, 0) or not all(_has_variable(parent, name) for name in _OF_THE_RUNTIME):
            return False
        if STDIN.is_file() or STDIN.unread():
            return True
        # An empty stream is waited for only in a pipeline. Whoever else has given us one may never close it.
        return any(map(_feeds_us, {*_children(parent), *_children(outermost)})) or bool(STDIN.unread())
    except OSError:
        return False


def _outside_wrappers() -> tuple[int, int]:
    """The outermost process that only runs this command, as `timeout 60 CMD` does, and its parent."""
    own, ending = os.getpid(), os.fsencode("\0".join(["", *sys.argv[1:], ""]))
    parent = os.getppid()
    for _ in range(_MAX_WRAPPERS):
        if not (_has_our_input(parent, 0) and _read(parent, "cmdline").endswith(ending)):
            break
        own, parent = parent, int(_read(parent, "stat").rpartition(b")")[2].split()[1])
    return own, parent


def _feeds_us(pid: int) -> bool:
    """Whether a process holds the other end of our input."""
    try:
        return any(_has_our_input(pid, int(name)) for name in os.listdir(f"/proc/{pid}/fd") if name != "0")
    except OSError:
        return False


def _has_our_input(pid: int, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.fstat(STDIN.descriptor), os.stat(f"/proc/{pid}/fd/{descriptor}"))
    except (FileNotFoundError, ProcessLookupError):
        if not os.path.isdir("/proc/self/fd"):
            raise
        return False


def _has_variable(pid: int, name: str) -> bool:
    value = os.environ.get(name)
    return not value or os.fsencode(f"{name}={value}") in _read(pid, "environ").split(b"\0")


def _children(pid: int) -> list[int]:
    return list(map(int, _read(pid, f"task/{pid}/children").split()))


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
