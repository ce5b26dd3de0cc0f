"""Running a user's command as a shell would, while keeping a copy of its output."""

from __future__ import annotations

import math
import signal
import subprocess
import time
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING

from activegraph_cli.process.pipes import TimedOut, end_group, exchange, is_held_open, passable, tethered

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

# As the shells and timeout(1) have them.
_TIMED_OUT, _NOT_RUNNABLE, _NOT_FOUND = 124, 126, 127


def shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def start_failure(program: str, cause: OSError) -> tuple[int, str]:
    status = _NOT_FOUND if isinstance(cause, FileNotFoundError) else _NOT_RUNNABLE
    return status, f"cannot start {program}: {cause.strerror}"


class CapturedProcess:
    """One run of a call's command.

    `output` holds what it printed, unless `size` is over the limit. `left_a_child` says that a child in the
    background still held its stdout when the time was up.
    """

    def __init__(self, argv: list[str], environment: Mapping[str, str], timeout_s: float, max_bytes: int) -> None:
        self._argv = argv
        self._environment = environment
        self._timeout_s = timeout_s
        self._deadline = 0.0
        self._max_bytes = max_bytes
        self.output = bytearray()
        self.size = 0
        self.status = 0
        self.fault = ""
        self.left_a_child = False

    def run(self, stdin: bytes | None, pass_on: Callable[[bytes], None]) -> None:
        try:
            # Only a timeout needs a group of its own, which keeps the terminal and a kill of our group from it.
            process = subprocess.Popen(
                list(map(passable, self._argv)),
                bufsize=0,
                stdin=None if stdin is None else subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._environment,
                close_fds=False,
                process_group=0 if self._timeout_s else None,
            )
        except OSError as cause:
            self.status, self.fault = start_failure(self._argv[0], cause)
            return
        self._deadline = time.monotonic() + (self._timeout_s or math.inf)
        with process, tethered(process) if self._timeout_s else nullcontext():
            try:
                self._capture(process, stdin or b"", pass_on)
                self.status = shell_status(process.returncode)
            except TimedOut:
                end_group(process)
                self.status, self.fault = _TIMED_OUT, f"{self._argv[0]} timed out after {self._timeout_s:g} s"
            except BaseException:
                if self._timeout_s:
                    end_group(process)
                process.send_signal(signal.SIGTERM)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                process.kill()
                raise

    def _capture(self, process: subprocess.Popen[bytes], stdin: bytes, pass_on: Callable[[bytes], None]) -> None:
        assert process.stdout
        has_reader = True
        # As with $(...) in a shell, what a child in the background prints is part of the output.
        for _, chunk in exchange(process, stdin, lambda: self._deadline - time.monotonic(), linger_s=math.inf):
            self.size += len(chunk)
            if self.size <= self._max_bytes:
                self.output += chunk
            passing_since = time.monotonic()
            try:
                if has_reader:
                    pass_on(chunk)
            except BrokenPipeError:  # as with `| head -1`: the answer is still worth recording
                has_reader = False
            self._deadline += time.monotonic() - passing_since  # a slow reader is not the command's fault
            if self.size > self._max_bytes and not has_reader:
                process.stdout.close()
        self.left_a_child = is_held_open(process)
