"""Calling a function in a forked process, which may be changed for good while this one is not."""

from __future__ import annotations

import os
import pickle
import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn, TypeVar

from activegraph_cli.errors import Error
from activegraph_cli.process.pipes import GRACE_S, failure_of

if TYPE_CHECKING:
    from collections.abc import Callable

T = TypeVar("T")
# The child may first have to give its own children their time.
_PATIENCE_S = 3 * GRACE_S


def forked(function: Callable[[], T]) -> T:
    """Return what the function returns, or raise what it raises. An exception here meanwhile ends the child."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        os.close(reading)
        _report(function, writing)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            outcome = pipe.read()
    except BaseException:
        _end(pid)
        raise
    status = 0
    with suppress(ChildProcessError):  # SIGCHLD may be ignored
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if not outcome:
        raise Error(f"a confined process ended early: {failure_of(status)}")
    result: T
    result, raised = pickle.loads(outcome)
    if raised:
        raise raised
    return result


def _report(function: Callable[[], object], writing: int) -> NoReturn:
    try:
        try:
            outcome = pickle.dumps((function(), None))
        except BaseException as cause:
            outcome = pickle.dumps((None, cause))
        with open(writing, "wb") as pipe:
            pipe.write(outcome)
        os._exit(0)
    finally:
        os._exit(1)


def _end(pid: int) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    with suppress(ChildProcessError, ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            if os.waitpid(pid, os.WNOHANG)[0]:
                return
            time.sleep(0.01)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
