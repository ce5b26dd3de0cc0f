"""Running a body: in a process group of its own, for a bounded time, with bounded output."""

from __future__ import annotations

import os
import select
import subprocess
import time

from activegraph_cli.process.pipes import EXIT_POLL_S, GRACE_S, end_group, passable, send
from activegraph_cli.redaction import in_bytes
from activegraph_cli.settings import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

_STDERR_TAIL_BYTES = 2000
_CHUNK_BYTES = 1 << 16


class BodyError(Exception):
    """Why a firing failed. `status` is the body's exit status, if it got that far."""

    def __init__(self, reason: str, status: int = 0) -> None:
        super().__init__(reason)
        self.status = status


class Body:
    """`output` and `stderr`, of which only the end is kept, fill as it runs."""

    def __init__(self, timeout_s: float, max_output: int, timeout_name: str = "AG_BEHAVIOR_TIMEOUT_S") -> None:
        self.output = bytearray()
        self._errors = b""
        self.environment: Mapping[str, str] = {}
        self._timeout_s = timeout_s
        self._timeout_name = timeout_name
        self._deadline = time.monotonic() + (timeout_s or float("inf"))
        self._max_output = max_output

    @classmethod
    def under(cls, settings: Settings, packs_timeout_s: float | None) -> Body:
        if packs_timeout_s is None:
            return cls(settings.behavior_timeout_s, settings.behavior_max_output)
        return cls(packs_timeout_s, settings.behavior_max_output, "timeout_s in pack.toml")

    @property
    def stderr(self) -> str:
        return self._errors[-_STDERR_TAIL_BYTES:].decode(errors="replace").strip()

    def run(self, argv: list[str], stdin: bytes, environment: Mapping[str, str], meanwhile: Callable[[], None]) -> None:
        pipe, self.environment = subprocess.PIPE, environment
        try:
            words = list(map(passable, argv))
            process = subprocess.Popen(
                words, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
            )
        except (OSError, ValueError) as cause:
            raise BodyError(f"cannot start {argv[0]}: {getattr(cause, 'strerror', cause)}") from None
        with process:
            try:
                self._exchange(process, stdin, meanwhile)
                status = self._wait(process)
            except BaseException:
                end_group(process)
                raise
        if status:
            raise BodyError(f"exit status {status}" if status > 0 else f"killed by signal {-status}", status)

    def cancel(self) -> None:
        """From another thread: end it as the timeout would."""
        self._deadline = 0

    def _exchange(self, process: subprocess.Popen[bytes], stdin: bytes, meanwhile: Callable[[], None]) -> None:
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        into, out = process.stdin.fileno(), process.stdout.fileno()
        reading, unsent = {out, process.stderr.fileno()}, memoryview(stdin)
        os.set_blocking(into, False)
        poller = select.poll()
        if unsent := unsent[send(into, unsent) :]:
            poller.register(into, select.POLLOUT)
        else:
            process.stdin.close()
        meanwhile()
        for descriptor in reading:
            poller.register(descriptor, select.POLLIN)
        exited_at = None
        while reading or unsent:
            for descriptor, _ in poller.poll(1000 * min(self.time_left(), EXIT_POLL_S)):
                if descriptor == into:
                    if not (unsent := unsent[send(into, unsent) :]):
                        poller.unregister(into)
                        process.stdin.close()
                elif chunk := os.read(descriptor, _CHUNK_BYTES):
                    self.keep(chunk, descriptor == out)
                else:
                    poller.unregister(descriptor)
                    reading.remove(descriptor)
            if process.poll() is not None:
                exited_at = exited_at or time.monotonic()
                if time.monotonic() > min(exited_at + GRACE_S, self._deadline - 2 * EXIT_POLL_S) and reading:
                    end_group(process)  # what it left in the background holds its pipes open
                    return

    def _wait(self, process: subprocess.Popen[bytes]) -> int:
        pause_s = 0.00002
        while (status := process.poll()) is None:
            time.sleep(min(pause_s, self.time_left()))
            pause_s = min(2 * pause_s, EXIT_POLL_S)
        return status

    def keep(self, chunk: bytes, is_output: bool) -> None:
        if not is_output:
            # Secrets go before any cut, and enough is kept for one that the next chunk completes.
            self._errors = in_bytes(self._errors[-_CHUNK_BYTES:] + chunk, Settings(self.environment).secrets)
            return
        self.output += chunk
        if len(self.output) > self._max_output:
            raise BodyError(f"more than {self._max_output} bytes of output (AG_BEHAVIOR_MAX_OUTPUT)")

    def time_left(self) -> float:
        left_s = self._deadline - time.monotonic()
        if left_s <= 0:
            raise BodyError(f"timeout: timed out after {self._timeout_s:g} s ({self._timeout_name})")
        return left_s
