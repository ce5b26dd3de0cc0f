"""Feeding a started program, reading what it prints, and ending it."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

# For a program to clean up after SIGTERM, and for what it started to finish printing after it has exited.
GRACE_S = 1.0
STDOUT, STDERR = 1, 2
_EXIT_POLL_S = 0.05
_CHUNK_BYTES = 1 << 16


class TimedOut(Exception):
    """The program was still running when its time was up."""


def passable(text: str) -> str:
    """An argument or a variable that the locale cannot spell goes to the program as UTF-8."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="surrogateescape"))
    return text


def exchange(
    process: subprocess.Popen[bytes],
    stdin: bytes,
    time_left: Callable[[], float],
    *,
    linger_s: float = GRACE_S,
    keep_input_open: bool = False,
    meanwhile: Callable[[], None] | None = None,
    patience_s: float = 0,
) -> Iterator[tuple[int, bytes]]:
    """Feed `stdin` to a program, and yield (STDOUT or STDERR, chunk) as it prints, until it has exited.

    A pipe is closed at its end, and then yields an empty chunk. A child in the background may hold one open after the
    program has exited. That is no timeout: the pipe is read for `linger_s` more, or until the time is up, and is then
    left open. `meanwhile` is called once, after `patience_s`.
    """
    poller, unsent = select.poll(), memoryview(stdin)
    reading = {}
    for stream, pipe in ((STDERR, process.stderr), (STDOUT, process.stdout)):
        if pipe and not pipe.closed:
            reading[pipe.fileno()] = (stream, pipe)
            poller.register(pipe, select.POLLIN)
    if process.stdin:
        os.set_blocking(process.stdin.fileno(), False)
        poller.register(process.stdin, select.POLLOUT)
        unsent = _feed(process, poller, unsent, keep_input_open)
    impatient_at, linger_until, pause_s = time.monotonic() + patience_s, None, 0.00002
    while True:
        if meanwhile and time.monotonic() >= impatient_at:
            meanwhile()
            meanwhile = None
        if linger_until is None and process.poll() is not None:
            linger_until = time.monotonic() + linger_s
        if linger_until is not None and not reading:
            return
        left_s = time_left() if linger_until is None else min(time_left(), linger_until - time.monotonic())
        if left_s <= 0 and linger_until is None:
            raise TimedOut
        wait_s = max(0, min(left_s, _EXIT_POLL_S, impatient_at - time.monotonic() if meanwhile else left_s))
        if not (reading or unsent):  # it is about to exit, most likely in less than the millisecond that poll can wait
            time.sleep(min(pause_s := 2 * pause_s, wait_s))
            pause_s = min(pause_s, _EXIT_POLL_S)
            continue
        for descriptor, _ in poller.poll(1000 * wait_s):
            if descriptor not in reading:
                unsent = _feed(process, poller, unsent, keep_input_open)
                continue
            stream, pipe = reading[descriptor]
            chunk = os.read(descriptor, _CHUNK_BYTES)
            if chunk:
                yield stream, chunk
            if pipe.closed or not chunk:  # the caller closes a pipe of which it wants no more
                poller.unregister(descriptor)
                del reading[descriptor]
                pipe.close()
                yield stream, b""
        if left_s <= 0:
            return


def _feed(process: subprocess.Popen[bytes], poller: select.poll, unsent: memoryview, keep_open: bool) -> memoryview:
    """Send what fits into the program's input, and return the rest."""
    assert process.stdin
    try:
        unsent = unsent[os.write(process.stdin.fileno(), unsent) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:  # a program need not read its input
        unsent = unsent[:0]
    if not unsent:
        poller.unregister(process.stdin)
        if not keep_open:
            process.stdin.close()
    return unsent


def is_held_open(process: subprocess.Popen[bytes]) -> bool:
    """After `exchange`: whether a child in the background still has one of the program's output pipes."""
    return any(pipe and not pipe.closed for pipe in (process.stdout, process.stderr))


def failure_of(returncode: int) -> str:
    return f"exit status {returncode}" if returncode > 0 else f"killed by signal {-returncode}"


def end_group(process: subprocess.Popen[bytes]) -> None:
    """End a program that has a process group of its own, and all that it started: with SIGTERM, and then SIGKILL."""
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
