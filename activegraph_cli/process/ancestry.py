"""Which of a shell script's workers has started this command, as far as the processes above it show."""

from __future__ import annotations

import os
from binascii import crc32

_MAX_LEVELS = 4


def errand() -> str:
    """Two short hashes in one word: of the command lines of the processes above, and of their places among siblings.

    The first tells apart the items of `xargs -P`, and the second the subshells of a loop with `&`. It is empty where
    the system does not say.
    """
    lines, places, pid = b"", list[int](), os.getppid()
    try:
        while len(places) < _MAX_LEVELS and b"\0AG_EXEC=" in b"\0" + _read(pid, "environ"):
            parent = int(_read(pid, "stat").rpartition(b")")[2].split()[1])
            lines += _read(pid, "cmdline")
            places.append(_read(parent, f"task/{parent}/children").partition(b"%d " % pid)[0].count(b" "))
            pid = parent
    except OSError:
        pass
    return f"{crc32(lines) >> 8:06x}{crc32(repr(places).encode()) >> 8:06x}" if len(places) > 1 else ""


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.readall()
