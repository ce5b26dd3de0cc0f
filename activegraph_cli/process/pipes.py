"""Starting, feeding and ending a program that runs in a process group of its own."""

from __future__ import annotations

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# For a program to clean up after SIGTERM, and for what it started to finish printing after it has exited.
GRACE_S = 1.0
EXIT_POLL_S = 0.05


def passable(text: str) -> str:
    """An argument or a variable that the locale cannot spell goes to the program as UTF-8."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="surrogateescape"))
    return text


def send(descriptor: int, data: memoryview) -> int:
    try:
        return os.write(descriptor, data)
    except BlockingIOError:
        return 0
    except BrokenPipeError:  # a program need not read its input
        return len(data)


def end_group(process: subprocess.Popen[bytes]) -> None:
    # macOS answers EPERM for a group that has only zombies left.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_S)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def tethered(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """If this process is killed meanwhile, so is that one's group, whose time limit nobody would keep."""
    # Only our death closes the pipe while the watcher lives.
    argv = ["/bin/sh", "-c", f"read -r _; kill -s KILL -- -{process.pid}"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={}, process_group=0) as watcher:
        try:
            yield
        finally:
            watcher.kill()
