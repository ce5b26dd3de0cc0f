"""A program's stderr: its end is kept, and it still reaches our own as it is written."""

from __future__ import annotations

import os
import select
import selectors
import subprocess
import termios
import threading
import tty
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.jsontext import dumps
from activegraph_cli.process.pipes import STDERR
from activegraph_cli.redaction import in_bytes

if TYPE_CHECKING:
    from collections.abc import Mapping

_TAIL_BYTES = 2000
# With its escapes it must fit into a ctx.
_MAX_JSON_BYTES = 3000
_CHUNK_BYTES = 1 << 16
# More than a pipe holds: what comes after that is not the program's own.
_MAX_CHUNKS_AFTER_EXIT = 32


class StderrTail:
    """The end of a stream, without secrets."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets
        self._kept = b""

    def add(self, chunk: bytes) -> None:
        # Secrets go before any cut, and enough is kept for one that the next chunk completes.
        self._kept = in_bytes(self._kept[-_CHUNK_BYTES:] + chunk, self._secrets)

    @property
    def text(self) -> str:
        text = self._kept[-_TAIL_BYTES:].decode(errors="replace")
        while len(dumps(text).encode()) > _MAX_JSON_BYTES:
            text = text[len(text) // 8 :]
        return text


class StderrRelay:
    """Within `with`, what is written to `descriptor` is passed on to our stderr, and added to a tail.

    If ours is a terminal, so is `descriptor`, and a program keeps its colours and its progress bars.
    """

    def __init__(self, tail: StderrTail) -> None:
        self._tail = tail
        self._source, self.descriptor = _channel()
        self._is_over, self._say_over = os.pipe()
        self._thread = threading.Thread(target=self._pass_on, daemon=True)
        self._is_open = True

    def __enter__(self) -> StderrRelay:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)
        os.close(self._say_over)
        self._thread.join()
        if self._is_open:
            # A child in the background still has it, and must neither be waited for nor die of a broken pipe.
            subprocess.call(
                ["/bin/sh", "-c", "exec 3<&0; cat <&3 2>/dev/null &"],
                stdin=self._source,
                stdout=STDERR,
                env={},
                start_new_session=True,
            )
        os.close(self._source)
        os.close(self._is_over)

    def _pass_on(self) -> None:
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
                if not chunk:
                    self._is_open = False
                    return
                self._tail.add(chunk)
                with suppress(OSError):  # the end is worth keeping even if nobody reads ours
                    _write(chunk)


def _write(chunk: bytes) -> None:
    while chunk:
        try:
            chunk = chunk[os.write(STDERR, chunk) :]
        except BlockingIOError:
            select.select([], [STDERR], [])


def _channel() -> tuple[int, int]:
    if not os.isatty(STDERR):
        return os.pipe()
    source, descriptor = os.openpty()
    tty.setraw(descriptor)
    termios.tcsetwinsize(descriptor, termios.tcgetwinsize(STDERR))
    return source, descriptor
