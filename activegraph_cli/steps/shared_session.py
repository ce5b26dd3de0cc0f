"""A session that the threads of one process take turns with, so that calls side by side share its connections."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, TypeVar

from activegraph_cli.caller import Caller
from activegraph_cli.errors import as_error
from activegraph_cli.session import Session
from activegraph_cli.write.scope import script_around

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from concurrent.futures import Future, ThreadPoolExecutor

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run

T = TypeVar("T")
# A call that waits, for an earlier try or for its turn in a check, keeps its thread.
_MAX_THREADS = 256


class SharedSession:
    """The session of a door that records calls on one run, in the store in `folder`.

    A thread has it only while it begins or finishes a call, and never while the call is being made.
    """

    def __init__(self, environment: Mapping[str, str], warn: Callable[[str], None], run_id: str, folder: str) -> None:
        self._environment = dict(environment)
        self._warn = warn
        self._run_id = run_id
        self._session = Session(self._environment, Caller(), folder)
        self.settings = self._session.settings
        self._found: tuple[Log, Run] | None = None
        self._lock = threading.Lock()
        self._threads: ThreadPoolExecutor | None = None
        self._latest_begun: threading.Event | None = None
        self._submitting = threading.Lock()

    @classmethod
    def of_script(cls, environment: Mapping[str, str], warn: Callable[[str], None]) -> SharedSession:
        """One for the run of the script that `environment` names."""
        script = script_around(environment)
        assert script
        return cls(environment, warn, *script)

    @property
    def run(self) -> Run:
        """The run, for the thread that has the session."""
        log = self._session.log
        if self._found is None or self._found[0] is not log:  # a lost connection to a server is opened anew
            self._found = log, log.runs.get(self._run_id)
        return self._found[1]

    def using(self, scope: Mapping[str, str] | None = None, began: float | None = None) -> _Borrower:
        """Have the session. `scope` is that of the call around this one, if any, and `began` as `Caller` has it."""
        environment = self._environment | dict(scope) if scope else self._environment
        return _Borrower(self._session, self._lock, environment, self._warn, began or time.monotonic())

    def finishing(self) -> _Borrower:
        """Have the session as it is, for a call that has begun, and so knows its scope and has its files open."""
        return _Borrower(self._session, self._lock, None, self._warn, 0)

    def submit(self, work: Callable[[Session], T], scope: Mapping[str, str] | None = None) -> Future[T]:
        """Do work on another thread. Work begins in the order given, so identical calls keep their answers apart."""
        from concurrent.futures import ThreadPoolExecutor

        began, has_begun = time.monotonic(), threading.Event()
        with self._submitting:
            before, self._latest_begun = self._latest_begun, has_begun
            threads = self._threads = self._threads or ThreadPoolExecutor(_MAX_THREADS, "active-graph")

        def in_turn() -> T:
            try:
                if before:
                    before.wait()
                with self.using(scope, began) as session:
                    has_begun.set()
                    return work(session)
            finally:
                has_begun.set()

        return threads.submit(in_turn)

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown(wait=False)
        with self._lock:
            self._session.close()


class _Borrower(Caller):
    """A thread that has a shared session, within `with`. With an `environment` it is that session's caller."""

    def __init__(
        self,
        session: Session,
        lock: threading.Lock,
        environment: Mapping[str, str] | None,
        warn: Callable[[str], None],
        began: float,
    ) -> None:
        self._session = session
        self._lock = lock
        self._environment = environment
        self._warn = warn
        self._began = began

    def __enter__(self) -> Session:
        self._lock.acquire()
        try:
            self._take_over()
        except BaseException as cause:
            self.__exit__(type(cause), cause)
            raise
        return self._session

    def __exit__(self, kind: object, cause: BaseException | None, *_: object) -> None:
        self._lock.release()
        if isinstance(cause, OSError):
            raise as_error(cause) from cause

    def warn(self, message: str) -> None:
        self._warn(message)

    def pause(self, seconds: float) -> None:
        self._lock.release()
        try:
            time.sleep(seconds)
        finally:
            self._lock.acquire()
        self._take_over()

    def began(self) -> float:
        return self._began

    def _take_over(self) -> None:
        if self._environment is not None:
            self._session.switch_to(self._environment, self)
            # A server may have been restarted. A live run's files stay, and each write checks that they are current.
            if self._session.settings.url:
                self._session.refresh()
