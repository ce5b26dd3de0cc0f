"""What can be known of an input of ours, such as standard input, without reading any of it."""

from __future__ import annotations

import fcntl
import os
import select
import stat
import sys
import termios

_CHUNK_BYTES = 1 << 16
# From here on are those of `<(…)`, which the shell keeps open itself, though they are for one command.
_FIRST_OF_THE_SHELL = 10


class Incoming:
    """The input at one descriptor."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def is_file(self) -> bool:
        return stat.S_ISREG(self._mode())

    def is_pipe(self) -> bool:
        return stat.S_ISFIFO(self._mode())

    def is_socket(self) -> bool:
        """Node.js gives a child one of these where others give it a pipe."""
        return stat.S_ISSOCK(self._mode())

    def is_fed(self) -> bool:
        """Whether it is a file or a stream, rather than a terminal or nothing."""
        return self.is_pipe() or self.is_file() or self.is_socket()

    def is_passed_on(self, is_to_write: bool) -> bool:
        """Whether a command that we start has it too, and could only write to it, or else only read from it."""
        if not (self.is_fed() and os.get_inheritable(self.descriptor)):
            return False
        access = fcntl.fcntl(self.descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        return access == (os.O_WRONLY if is_to_write else os.O_RDONLY)

    def is_parents_input(self) -> bool:
        """Whether the process above has it under the same number, as in a `while read` loop.

        Where the system does not say, it may be.
        """
        if self.descriptor >= _FIRST_OF_THE_SHELL:
            return False
        above = f"/proc/{os.getppid()}/fd"
        try:
            return os.path.samestat(os.fstat(self.descriptor), os.stat(f"{above}/{self.descriptor}"))
        except FileNotFoundError:
            return not os.path.isdir(above)
        except OSError:
            return True

    def has_no_writer(self) -> bool:
        poller = select.poll()
        poller.register(self.descriptor, select.POLLIN)
        return any(state & select.POLLHUP for _, state in poller.poll(0))

    def unread(self) -> int:
        """The number of bytes that wait in a stream."""
        return int.from_bytes(fcntl.ioctl(self.descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)

    def position(self) -> int:
        """A number that grows as it is read."""
        if self.is_file():
            return os.lseek(self.descriptor, 0, os.SEEK_CUR)
        return -self.unread() if self.is_pipe() else 0

    def read(self, size: int) -> bytes:
        """Up to `size` bytes, even if another process has made the stream non-blocking."""
        select.select([self.descriptor], [], [])
        return os.read(self.descriptor, size)

    def drain(self) -> None:
        """Read a pipe to its end, so that the program that feeds it is not broken off."""
        while self.is_pipe() and self.read(_CHUNK_BYTES):
            pass

    def _mode(self) -> int:
        try:
            return os.fstat(self.descriptor).st_mode
        except OSError:
            return 0


STDIN = Incoming(0)
