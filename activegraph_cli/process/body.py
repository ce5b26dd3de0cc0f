"""Running a body: in a process group of its own, for a bounded time, with bounded output."""

from __future__ import annotations

import subprocess
import time

from activegraph_cli.process.pipes import STDOUT, TimedOut, end_group, exchange, failure_of, is_held_open, passable
from activegraph_cli.process.stderr import StderrTail
from activegraph_cli.settings import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping


class BodyError(Exception):
    """Why a firing failed. `status` is the body's exit status, if it got that far."""

    def __init__(self, reason: str, status: int = 0) -> None:
        super().__init__(reason)
        self.status = status


class Body:
    """One run of a behaviour's program, or of a program with the same limits, such as a gate.

    `output` and `stderr`, of which only the end is kept, fill as it runs.
    """

    def __init__(self, timeout_s: float, max_output: int, timeout_name: str = "AG_BEHAVIOR_TIMEOUT_S") -> None:
        self.output = bytearray()
        self._errors: StderrTail | None = None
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
        return self._errors.text.strip() if self._errors else ""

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
                for stream, chunk in exchange(process, stdin, self.time_left, meanwhile=meanwhile):
                    self.keep(chunk, stream == STDOUT)
            except BaseException as cause:
                end_group(process)
                raise self.timed_out() if isinstance(cause, TimedOut) else cause from None
            if is_held_open(process):
                end_group(process)
        if process.returncode:
            raise BodyError(failure_of(process.returncode), process.returncode)

    def cancel(self) -> None:
        """From another thread: end it as the timeout would."""
        self._deadline = 0

    def keep(self, chunk: bytes, is_output: bool) -> None:
        """Take a chunk of its stdout or its stderr."""
        if not is_output:
            self._errors = self._errors or StderrTail(Settings(self.environment).secrets)
            self._errors.add(chunk)
            return
        self.output += chunk
        if len(self.output) > self._max_output:
            raise BodyError(f"more than {self._max_output} bytes of output (AG_BEHAVIOR_MAX_OUTPUT)")

    def time_left(self) -> float:
        return self._deadline - time.monotonic()

    def timed_out(self) -> BodyError:
        return BodyError(f"timeout: timed out after {self._timeout_s:g} s ({self._timeout_name})")
