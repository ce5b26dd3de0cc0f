"""The one thread on which a process's calls are begun and finished, and on which any number of them can wait."""

from __future__ import annotations

import heapq
import threading
from collections import deque
from concurrent.futures import Future
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from activegraph_cli.process.held_signals import HeldSignals

if TYPE_CHECKING:
    from collections.abc import Hashable
    from contextlib import AbstractContextManager

    from activegraph_cli.steps.waiting import Wait, Waiting

T = TypeVar("T")
# The thread is no daemon, so that no answer is lost at exit. It ends when it has had nothing to do for this long.
_IDLE_S = 0.005


class Job(Future[T]):
    """Work that is continued, each time within `context`, until it has a result."""

    def __init__(self, work: Waiting[T], context: AbstractContextManager[object]) -> None:
        super().__init__()
        self.wait: Wait | None = None
        self.is_dropped = False
        self._work = work
        self._context = context
        self.set_running_or_notify_cancel()

    def go_on(self) -> None:
        """Continue the work until it waits or is done."""
        self.wait = None
        try:
            with self._context:
                self.wait = self._work.throw(InterruptedError()) if self.is_dropped else next(self._work)
        except StopIteration as end:
            self.set_result(end.value)
        except BaseException as cause:
            self.set_exception(cause)


class Dispatcher:
    """Begins jobs in the order in which they are given. Of those that wait in one queue, it asks only the first."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._ready: deque[Job[Any]] = deque()
        self._is_running = self._is_woken = False
        # Only the thread itself changes these. An entry is stale once its job has gone on from that wait.
        self._queues: dict[Hashable, list[tuple[int, int, Wait, Job[Any]]]] = {}
        self._numbers = count()

    def add(self, job: Job[T]) -> Job[T]:
        """Have a job continued at once, even if it is waiting."""
        with HeldSignals(), self._changed:
            self._ready.append(job)
            self._changed.notify()
            if not self._is_running:
                threading.Thread(target=self._run, name="active-graph", daemon=False).start()
                self._is_running = True
        return job

    def wake(self) -> None:
        """Another thread may have done what a job waits for."""
        if self._queues:
            with self._changed:
                self._is_woken = True
                self._changed.notify()

    def _run(self) -> None:
        while True:
            for _ in range(len(self._ready)):
                if not (job := self._ready.popleft()).done():
                    job.go_on()
                    self._keep_if_waiting(job)
            pause_s = min(map(self._attend_to, list(self._queues)), default=_IDLE_S)
            with self._changed:
                if pause_s and not (self._ready or self._is_woken):
                    self._changed.wait(pause_s)
                self._is_woken = False
                if not (self._ready or self._queues):
                    self._is_running = False
                    return

    def _keep_if_waiting(self, job: Job[Any]) -> None:
        if wait := job.wait:
            heapq.heappush(self._queues.setdefault(wait.queue, []), (wait.place, next(self._numbers), wait, job))

    def _attend_to(self, name: Hashable) -> float:
        """Continue the first job of a queue. Returns how soon the queue is to be looked at again."""
        queue = self._queues[name]
        _, _, wait, job = heapq.heappop(queue)
        pause_s = 0.0
        if job.wait is wait:
            job.go_on()
            self._keep_if_waiting(job)
            if job.wait and (job.wait.queue, job.wait.place) == (name, wait.place):
                pause_s = job.wait.seconds
        if not queue:
            del self._queues[name]
        return pause_s
