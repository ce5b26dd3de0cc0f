"""Firing what one round has gathered: in turn, or side by side, and in either case committed in its order."""

from __future__ import annotations

import time
from collections import deque

from activegraph_cli.jsontext import parse, texts
from activegraph_cli.log.model import END, GRAPH_TYPES
from activegraph_cli.runtime.fire import Try
from activegraph_cli.runtime.gate import Gate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from threading import Thread

    from activegraph_cli.graph.match import Bound
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.runtime.agenda import Agenda, Due
    from activegraph_cli.runtime.session import Session
    from activegraph_cli.runtime.worker import Workers

# A sync takes longer than a function's firing does.
_SYNC_EVERY_S = 0.1


class Round:
    def __init__(
        self,
        session: Session,
        graph: Graph,
        ctx: str,
        workers: Callable[[], Workers],
        is_over_budget: Callable[[], bool],
    ) -> None:
        self._session = session
        self._start = graph
        self._present = _Present(graph)
        self._gate = Gate(session, graph.run)
        self._ctx = ctx
        self._workers = workers
        self._is_over_budget = is_over_budget
        self._synced_at = 0.0

    def fire(self, due: list[tuple[Agenda, Due]], jobs: int) -> Generator[str]:
        """Each firing's outcome, as `Try.finish` has it. None is started once the budget is reached."""
        running: deque[tuple[Try, Thread | None]] = deque()
        try:
            for done, (agenda, item) in enumerate(due):
                self._session.caller.progress(done, len(due))
                if (bound := self._bound(agenda, item)) is None:
                    continue
                if self._is_over_budget():
                    break
                self._launch(Try(self._session, self._gate, agenda, item, self._ctx), bound, jobs, running)
                if len(running) == jobs:
                    yield self._finish(running)
            while running:
                yield self._finish(running)
        finally:
            for firing, thread in running:
                if thread:
                    firing.cancel()
            for firing, thread in running:
                if thread:
                    thread.join()
                firing.close()

    def _launch(self, firing: Try, bound: Bound, jobs: int, running: deque[tuple[Try, Thread | None]]) -> None:
        running.append((firing, None))
        if jobs == 1:
            firing.start(self._present.graph, bound, self._workers, END)
            firing.run(meanwhile=self._sync)
            return
        from threading import Thread

        matcher = firing.agenda.matcher
        firing.start(
            self._start, (matcher and matcher.test(self._start, firing.due.match)) or {}, self._workers, self._start.seq
        )
        (thread := Thread(target=firing.run, args=(lambda: None,))).start()
        running[-1] = (firing, thread)

    def _finish(self, running: deque[tuple[Try, Thread | None]]) -> str:
        firing, thread = running[0]
        if thread:
            self._sync()
            thread.join()
        outcome = firing.finish(not thread or self._bound(firing.agenda, firing.due) is not None, self._is_over_budget)
        running.popleft()
        return outcome

    def _bound(self, agenda: Agenda, due: Due) -> Bound | None:
        """The match's objects, if it holds now."""
        if agenda.behavior.view:
            self._present.catch_up()
        elif agenda.matcher:
            self._present.catch_up_for(due.match, agenda.matcher.edge_kinds)
        return agenda.matcher.test(self._present.graph, due.match) if agenda.matcher else {}

    def _sync(self) -> None:
        if time.monotonic() - self._synced_at > _SYNC_EVERY_S:
            self._session.log.sync(self._start.run)
            self._synced_at = time.monotonic()


class _Present:
    """A graph that is caught up only when something that a match rests on has changed."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._looked_until = graph.seq
        # An object's id, or the id and the kind of an edge at it.
        self._touched: set[object] = set()

    def catch_up(self) -> None:
        self.graph = self.graph.projection.graph(self.graph.run)
        self._looked_until = self.graph.seq
        self._touched.clear()

    def catch_up_for(self, object_ids: tuple[str, ...], edge_kinds: set[str]) -> None:
        touched, events, run = self._touched, self.graph.projection.log.events, self.graph.run
        for event in events.read(run, self._looked_until, types=GRAPH_TYPES):
            self._looked_until, fields = event.seq, texts(event.payload)
            named = {
                name: str(parse(fields.get(name, "null"))) for name in ("id", "src", "kind", "dst") if name in fields
            }
            touched.add(named.get("id"))
            touched.update((named[end], named.get("kind")) for end in ("src", "dst") if end in named)
            # Its edges go with it, and a match may have been waiting for one of them to be absent.
            if event.type == "object.removed":
                touched.add("removal")
        if (edge_kinds and "removal" in touched) or any(
            object_id in touched or any((object_id, kind) in touched for kind in edge_kinds) for object_id in object_ids
        ):
            self.catch_up()
