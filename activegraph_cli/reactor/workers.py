"""Resident processes that run packs' functions, so that a firing costs no start of Python.

A request is a line of JSON. The answer is a line `STATUS LENGTH` and that many bytes: batch lines, or an error.
"""

from __future__ import annotations

import os
import select
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.process.body import Body, BodyError
from activegraph_cli.process.pipes import EXIT_POLL_S, end_group, send
from activegraph_cli.process.self_argv import pack_runner_argv

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from activegraph_cli.packformat.loaded import Loaded

_CHUNK_BYTES = 1 << 16


class Workers:
    """Each serves one pack, and one firing at a time."""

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
        """`body` holds the limits, and gets the output."""
        idle = self._idle[loaded.pack.hash, loaded.settings]
        try:
            worker = idle.pop()
        except IndexError:
            worker = _Worker(environment())
        try:
            status = worker.ask(body, memoryview(request), meanwhile, patience_s)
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
    def __init__(self, environment: Mapping[str, str]) -> None:
        pipe, argv, self._environment = subprocess.PIPE, [*pack_runner_argv(), "worker"], environment
        try:
            process = subprocess.Popen(
                argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
            )
        except OSError as cause:
            raise BodyError(f"cannot start a worker: {cause.strerror}") from None
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        self._process, self._input = process, process.stdin
        self._out, self._errors = process.stdout.fileno(), process.stderr.fileno()
        os.set_blocking(self._input.fileno(), False)
        self._poller = select.poll()
        for descriptor in (self._errors, self._out):
            self._poller.register(descriptor, select.POLLIN)

    def ask(self, body: Body, unsent: memoryview, meanwhile: Callable[[], None], patience_s: float) -> int:
        into, poller, head, size, status = self._input.fileno(), self._poller, b"", -1, 0
        body.environment = self._environment
        if unsent := unsent[send(into, unsent) :]:
            poller.register(into, select.POLLOUT)
        impatient_at = time.monotonic() + patience_s
        while len(body.output) != size:
            if (patience_s := impatient_at - time.monotonic()) <= 0:
                impatient_at = patience_s = float("inf")
                meanwhile()
            ready = poller.poll(1000 * min(body.time_left(), EXIT_POLL_S, patience_s))
            if not ready and self._process.poll() is not None:  # a child of its own holds the pipes open
                raise self._died()
            for descriptor, _ in ready:
                if descriptor == into:
                    if not (unsent := unsent[send(into, unsent) :]):
                        poller.unregister(into)
                elif not (chunk := os.read(descriptor, _CHUNK_BYTES)):
                    if descriptor == self._out:
                        raise self._died()
                    poller.unregister(descriptor)
                elif descriptor == self._errors or size >= 0:
                    body.keep(chunk, descriptor == self._out)
                elif b"\n" in (head := head + chunk):
                    line, _, rest = head.partition(b"\n")
                    status, size = map(int, line.split())
                    body.keep(rest, True)
        return status

    def end(self, patience_s: float = 0) -> None:
        with self._process:
            self._input.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(patience_s)
            end_group(self._process)

    def _died(self) -> BodyError:
        try:
            status = self._process.wait(1)
        except subprocess.TimeoutExpired:
            return BodyError("its worker closed its output")
        return BodyError(f"its worker {f'was killed by signal {-status}' if status < 0 else f'exited {status}'}")
