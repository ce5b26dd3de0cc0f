"""One call from the shell library, over the FIFOs that its ticket names.

The request is a count and that many fields, each ended by NUL: the folder, which streams are terminals, the number of
variables, those, and argv. The answer is steps: `o` or `e` and text to print, `>` or `<` to copy stdout from the data
FIFO or stdin to it, `?` to say whether all of stdin was copied, and `x` with the exit status, or with `direct` if the
call needs a process of its own. No two codes differ only in case, which `shopt -s nocasematch` would confuse.
"""

from __future__ import annotations

import errno
import os
import select
import time
from contextlib import suppress

from activegraph_cli.doors.cli.streams import STDERR, Streams, is_ready, write
from activegraph_cli.doors.shell.exported import secret_variables
from activegraph_cli.errors import InvalidError
from activegraph_cli.process.polling import watching

# Bash reads a FIFO byte by byte, so past this `cat` is quicker.
_MAX_INLINE_CHARS = 2000
_CHUNK_BYTES = 1 << 16


class Line(Streams):
    """The streams of one call from the shell library."""

    can_start_programs = False

    def __init__(self, path: str, request: int, answer: int) -> None:
        super().__init__()
        self._data_path = path + ".data"
        self._request = request
        self._answer = answer
        self._copying: dict[str, int] = {}
        self._began = time.monotonic()
        self._has_printed = False
        # Warnings wait for the next step, since a call that is handed to a process would give them twice.
        self._warnings = ""
        self._input_has_ended = False
        self.folder = ""
        self.argv: list[str] = []

    def receive(self) -> bool:
        """Read the request. Returns False if the caller went before it had sent everything."""
        data = b""
        while not (ends := data.count(b"\0")) or ends <= int(data[: data.index(b"\0")]):
            if not (chunk := os.read(self._request, max(_CHUNK_BYTES, len(data)))):
                return False
            data += chunk
        data, _, exported = data[:-1].rpartition(b"\0")
        _, self.folder, terminals, count, *words = os.fsdecode(data).split("\0")
        self.environment = secret_variables(exported) | dict(word.split("=", 1) for word in words[: int(count)])
        self.argv = words[int(count) :]
        self.output_is_terminal, self.errors_are_terminal = "1" in terminals, "2" in terminals
        return True

    def finish(self, status: object) -> None:
        self._stop_copying()
        with suppress(BrokenPipeError):
            self._step(f"x{status}")

    def hand_over(self) -> None:
        """Have the shell give the command to a process of its own."""
        self._warnings = ""
        self.finish("direct")

    def wait_for_hang_up(self) -> None:
        while os.read(self._request, _CHUNK_BYTES):
            pass

    def absolute(self, path: str) -> str:
        return os.path.abspath(path if os.path.isabs(path) else os.path.join(os.path.realpath(self.folder), path))

    def progress(self, done: int, total: int | None = None) -> None:
        pass

    def has_given_up(self) -> bool:
        return is_ready(self._request, False, 0)

    def read(self, size: int) -> bytes:
        if self._input_has_ended:
            return b""
        descriptor = self._data("<")
        self._wait_for(descriptor, select.POLLIN)
        if data := os.read(descriptor, size):
            return data
        self._input_has_ended = True
        # A `cat` that was killed ends the FIFO too, and half of a batch must not be taken for the whole.
        self._step("?")
        if os.read(self._request, 1) != b"y":
            raise InvalidError("standard input could not be read to its end")
        return b""

    def send(self, descriptor: int, text: str) -> None:
        if descriptor == STDERR:
            self._warnings += text
        elif not self._has_printed and len(text) < _MAX_INLINE_CHARS and text.count("\n") <= 1:
            # One line only: printf writes line by line, and `| head -1` would end its shell with SIGPIPE.
            self._step("o" + text)
            self._has_printed = True
        else:
            write(self._data(">"), text)

    def write(self, data: bytes) -> None:
        """Always through `cat`, so that a closed pipe does not end the shell, as it did not when the call was made."""
        if data:
            write(self._data(">"), data)

    def _step(self, text: str) -> None:
        steps, self._warnings = [f"e{self._warnings}", text] if self._warnings else [text], ""
        unsent = memoryview("".join(step.replace("\0", "") + "\0" for step in steps).encode(errors="backslashreplace"))
        while unsent:
            try:
                unsent = unsent[os.write(self._answer, unsent) :]
            except BlockingIOError:
                self._wait_for(self._answer, select.POLLOUT)

    def _data(self, step: str) -> int:
        if step not in self._copying:
            self._stop_copying()
            self._step(step)
            self._copying[step] = (
                os.open(self._data_path, os.O_RDONLY | os.O_NONBLOCK) if step == "<" else self._open_for_cat()
            )
        return self._copying[step]

    def _open_for_cat(self) -> int:
        while not self.has_given_up():
            try:
                return os.open(self._data_path, os.O_WRONLY | os.O_NONBLOCK)
            except OSError as cause:
                if cause.errno != errno.ENXIO:
                    raise
            time.sleep(0.0002)
        raise BrokenPipeError

    def _stop_copying(self) -> None:
        while self._copying:
            os.close(self._copying.popitem()[1])

    def _wait_for(self, descriptor: int, event: int) -> None:
        if descriptor not in dict(watching((descriptor, event), (self._request, select.POLLIN)).poll()):
            raise BrokenPipeError
