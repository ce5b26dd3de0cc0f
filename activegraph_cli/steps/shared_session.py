"""A session that the threads of one process take turns with, so that calls side by side share its connections."""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from activegraph_cli.caller import Caller
from activegraph_cli.errors import as_error
from activegraph_cli.session import Session
from activegraph_cli.write.scope import script_around

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run

T = TypeVar("T")
# A call that waits, for an earlier try or for its turn in a check, keeps its thread.
_MAX_THREADS = 256


class SharedSession:
    """The session of a door that records the calls of the script around it, which `environment` names.

    A thread has it only while it begins or finishes a call, and never while the call is being made.
    """

    def __init__(self, environment: Mapping[str, str], warn: Callable[[str], None]) -> None:
        script = script_around(environment)
        assert script
        self._run_id, self._folder = script
        self._environment = dict(environment)
        self._warn = warn
        self._session = Session(self._environment, Caller(), self._folder)
        self.settings = self._session.settings
        self._found: tuple[Log, Run] | None = None
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(_MAX_THREADS, "active-graph")
        self._has_begun: list[threading.Event] = []
        self._submitting = threading.Lock()

    @property
    def run(self) -> Run:
        """The script's run, for the thread that has the session."""
        log = self._session.log
        if self._found is None or self._found[0] is not log:  # it is opened anew if the store has been replaced
            self._found = log, log.runs.get(self._run_id)
        return self._found[1]

    @contextmanager
    def using(self, scope: Mapping[str, str] | None = None, began: float | None = None) -> Iterator[Session]:
        """Have the session. `scope` is that of the call around this one, if any, and `began` as `Caller` has it."""
        environment = self._environment | dict(scope) if scope else self._environment

        def pause(seconds: float) -> None:
            self._lock.release()
            try:
                time.sleep(seconds)
            finally:
                self._lock.acquire()
            self._session.begin(environment, caller, self._folder)

        caller = _Sharer(self._warn, pause, began or time.monotonic())
        with self._lock:
            try:
                self._session.begin(environment, caller, self._folder)
                yield self._session
            except OSError as cause:
                raise as_error(cause) from cause

    def submit(self, work: Callable[[Session], T], scope: Mapping[str, str] | None = None) -> Future[T]:
        """Do work on another thread. Work begins in the order given, so identical calls keep their answers apart."""
        began, has_begun = time.monotonic(), threading.Event()
        with self._submitting:
            before, self._has_begun = self._has_begun, [has_begun]

        def in_turn() -> T:
            try:
                for earlier in before:
                    earlier.wait()
                with self.using(scope, began) as session:
                    has_begun.set()
                    return work(session)
            finally:
                has_begun.set()

        return self._threads.submit(in_turn)

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        with self._lock:
            self._session.close()


class _Sharer(Caller):
    """The caller of one turn with a shared session."""

    def __init__(self, warn: Callable[[str], None], pause: Callable[[float], None], began: float) -> None:
        self._warn = warn
        self._pause = pause
        self._began = began

    def warn(self, message: str) -> None:
        self._warn(message)

    def pause(self, seconds: float) -> None:
        self._pause(seconds)

    def began(self) -> float:
        return self._began
