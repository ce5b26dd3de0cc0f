"""Resident processes that run packs' functions, so that a firing costs no start of Python.

A request is a line of JSON. The answer is a line `STATUS LENGTH` and that many bytes: batch lines, or an error.
"""

from __future__ import annotations

import subprocess
from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.process.body import Body, BodyError
from activegraph_cli.process.pipes import STDOUT, TimedOut, end_group, exchange
from activegraph_cli.process.self_argv import pack_runner_argv

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from activegraph_cli.packformat.loaded import Loaded


class Workers:
    """The pool of workers of one `react`. Each worker serves one pack, and one firing at a time."""

    def __init__(self) -> None:
        self._idle: dict[tuple[str, str], list[_Worker]] = defaultdict(list)

    def call(
        self,
        body: Body,
        loaded: Loaded,
        request: bytes,
        environment: Callable[[], Mapping[str, str]],
        meanwhile: Callable[[], None],
        patience_s: float,
    ) -> None:
        """Run one firing on an idle worker, or on a new one. `body` holds the limits, and gets the output."""
        idle = self._idle[loaded.pack.hash, loaded.settings]
        try:
            worker = idle.pop()
        except IndexError:
            worker = _Worker(environment())
        try:
            status = worker.ask(body, request, meanwhile, patience_s)
        except BaseException:
            worker.end()
            raise
        idle.append(worker)
        if status:
            raise BodyError(body.output.decode(errors="replace"), status)

    def close(self) -> None:
        for worker in (worker for idle in self._idle.values() for worker in idle):
            worker.end(patience_s=1)
        self._idle.clear()


class _Worker:
    """One resident process."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        pipe, argv, self._environment = subprocess.PIPE, [*pack_runner_argv(), "worker"], environment
        try:
            process = subprocess.Popen(
                argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
            )
        except OSError as cause:
            raise BodyError(f"cannot start a worker: {cause.strerror}") from None
        self._process = process

    def ask(self, body: Body, request: bytes, meanwhile: Callable[[], None], patience_s: float) -> int:
        """Send one request, give the answer's bytes to `body`, and return the answer's status."""
        body.environment, head, size, status = self._environment, b"", -1, 0
        chunks = exchange(
            self._process,
            request,
            body.time_left,
            linger_s=0,
            keep_input_open=True,
            meanwhile=meanwhile,
            patience_s=patience_s,
        )
        try:
            for stream, chunk in chunks:
                if stream == STDOUT and not chunk:
                    break
                if stream != STDOUT or size >= 0:
                    body.keep(chunk, stream == STDOUT)
                elif b"\n" in (head := head + chunk):
                    line, _, rest = head.partition(b"\n")
                    status, size = map(int, line.split())
                    body.keep(rest, True)
                if len(body.output) == size:
                    return status
        except TimedOut:
            raise body.timed_out() from None
        raise self._died()

    def end(self, patience_s: float = 0) -> None:
        with self._process:
            assert self._process.stdin
            self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(patience_s)
            end_group(self._process)

    def _died(self) -> BodyError:
        try:
            status = self._process.wait(1)
        except subprocess.TimeoutExpired:
            return BodyError("its worker closed its output")
        return BodyError(f"its worker {f'was killed by signal {-status}' if status < 0 else f'exited {status}'}")
