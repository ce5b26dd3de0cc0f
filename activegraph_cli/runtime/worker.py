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

from activegraph_cli.itself import pack_runner_argv
from activegraph_cli.processes import EXIT_POLL_S, end_group, send
from activegraph_cli.runtime.body import Body, BodyError

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from activegraph_cli.runtime.packs.loaded import Loaded

_CHUNK_BYTES = 1 << 16


class Workers:
    """Each serves one pack, and one firing at a time."""

    def __init__(self) -> None:
        self.idle: dict[tuple[str, str], list[subprocess.Popen[bytes]]] = defaultdict(list)

    def close(self) -> None:
        for process in (process for idle in self.idle.values() for process in idle):
            with process:
                assert process.stdin
                process.stdin.close()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                end_group(process)
        self.idle.clear()


class FunctionBody(Body):
    def __init__(self, timeout_s: float, max_output: int, workers: Workers, loaded: Loaded) -> None:
        super().__init__(timeout_s, max_output)
        self._idle = workers.idle[loaded.pack.hash, loaded.settings]

    def call(self, request: bytes, environment: Mapping[str, str], meanwhile: Callable[[], None]) -> None:
        self._environment = environment
        try:
            process = self._idle.pop()
        except IndexError:
            process = _start(environment)
        try:
            status = self._ask(process, memoryview(request), meanwhile)
        except BaseException:
            with process:
                end_group(process)
            raise
        self._idle.append(process)
        if status:
            raise BodyError(self.output.decode(errors="replace"), status)

    def _ask(self, process: subprocess.Popen[bytes], unsent: memoryview, meanwhile: Callable[[], None]) -> int:
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        into, out, errors = process.stdin.fileno(), process.stdout.fileno(), process.stderr.fileno()
        poller, head, size, status = select.poll(), b"", -1, 0
        poller.register(errors, select.POLLIN)
        poller.register(out, select.POLLIN)
        if unsent := unsent[send(into, unsent) :]:
            poller.register(into, select.POLLOUT)
        meanwhile()
        while len(self.output) != size:
            ready = poller.poll(1000 * min(self._time_left(), EXIT_POLL_S))
            if not ready and process.poll() is not None:  # a child of its own holds the pipes open
                raise _died(process)
            for descriptor, _ in ready:
                if descriptor == into:
                    if not (unsent := unsent[send(into, unsent) :]):
                        poller.unregister(into)
                elif not (chunk := os.read(descriptor, _CHUNK_BYTES)):
                    if descriptor == out:
                        raise _died(process)
                    poller.unregister(errors)
                elif descriptor == errors or size >= 0:
                    self._keep(chunk, descriptor == out)
                elif b"\n" in (head := head + chunk):
                    line, _, rest = head.partition(b"\n")
                    status, size = map(int, line.split())
                    self._keep(rest, True)
        return status


def _start(environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    pipe, argv = subprocess.PIPE, [*pack_runner_argv(), "worker"]
    try:
        process = subprocess.Popen(
            argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
        )
    except OSError as cause:
        raise BodyError(f"cannot start a worker: {cause.strerror}") from None
    assert process.stdin
    os.set_blocking(process.stdin.fileno(), False)
    return process


def _died(process: subprocess.Popen[bytes]) -> BodyError:
    for _ in range(100):
        if (status := process.poll()) is not None:
            return BodyError(f"its worker {f'was killed by signal {-status}' if status < 0 else f'exited {status}'}")
        time.sleep(0.01)
    return BodyError("its worker closed its output")
