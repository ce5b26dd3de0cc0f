"""The reactor: rounds of firings, until nothing is due."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError
from activegraph_cli.graph import firings
from activegraph_cli.log.append import not_live
from activegraph_cli.runtime.agenda import Agenda
from activegraph_cli.runtime.behavior import Behavior
from activegraph_cli.runtime.firing import enclosing_firing, remove_outboxes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.model import Run
    from activegraph_cli.runtime.agenda import Due
    from activegraph_cli.runtime.session import Session


class Reactor:
    def __init__(self, session: Session, run: Run) -> None:
        self.rounds = 0
        self.fired = 0
        self.failed = 0
        self.quiesced = False
        self._session = session
        self._run = run
        self._id = 0

    def react(self, max_rounds: int, retry_failed: bool) -> None:
        session, run = self._session, self._run
        if session.settings.firing and enclosing_firing(session, run):
            raise InvalidError("a body cannot react on its own run: the reactor that started it will see its output")
        with session.log.reactor_lease(run):
            if (status := session.log.runs.status(run)) != "live":
                raise not_live(run, status)
            remove_outboxes(session.folder, lambda run_id: run_id == run.id)
            agendas = self._agendas()
            self._id = session.log.events.head(run)
            while agendas and self._round(agendas, retry_failed, may_fire=self.rounds < max_rounds):
                retry_failed = False
            self.quiesced = self.quiesced or not agendas

    def _agendas(self) -> list[Agenda]:
        agendas = []
        for behavior in map(Behavior, self._session.log.behaviors.rows()):
            try:
                if behavior.enabled:
                    agendas.append(Agenda(behavior, self._session.warn))
            except InvalidError as error:  # the Bash port registers a behaviour without compiling all of it
                raise error.at(f"behaviour {behavior.name}") from None
        return agendas

    def _round(self, agendas: list[Agenda], retry_failed: bool, may_fire: bool) -> bool:
        """Whether another round may have work."""
        graph = self._session.projection.graph(self._run)
        cursors = [firings.handled_until(graph, a.behavior.name, a.behavior.definition) for a in agendas]
        due = [
            (agenda, item)
            for agenda, handled in zip(agendas, cursors, strict=True)
            for item in agenda.gather(graph, handled, retry_failed)
        ]
        self.quiesced = not due
        try:
            if due and not (may_fire and self._fire_all(graph, due)):
                return False
        finally:
            if due:
                self._session.log.sync(self._run)
        if min(cursors) < graph.seq or due:
            definitions = {agenda.behavior.name: agenda.behavior.definition for agenda in agendas}
            firings.record_handled(self._session.projection.graph(self._run), graph.seq, definitions)
        return bool(due)

    def _fire_all(self, graph: Graph, due: list[tuple[Agenda, Due]]) -> bool:
        """False if a body ended the run."""
        from activegraph_cli.runtime.fire import fire

        ctx = {"react": self._id, "round": self.rounds + 1}
        for done, (agenda, item) in enumerate(due):
            self._session.caller.progress(done, len(due))
            if agenda.matcher:
                graph = self._session.projection.objects_now(graph)
            if outcome := fire(self._session, graph, agenda, item, ctx):
                self.rounds = ctx["round"]
                self.fired += 1
                self.failed += outcome == "failed"
                if outcome == "ended":
                    self.quiesced = True
                    return False
        return True
