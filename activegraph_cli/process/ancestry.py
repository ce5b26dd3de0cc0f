"""What the system shows of a script's processes: those above this one, its worker, and which are below or busy."""

from __future__ import annotations

import os
import time
from binascii import crc32

_MAX_LEVELS = 4
_MAX_BUSY_MS = 1000


def this_worker() -> tuple[str, str]:
    """The marks `worker` and `errand`, which are empty where the system does not say.

    The worker is the nearest process above that runs beside another like it, as `PID@MS`, with the time of its start.
    The errand is two hashes in one word: of the command lines above, which tell apart the items of `xargs -P`, and of
    each process's place among its siblings, which tells apart the subshells of a loop with `&`.
    """
    worker, lines, places, pid = "", b"", list[int](), os.getppid()
    try:
        while len(places) < _MAX_LEVELS and b"\0AG_EXEC=" in b"\0" + _read(pid, "environ"):
            fields = _status(pid)
            parent = int(fields[1])
            siblings = list(map(int, _read(parent, f"task/{parent}/children").split()))
            line, place = _read(pid, "cmdline"), siblings.index(pid) if pid in siblings else 0
            beside = [other for other in siblings[max(place - 1, 0) : place + 2] if other != pid]
            if not worker and any(_runs(other, line.partition(b"\0")[0]) for other in beside):
                worker = f"{pid}@{_latest_ms_of(int(fields[19]))}"
            lines, places, pid = lines + line, [*places, place], parent
    except OSError:
        pass
    if len(places) < 2:  # the script itself has started it
        return "", ""
    return worker, f"{crc32(lines) >> 8:06x}{crc32(repr(places).encode()) >> 8:06x}"


def processes_above() -> list[tuple[dict[str, str], list[str]]]:
    """Of each process above this one, nearest first: the variables that it was started with, and its open files.

    Either is empty where the system does not show it, as for another user's process.
    """
    from contextlib import suppress

    import psutil

    found = []
    with suppress(psutil.Error, OSError):
        for process in psutil.Process().parents():
            variables, paths = dict[str, str](), list[str]()
            with suppress(psutil.Error, OSError):
                variables = process.environ()
            with suppress(psutil.Error, OSError):
                paths = [file.path for file in process.open_files()]
            found.append((variables, paths))
    return found


def wait_until_idle(pid: int) -> None:
    """Wait while another process runs or is ready to, as it is from the moment that it is sent a signal."""
    try:
        for _ in range(0 if pid == os.getpid() else _MAX_BUSY_MS):
            if _status(pid)[0] not in (b"R", b"D"):
                return
            time.sleep(0.001)
    except OSError:
        pass


def descendants(pid: int) -> list[int]:
    found = [pid]
    for parent in found:
        try:
            for thread in os.listdir(f"/proc/{parent}/task"):
                found += map(int, _read(parent, f"task/{thread}/children").split())
        except OSError:
            pass
    return found[1:]


def _status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat, from the third on."""
    return _read(pid, "stat").rpartition(b")")[2].split()


def _latest_ms_of(ticks: int) -> int:
    """The end of a tick since the boot, in ms since 1970."""
    return int(1000 * (time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + (ticks + 1) / os.sysconf("SC_CLK_TCK")))


def _runs(pid: int, program: bytes) -> bool:
    try:
        return _read(pid, "cmdline").partition(b"\0")[0] == program
    except OSError:
        return False


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.readall()
