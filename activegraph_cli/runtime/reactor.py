"""The reactor: rounds of firings, until nothing is due."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError
from activegraph_cli.graph import firings
from activegraph_cli.log.append import not_live
from activegraph_cli.runtime.agenda import Agenda
from activegraph_cli.runtime.attempt import STEP_MARK, Attempt
from activegraph_cli.runtime.behavior import Behavior
from activegraph_cli.runtime.firing import OUTBOX_PREFIX, remove_scratch_files
from activegraph_cli.settings import Settings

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
        self._ctx: dict[str, int] = {}

    def react(self, max_rounds: int, retry_failed: bool) -> None:
        session, run = self._session, self._run
        if session.firing_on(run):
            raise InvalidError("a body cannot react on its own run: the reactor that started it will see its output")
        if (attempt := session.attempt_on(run)) and self._pass_recorded(attempt):
            return
        if max_rounds < Settings.react_max_rounds:
            self._ctx["max_rounds"] = max_rounds
        with session.log.lease(run, "react"):
            if (status := session.log.runs.status(run)) != "live":
                raise not_live(run, status)
            remove_scratch_files(session.folder, lambda run_id: run_id == run.id, (OUTBOX_PREFIX,))
            agendas = self._agendas()
            self._ctx = {"react": session.log.events.head(run), "round": 0} | self._ctx
            while agendas and self._round(agendas, retry_failed, may_fire=self.rounds < max_rounds):
                retry_failed = False
            self.quiesced = self.quiesced or not agendas

    def _pass_recorded(self, attempt: Attempt) -> bool:
        """In a resumed script: whether this step is over already, and its result stands."""
        self._ctx[STEP_MARK], recorded, had_finished = attempt.pass_react()
        self.fired = sum(ok or had_finished for _, ok in recorded)
        if had_finished:
            self.rounds = max((round for round, _ in recorded), default=0)
            self.failed = sum(not ok for _, ok in recorded)
            self.quiesced = True
        return had_finished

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

        ctx = self._ctx | {"round": self.rounds + 1}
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
