"""Firing what one round has gathered, in turn or side by side. Either way, the commits keep the round's order."""

from __future__ import annotations

import time
from collections import Counter, deque

from activegraph_cli.log.model import GRAPH_TYPES
from activegraph_cli.reactor.batched_commit import PATIENCE_S, FiringBatch
from activegraph_cli.reactor.firing import Firing
from activegraph_cli.reactor.graph_cache import GraphCache
from activegraph_cli.write.run_writer import RunWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.graph.match import Bound
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.reactor.due import Due, DueFirings
    from activegraph_cli.reactor.workers import Workers
    from activegraph_cli.session import Session

# A sync takes longer than a quick body does.
_SYNC_EVERY_S = 0.1


class Round:
    """One round of the reactor, which runs and commits the firings that were due when it began.

    `outcomes` counts the results of `Firing.finish`.
    """

    def __init__(
        self,
        session: Session,
        graph: Graph,
        ctx: str,
        workers: Callable[[], Workers],
        is_over_budget: Callable[[Callable[[Draft], object]], bool],
    ) -> None:
        self.outcomes: Counter[str] = Counter()
        self._session = session
        self._start_graph = graph
        self._cache = GraphCache(graph)
        self._batch = FiringBatch(session.folder)
        self._writer = RunWriter(session, graph.run)
        self._ctx = ctx
        self._workers = workers
        self._is_over_budget: Callable[[], bool] = lambda: is_over_budget(self._writer.write_runtime_event)
        self._synced_at = 0.0

    def fire_in_turn(self, due: list[tuple[DueFirings, Due]]) -> None:
        """Run one body at a time. Each sees what those before it wrote."""
        for firing, bound in self._still_matching(due):
            try:
                firing.prepare(self._cache.graph, bound, self._workers)
                if self._may_batch(firing):
                    self._run_for_batch(firing)
                    continue
                self._start_now(firing)
                firing.run(self._sync)
                self._batch.note(firing.finder.behavior, self._finish(firing) == "ok")
            finally:
                firing.close()
        self._store_batch()

    def fire_side_by_side(self, due: list[tuple[DueFirings, Due]], jobs: int) -> None:
        """Run up to `jobs` bodies at once.

        Each sees the graph as the round began, and is tested again at its commit.
        """
        from concurrent.futures import Future, ThreadPoolExecutor

        running: deque[tuple[Firing, Future[None]]] = deque()

        def finish_oldest() -> None:
            self._sync()
            firing, future = running[0]
            future.result()
            self._finish(firing, still_holds=self._bound(firing.finder, firing.due) is not None)
            running.popleft()

        threads = ThreadPoolExecutor(jobs)
        try:
            for firing, _ in self._still_matching(due):
                matcher = firing.finder.matcher
                bound = (matcher and matcher.test(self._start_graph, firing.due.match)) or {}
                firing.prepare(self._start_graph, bound, self._workers, horizon=self._start_graph.seq)
                firing.start()
                running.append((firing, threads.submit(firing.run, lambda: None)))
                if len(running) == jobs:
                    finish_oldest()
            while running and not self.outcomes["ended"]:
                finish_oldest()
        finally:
            for firing, _ in running:
                firing.cancel()
                firing.close()
            threads.shutdown()

    def _still_matching(self, due: list[tuple[DueFirings, Due]]) -> Iterator[tuple[Firing, Bound]]:
        """Yield a firing for each match that still holds, until a body ends the run or the budget is reached."""
        for done, (finder, item) in enumerate(due):
            self._session.caller.progress(done, len(due))
            if self.outcomes["ended"]:
                return
            if (bound := self._bound(finder, item)) is not None:
                if self._is_over_budget():
                    return
                yield Firing(self._session, self._writer, finder, item, self._ctx), bound

    def _bound(self, finder: DueFirings, due: Due) -> Bound | None:
        """The match's objects as they are now, or None if it no longer holds."""
        cache, matcher = self._cache, finder.matcher
        if matcher and not self._batch:  # storing the batch checks that the graph has not moved
            cache.note_log()
        if finder.behavior.view or (matcher and cache.is_stale_for(due.match, matcher.edge_kinds)):
            self._store_batch()
            cache.catch_up()
        return matcher.test(cache.graph, due.match) if matcher else {}

    def _may_batch(self, firing: Firing) -> bool:
        """Whether the firing may join the batch. A budget, a replay and a retry each need it in the log first."""
        rules = self._session.rules.get(self._start_graph.run.rid)
        counts_events = (rules and rules.limits) or (self._writer.attempt and self._writer.attempt.is_check)
        return self._batch.trusts(firing.finder.behavior) and not (counts_events or firing.due.was_tried)

    def _run_for_batch(self, firing: Firing) -> None:
        """Run a function before its firing is stored, and add it to the batch, or else commit it by itself."""
        if not (self._batch or firing.finder.matcher):
            self._cache.note_log()
        firing.run(lambda: self._start_now(firing), PATIENCE_S)
        drafts = None if firing.seq else firing.as_drafts()
        self._batch.note(firing.finder.behavior, drafts is not None)
        if drafts is None:
            self._start_now(firing)
            self._finish(firing)
            return
        self._batch.add(firing, drafts)
        for draft in drafts:
            if draft.type in GRAPH_TYPES and draft.ids:
                self._cache.note(draft.type, draft.payload)
        if self._batch.has_waited_enough:
            self._store_batch()

    def _start_now(self, firing: Firing) -> None:
        self._store_batch()
        if not firing.seq:
            firing.start()

    def _store_batch(self) -> None:
        """Commit the batch, or if that is refused, commit its firings one by one."""
        if not self._batch:
            return
        firings, last_seq = self._batch.store(self._writer, self._cache.noted_until)
        if last_seq:
            self._cache.noted_until = last_seq
            self.outcomes["ok"] += len(firings)
            self._sync()
            return
        for firing in firings:
            self._batch.note(firing.finder.behavior, False)
            if self._bound(firing.finder, firing.due) is not None:
                firing.start()
                self._finish(firing)

    def _finish(self, firing: Firing, still_holds: bool = True) -> str:
        outcome = firing.finish(still_holds, self._is_over_budget)
        self.outcomes[outcome] += 1
        return outcome

    def _sync(self) -> None:
        if time.monotonic() - self._synced_at > _SYNC_EVERY_S:
            self._session.log.sync(self._start_graph.run)
            self._synced_at = time.monotonic()
