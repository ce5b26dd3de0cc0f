"""A session that the threads of one process take turns with, so that calls side by side share its connections."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, TypeVar

from activegraph_cli.caller import Caller
from activegraph_cli.errors import as_error
from activegraph_cli.process.held_signals import HeldSignals
from activegraph_cli.session import Session
from activegraph_cli.steps.dispatcher import Dispatcher, Job
from activegraph_cli.write.scope import script_around

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run
    from activegraph_cli.steps.call import Call
    from activegraph_cli.steps.waiting import Waiting

T = TypeVar("T")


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
        self._dispatcher = Dispatcher()

    @classmethod
    def of_script(cls, environment: Mapping[str, str], warn: Callable[[str], None]) -> SharedSession:
        """One for the run of the script that `environment` names."""
        script = script_around(environment)
        assert script
        return cls(environment, warn, *script)

    def take_variables(self, environment: Mapping[str, str]) -> None:
        """Go on with the variables that the script has set meanwhile, which may be secrets. Our settings stay."""
        ours = {name: value for name, value in self._environment.items() if name.startswith("AG_")}
        theirs = {name: value for name, value in environment.items() if name == "AG_REDACT" or name[:3] != "AG_"}
        self._environment = ours | theirs

    @property
    def run(self) -> Run:
        """The run, for the thread that has the session."""
        log = self._session.log
        if self._found is None or self._found[0] is not log:  # a lost connection to a server is opened anew
            self._found = log, log.runs.get(self._run_id)
        return self._found[1]

    def using(self, scope: Mapping[str, str] | None = None) -> _Borrower:
        """Have the session. `scope` is that of the call around this one, if any."""
        return _Borrower(self, self._environment | dict(scope) if scope else self._environment)

    def finishing(self) -> _Borrower:
        """Have the session as it is, for a call that has begun, and so knows its scope and has its files open."""
        return _Borrower(self, None)

    def begin(self, work: Callable[[Session], Waiting[T]], scope: Mapping[str, str] | None = None) -> T:
        """Do work on this thread, and hand it to the dispatcher if it has to wait."""
        borrower = self.using(scope)
        try:
            with borrower as session:
                next(begun := work(session))
        except StopIteration as end:
            result: T = end.value
            return result
        job = self._dispatched(begun, borrower)
        try:
            return job.result()
        except BaseException:  # a signal's, unless it is the work's own
            job.is_dropped = True
            self.continue_now(job)
            raise

    def submit(self, work: Callable[[Session], Waiting[T]], scope: Mapping[str, str] | None = None) -> Job[T]:
        """Do work on the dispatcher's thread. Work begins in the order given."""
        return self._dispatched(work(self._session), self.using(scope))

    def later(self, work: Callable[[Session], T], scope: Mapping[str, str] | None = None) -> Job[T]:
        """The same for work that never waits."""

        def at_once(session: Session) -> Waiting[T]:
            yield from ()
            return work(session)

        return self.submit(at_once, scope)

    def continue_now(self, job: Job[T]) -> None:
        """Have work continued though it may not be first in its queue, since its reason to wait has gone."""
        self._dispatcher.add(job)

    def note_delivered(self, call: Call) -> None:
        """The script has been given a served call's answer, so the calls that ended after it may end."""
        if call.is_awaited:
            self.later(lambda _: call.note_delivered())

    def close(self) -> None:
        with self._lock:
            self._session.close()

    def _dispatched(self, work: Waiting[T], borrower: _Borrower) -> Job[T]:
        borrower.is_dispatched = True
        return self._dispatcher.add(Job(work, borrower))


class _Borrower(Caller):
    """A thread that has a shared session, within `with`. With an `environment` it is that session's caller."""

    def __init__(self, shared: SharedSession, environment: Mapping[str, str] | None) -> None:
        self.is_dispatched = False
        self._shared = shared
        self._environment = environment
        self._began = time.monotonic()

    def __enter__(self) -> Session:
        session = self._shared._session
        self._signals = HeldSignals()
        self._signals.__enter__()
        self._shared._lock.acquire()
        try:
            if self._environment is not None:
                session.switch_to(self._environment, self)
                # A server may have been restarted. A live run's files stay, and each write checks on them.
                if session.settings.url:
                    session.refresh()
        except BaseException as cause:
            self.__exit__(type(cause), cause, None)
            raise
        return session

    def __exit__(self, kind: object, cause: BaseException | None, traceback: object) -> None:
        self._shared._lock.release()
        if not self.is_dispatched:
            self._shared._dispatcher.wake()
        self._signals.__exit__()
        if isinstance(cause, OSError):
            raise as_error(cause) from cause

    def warn(self, message: str) -> None:
        self._shared._warn(message)

    def began(self) -> float:
        return self._began
