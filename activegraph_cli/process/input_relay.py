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
from typing import TYPE_CHECKING, Generic, TypeVar

from activegraph_cli.process.incoming import Incoming

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from ctypes import CDLL

T = TypeVar("T")
# A pipe of one page can be written again only when it is empty, which is how we learn that it has been read.
_PAGE_BYTES = 4096
# Nothing says that a part of a page has been read.
_LOOK_EVERY_MS = 50
_SPLICE_F_NONBLOCK = 2


def can_relay(incoming: Incoming) -> bool:
    return sys.platform == "linux" and (incoming.is_pipe() or incoming.is_socket())


class InputRelay(Generic[T]):
    """Feeds the command that is started with `descriptor` within `with`: first `taken`, and then `incoming`.

    An input other than standard input is found by its number, so for that time the command's pipe has that number too.
    `describe` gets what the command reads, as it does so, and its result is `described` afterwards. The command is
    given no more, nor the end of its input, while `describe` is busy. `has_ended` says that it read all there was.
    """

    def __init__(self, incoming: Incoming, taken: Iterator[bytes], describe: Callable[[Iterator[bytes]], T]) -> None:
        self.has_ended = False
        self.described: T
        self._fault: Exception | None = None
        self.descriptor, self._feeding = os.pipe()
        self._stopped, self._stopping = os.pipe()
        self._number = incoming.descriptor
        self._stream = Incoming(os.dup(self._number))
        self._taken = taken
        self._thread = Thread(target=self._run, args=(describe,), name="active-graph input", daemon=True)
        if sys.platform == "linux":
            fcntl.fcntl(self._feeding, fcntl.F_SETPIPE_SZ, _PAGE_BYTES)

    def __enter__(self) -> InputRelay[T]:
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

    def _run(self, describe: Callable[[Iterator[bytes]], T]) -> None:
        try:
            self.described = describe(self._read_by_command())
        except Exception as cause:
            self._fault = cause
        finally:
            os.close(self._feeding)

    def _read_by_command(self) -> Iterator[bytes]:
        for chunk in self._taken:
            for start in range(0, len(chunk), _PAGE_BYTES):
                unread = chunk[start : start + _PAGE_BYTES]
                for count in self._reads(os.write(self._feeding, unread)):
                    yield unread[:count]
                    unread = unread[count:]
                if unread:
                    return
        while self._is_ready(self._stream.descriptor, select.POLLIN):
            with suppress(BlockingIOError):  # another reader was quicker
                if not (size := self._copy_next_bytes()):
                    self.has_ended = True
                    return
                for count in self._reads(size):
                    size -= count
                    if waiting := min(count, self._stream.unread()):
                        yield os.read(self._stream.descriptor, waiting)
                if size:
                    return

    @property
    def is_at_the_end(self) -> bool:
        """Whether nothing more will come from the stream."""
        return self._stream.has_no_writer() and not self._stream.unread()

    def _reads(self, size: int) -> Iterator[int]:
        """How many of these bytes the command reads, a few at a time, until it has read all or is over."""
        is_running = True
        while size and is_running:
            is_running = self._is_ready(self._feeding, select.POLLOUT, _LOOK_EVERY_MS)
            if count := size - Incoming(self.descriptor).unread():
                size -= count
                yield count

    def _is_ready(self, descriptor: int, event: int, timeout_ms: int | None = None) -> bool:
        """Wait for an event, or until the time is up. Returns False if the command is over first."""
        poller = select.poll()
        poller.register(descriptor, event)
        poller.register(self._stopped, select.POLLIN)
        return all(ready != self._stopped for ready, _ in poller.poll(timeout_ms))

    def _copy_next_bytes(self) -> int:
        """Copy them to the command's pipe, and leave them in the stream. Returns their number, or 0 at its end."""
        if self._stream.is_socket():
            import socket

            with socket.socket(fileno=os.dup(self._stream.descriptor)) as stream:
                return os.write(self._feeding, stream.recv(_PAGE_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        return _tee(self._stream.descriptor, self._feeding)


@cache
def _libc() -> CDLL:
    from ctypes import CDLL

    return CDLL(None, use_errno=True)


def _tee(source: int, target: int) -> int:
    """tee(2), which `os` does not offer."""
    import ctypes

    if (size := int(_libc().tee(source, target, ctypes.c_size_t(_PAGE_BYTES), _SPLICE_F_NONBLOCK))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return size
