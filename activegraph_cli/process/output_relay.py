"""Passing on what a program writes to a descriptor as it does so, while keeping a copy."""

from __future__ import annotations

import os
import select
import selectors
import signal
import subprocess
import termios
import threading
import tty
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Self

_CHUNK_BYTES = 1 << 16
# More than a pipe holds: what comes after that is not the program's own.
_MAX_CHUNKS_AFTER_EXIT = 32


class OutputRelay:
    """Within `with`, what is written to `descriptor` is passed on to `target`, and given to `keep`.

    If `target` is a terminal, so is `descriptor`, and a program keeps its colours and its progress bars.
    """

    # How long the end of `with` waits for a child in the background to finish writing.
    linger_s = 0.0
    # How long it then waits for the target's reader, if not for ever.
    patience_s: float | None = None

    def __init__(self, target: int | None, keep: Callable[[bytes], None]) -> None:
        self._target = target
        self._keep = keep
        self._source, self.descriptor = _channel(target)
        self._is_over, self._say_over = os.pipe()
        self._thread = threading.Thread(target=self._pass_on, daemon=True)
        self._is_open = True

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)
        self._thread.join(self.linger_s)
        os.close(self._say_over)
        self._thread.join(self.patience_s)
        if self._thread.is_alive():
            return
        if self._is_open:
            # A child in the background still has it, and must neither be waited for nor die of a broken pipe.
            subprocess.call(
                ["/bin/sh", "-c", "exec 3<&0; cat <&3 2>/dev/null &"],
                stdin=self._source,
                stdout=subprocess.DEVNULL if self._target is None else self._target,
                env={},
                start_new_session=True,
            )
            os.close(self._source)
        os.close(self._is_over)

    def _pass_on(self) -> None:
        # One that came to this thread would not wake the main one, which waits for the program.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM))
        chunks_left = _MAX_CHUNKS_AFTER_EXIT
        with selectors.DefaultSelector() as selector:
            for descriptor in (self._source, self._is_over):
                selector.register(descriptor, selectors.EVENT_READ)
            while chunks_left and self._source in (ready := {key.fd for key, _ in selector.select()}):
                chunks_left -= self._is_over in ready
                try:
                    chunk = os.read(self._source, _CHUNK_BYTES)
                except OSError:  # how a terminal ends on Linux
                    chunk = b""
                if chunk:
                    self._keep(chunk)
                if not (chunk and self._pass(chunk)):
                    self._is_open = False
                    os.close(self._source)
                    return

    def _pass(self, chunk: bytes) -> bool:
        """Pass a chunk on, and say whether more is wanted."""
        if self._target is not None:
            with suppress(OSError):  # it is worth keeping even if nobody reads the target
                write_all(self._target, chunk)
        return True


def write_all(target: int, chunk: bytes) -> None:
    while chunk:
        try:
            chunk = chunk[os.write(target, chunk) :]
        except BlockingIOError:
            select.select([], [target], [])


def _channel(target: int | None) -> tuple[int, int]:
    if target is None or not os.isatty(target):
        return os.pipe()
    source, descriptor = os.openpty()
    tty.setraw(descriptor)
    termios.tcsetwinsize(descriptor, termios.tcgetwinsize(target))
    return source, descriptor
