"""Letting a command read an input of ours, and learning what it read.

Nothing else may be taken from a stream, since the rest may be that of a `while read` loop. So the command is given a
pipe of its own, with a copy of the stream's next bytes. Those are taken from the stream only once it has read them.
"""

from __future__ import annotations

import fcntl
import os
import select
import sys
from contextlib import suppress
from functools import cache
from threading import Thread
from typing import TYPE_CHECKING

from activegraph_cli.process.incoming import Incoming

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from ctypes import CDLL

# A pipe of one page can be written again only when it is empty, which is how we learn that it has been read.
_PAGE_BYTES = 4096
# Nothing says that a part of a page has been read.
LOOK_EVERY_S = 0.05
_START_BYTES = 1 << 16
_SPLICE_F_NONBLOCK = 2


def can_relay(incoming: Incoming) -> bool:
    return sys.platform == "linux" and (incoming.is_pipe() or incoming.is_socket())


class InputRelay:
    """Feeds the command that is started with `descriptor` within `with`: first `taken`, and then `incoming`.

    An input other than standard input is found by its number, so for that time the command's pipe has that number too.
    `describe` gets what the command reads, as it does so, and `look` is called whenever `beginning` may have grown.
    While either is busy the command is given no more, nor the end of its input. `has_ended` says that it read all.
    """

    def __init__(
        self,
        incoming: Incoming,
        taken: Iterator[bytes],
        describe: Callable[[Iterator[bytes]], None],
        look: Callable[[], None],
    ) -> None:
        self.has_ended = False
        self._fault: Exception | None = None
        self.descriptor, self._feeding = os.pipe()
        self._stopped, self._stopping = os.pipe()
        self._number = incoming.descriptor
        self._stream = Incoming(os.dup(self._number))
        self._taken = taken
        self._look = look
        # The first bytes that have left the stream, and how many the command has read.
        self._start = b""
        self._read_bytes = 0
        self._thread = Thread(target=self._run, args=(describe,), name="active-graph input", daemon=True)
        if sys.platform == "linux":
            fcntl.fcntl(self._feeding, fcntl.F_SETPIPE_SZ, _PAGE_BYTES)

    def __enter__(self) -> InputRelay:
        if self._number:
            os.dup2(self.descriptor, self._number)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._stopping)
        self._thread.join()
        if self._number:
            os.dup2(self._stream.descriptor, self._number)
        for descriptor in (self._stopped, self.descriptor, self._stream.descriptor):
            os.close(descriptor)
        if self._fault:
            raise self._fault

    def beginning(self, with_unread: bool) -> tuple[bytes, bool]:
        """About the first 64 KiB that the command has read, or else that are there for it, and whether that is all."""
        if len(self._start) >= _START_BYTES:
            return self._start if with_unread else self._start[: self._read_bytes], False
        has_no_writer = self._stream.has_no_writer()
        if not with_unread:
            is_all = has_no_writer and not self._stream.unread() and self._read_bytes == len(self._start)
            return self._start[: self._read_bytes], is_all
        unread = self._peek()
        return self._start + unread, has_no_writer and len(unread) == self._stream.unread()

    def _peek(self) -> bytes:
        source, target = os.pipe()
        try:
            return os.read(source, size) if (size := self._copy_next_bytes(target, _START_BYTES)) else b""
        except BlockingIOError:
            return b""
        finally:
            os.close(source)
            os.close(target)

    def _run(self, describe: Callable[[Iterator[bytes]], None]) -> None:
        try:
            describe(self._read_by_command())
        except Exception as cause:
            self._fault = cause
        finally:
            os.close(self._feeding)

    def _read_by_command(self) -> Iterator[bytes]:
        for chunk in self._taken:
            self._keep(chunk)
            for start in range(0, len(chunk), _PAGE_BYTES):
                unread = chunk[start : start + _PAGE_BYTES]
                self._look()
                for count in self._reads(os.write(self._feeding, unread)):
                    yield unread[:count]
                    unread = unread[count:]
                if unread:
                    return
        while self._is_ready(self._stream.descriptor, select.POLLIN):
            with suppress(BlockingIOError):  # another reader was quicker
                self._look()
                if not (size := self._copy_next_bytes(self._feeding, _PAGE_BYTES)):
                    self.has_ended = True
                    return
                for count in self._reads(size):
                    size -= count
                    if waiting := min(count, self._stream.unread()):
                        self._keep(chunk := os.read(self._stream.descriptor, waiting))
                        yield chunk
                if size:
                    return
        self._look()

    def _keep(self, chunk: bytes) -> None:
        if len(self._start) < _START_BYTES:
            self._start += chunk

    def _reads(self, size: int) -> Iterator[int]:
        """How many of these bytes the command reads, a few at a time, until it has read all or is over."""
        is_running = True
        while size and is_running:
            is_running = self._is_ready(self._feeding, select.POLLOUT, 1000 * LOOK_EVERY_S)
            if count := size - Incoming(self.descriptor).unread():
                size, self._read_bytes = size - count, self._read_bytes + count
                yield count
            self._look()

    def _is_ready(self, descriptor: int, event: int, timeout_ms: float | None = None) -> bool:
        """Wait for an event, or until the time is up. Returns False if the command is over first."""
        poller = select.poll()
        poller.register(descriptor, event)
        poller.register(self._stopped, select.POLLIN)
        return all(ready != self._stopped for ready, _ in poller.poll(timeout_ms))

    def _copy_next_bytes(self, target: int, most: int) -> int:
        """Copy them to an empty pipe, and leave them in the stream. Returns their number, or 0 at its end."""
        if self._stream.is_socket():
            import socket

            with socket.socket(fileno=os.dup(self._stream.descriptor)) as stream:
                return os.write(target, stream.recv(min(most, _PAGE_BYTES), socket.MSG_PEEK | socket.MSG_DONTWAIT))
        return _tee(self._stream.descriptor, target, most)


@cache
def _libc() -> CDLL:
    from ctypes import CDLL

    return CDLL(None, use_errno=True)


def _tee(source: int, target: int, most: int) -> int:
    """tee(2), which `os` does not offer."""
    import ctypes

    if (size := int(_libc().tee(source, target, ctypes.c_size_t(most), _SPLICE_F_NONBLOCK))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return size
