"""What can be known of our standard input without reading any of it."""

from __future__ import annotations

import fcntl
import os
import select
import stat
import sys
import termios

CHUNK_BYTES = 1 << 16


def is_file() -> bool:
    return stat.S_ISREG(_mode())


def is_pipe() -> bool:
    return stat.S_ISFIFO(_mode())


def is_socket() -> bool:
    """Node.js gives a child one of these where others give it a pipe."""
    return stat.S_ISSOCK(_mode())


def is_fed() -> bool:
    """Whether standard input is a file or a stream, rather than a terminal or nothing."""
    return is_pipe() or is_file() or is_socket()


def has_unread_pipe() -> bool:
    """Whether something has been piped to this very command."""
    return is_pipe() and bool(unread_in(0)) and not is_parents_input()


def drain() -> None:
    """Read a pipe on standard input to its end, so that the program that feeds it is not broken off."""
    while is_pipe() and read(CHUNK_BYTES):
        pass


def read(size: int) -> bytes:
    """Up to `size` bytes, even if another process has made the stream non-blocking."""
    select.select([0], [], [])
    return os.read(0, size)


def unread_in(descriptor: int) -> int:
    return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)


def has_no_writer() -> bool:
    poller = select.poll()
    poller.register(0, select.POLLIN)
    return any(state & select.POLLHUP for _, state in poller.poll(0))


def is_parents_input() -> bool:
    """Whether the process above has it too, as in a `while read` loop. Where the system does not say, it may have."""
    try:
        return os.path.samestat(os.fstat(0), os.stat(f"/proc/{os.getppid()}/fd/0"))
    except OSError:
        return True


def _mode() -> int:
    try:
        return os.fstat(0).st_mode
    except OSError:
        return 0
