"""Finding out whether a command read the standard input that it inherited from us, without reading any of it."""

from __future__ import annotations

import fcntl
import os
import select
import stat
import sys
import termios

_CHUNK_BYTES = 1 << 16


def is_fed() -> bool:
    """Whether standard input is a pipe or a file, rather than a terminal or nothing."""
    return _is_pipe() or stat.S_ISREG(_mode())


def has_unread_pipe() -> bool:
    """Whether something has been piped to this very command."""
    return _is_pipe() and bool(_unread_in_pipe()) and not _is_parents_input()


def drain() -> None:
    """Read a pipe on standard input to its end, so that the program that feeds it is not broken off."""
    while _is_pipe() and select.select([0], [], []) and os.read(0, _CHUNK_BYTES):
        pass


class InputWatch:
    """Made just before a command starts. `look` is called while it runs, and once after it has ended."""

    def __init__(self) -> None:
        self.was_read = False
        self._is_pipe, self._is_file = _is_pipe(), stat.S_ISREG(_mode())
        self._was_open = self._is_pipe and not _has_no_writer()
        self._unread = self._count_unread()

    def look(self) -> None:
        unread = self._count_unread()
        self.was_read |= unread < self._unread
        self._unread = unread

    def outcome(self) -> tuple[bool, bool]:
        """Whether the command read any input, and whether a pipe that is meant for it has come to its end."""
        self.look()
        if not (self._is_pipe and _has_no_writer()):
            return self.was_read, False
        # A command that waits in `read` takes bytes before we can count them. But a pipe that was made for this command
        # alone, and has been closed since, was hardly empty. The pipe of a `while read` loop is the shell's too.
        is_its_own = self._was_open and not _is_parents_input()
        was_read = self.was_read or (is_its_own and not self._unread)
        return was_read, is_its_own or (was_read and not self._unread)

    def _count_unread(self) -> int:
        if self._is_pipe:
            return _unread_in_pipe()
        return -os.lseek(0, 0, os.SEEK_CUR) if self._is_file else 0


def _unread_in_pipe() -> int:
    return int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder)


def _mode() -> int:
    try:
        return os.fstat(0).st_mode
    except OSError:
        return 0


def _is_pipe() -> bool:
    return stat.S_ISFIFO(_mode())


def _has_no_writer() -> bool:
    poller = select.poll()
    poller.register(0, select.POLLIN)
    return any(state & select.POLLHUP for _, state in poller.poll(0))


def _is_parents_input() -> bool:
    """Where the system does not say, it may be."""
    try:
        return os.path.samestat(os.fstat(0), os.stat(f"/proc/{os.getppid()}/fd/0"))
    except OSError:
        return True
