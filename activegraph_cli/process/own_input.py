"""Whether standard input is meant for this very command, as in `git diff | CMD`, and not for a loop around it.

Only Linux shows which processes hold a pipe. Elsewhere it is taken to be the loop's.
"""

from __future__ import annotations

import os
import sys

from activegraph_cli.process.incoming import STDIN

OWN, UNSURE, OTHERS = "own", "unsure", "others"
_MAX_WRAPPERS = 8
# With these, the runtime has started a body or a gate, and what it feeds that is no prompt.
_OF_THE_RUNTIME = ("AG_FIRING", "AG_GATE")
# These redirect their own input for a command, where bash and zsh do so only after they have forked.
_REDIRECT_THEMSELVES = (b"dash", b"busybox", b"ash")
# While a shell has redirected a descriptor of its own, it keeps the old one from this number on.
_FIRST_SAVED = 10


def whose_input() -> str:
    if not STDIN.is_fed() or (STDIN.is_file() and STDIN.position()):
        return OTHERS
    try:
        outermost, parent = _outside_wrappers()
        if _has_our_input(parent, 0):
            return _of_a_shell(parent)
        if not all(_has_variable(parent, name) for name in _OF_THE_RUNTIME):
            return OTHERS
        if STDIN.is_file() or STDIN.unread():
            return OWN
        # An empty stream is waited for only in a pipeline. Whoever else has given us one may never close it.
        is_coming = any(map(_feeds_us, {*_children(parent), *_children(outermost)}))
        return OWN if is_coming or STDIN.unread() else OTHERS
    except OSError:
        return OTHERS


def _outside_wrappers() -> tuple[int, int]:
    """The outermost process that only runs this command, and its parent.

    That is one such as `timeout 60 CMD`, or the subshell of a function in a pipeline, which has not read a byte.
    """
    own, ending = os.getpid(), os.fsencode("\0".join(["", *sys.argv[1:], ""]))
    parent = os.getppid()
    for _ in range(_MAX_WRAPPERS):
        if not (_has_our_input(parent, 0) and (_read(parent, "cmdline").endswith(ending) or _has_read_nothing(parent))):
            break
        own, parent = parent, _parent_of(parent)
    return own, parent


def _of_a_shell(pid: int) -> str:
    """Whose it is if the process above has it too. A loop has read from it by now, which only a file shows."""
    if not _has_redirected(pid):
        return OTHERS
    if STDIN.is_file():
        return OWN
    program = os.path.basename(os.readlink(os.fsencode(f"/proc/{pid}/exe")))
    return UNSURE if program in _REDIRECT_THEMSELVES and STDIN.unread() else OTHERS


def _has_redirected(pid: int) -> bool:
    """Whether a shell has put its first input aside, as for `CMD <FILE`."""
    scripts = [word for word in _read(pid, "cmdline").split(b"\0") if word]
    first = os.readlink(f"/proc/{_parent_of(pid)}/fd/0") if os.access(f"/proc/{_parent_of(pid)}/fd/0", os.F_OK) else ""
    for name in os.listdir(f"/proc/{pid}/fd"):
        if int(name) >= _FIRST_SAVED and not _has_our_input(pid, int(name)):
            target = os.readlink(f"/proc/{pid}/fd/{name}")
            flags = int(_read(pid, f"fdinfo/{name}").partition(b"flags:")[2].split()[0], 8)
            is_script = any(os.path.basename(word) == os.path.basename(os.fsencode(target)) for word in scripts)
            if target == first or (flags & os.O_ACCMODE == os.O_RDONLY and flags & os.O_CLOEXEC and not is_script):
                return _is_a_shell(pid)
    return False


def _is_a_shell(pid: int) -> bool:
    return os.readlink(f"/proc/{pid}/exe").endswith(("sh", "/busybox"))


def _has_read_nothing(pid: int) -> bool:
    try:
        return _read(pid, "io").startswith(b"rchar: 0\n")
    except OSError:
        return False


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


def _parent_of(pid: int) -> int:
    return int(_read(pid, "stat").rpartition(b")")[2].split()[1])


def _children(pid: int) -> list[int]:
    return list(map(int, _read(pid, f"task/{pid}/children").split()))


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
