"""macOS's sandbox, whose rules are a profile. Of the rules that match, the last one holds."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import subprocess
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

PROGRAM = "/usr/bin/sandbox-exec"
_LISTENER = re.compile(r"^tcp\S*\s+\d+\s+\d+\s+\S+\.(\d+)\s+\S+\s+LISTEN\b", re.MULTILINE)
_PATIENCE_S = 30


def file_rules(folders: Sequence[str], kept: Sequence[str]) -> list[str]:
    denied = [f"(deny file-write* {_below(folder)})" for folder in folders]
    return [*denied, *(f"(allow file-write* {_below(path)})" for path in kept)]


def network_rules(others_ports: Iterable[int], own_folders: Sequence[str]) -> list[str]:
    """A profile cannot tell whose a server is. So it allows loopback, less the ports that were taken at the start."""
    return [
        "(deny network-outbound)",
        '(allow network-outbound (remote ip "localhost:*"))',
        *(f'(deny network-outbound (remote ip "localhost:{port}"))' for port in sorted(others_ports)),
        *(f"(allow network-outbound (remote unix-socket {_below(path)}))" for path in own_folders),
    ]


def profile(rules: Iterable[str]) -> str:
    return "\n".join(("(version 1)", "(allow default)", *rules))


def ports_in(netstat: str) -> set[int]:
    return set(map(int, _LISTENER.findall(netstat)))


def taken_ports() -> set[int]:
    return ports_in(_output_of(["/usr/sbin/netstat", "-an", "-p", "tcp"]))


def try_out(text: str) -> None:
    _output_of([PROGRAM, "-p", text, "/usr/bin/true"])


def apply(text: str) -> None:
    """Do to this process what sandbox-exec does to a program."""
    fault = ctypes.c_char_p()
    if ctypes.CDLL(None).sandbox_init(os.fsencode(text), ctypes.c_uint64(0), ctypes.byref(fault)):
        raise OSError(errno.EPERM, os.fsdecode(fault.value or b"it failed"), "sandbox_init")


def _below(path: str) -> str:
    return '(subpath "{}")'.format(path.replace("\\", "\\\\").replace('"', '\\"'))


def _output_of(argv: list[str]) -> str:
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_S, check=False)
    except subprocess.TimeoutExpired:
        raise OSError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT), argv[0]) from None
    if done.returncode:
        raise OSError(errno.EPERM, os.fsdecode(done.stderr).strip(), argv[0])
    return os.fsdecode(done.stdout)
