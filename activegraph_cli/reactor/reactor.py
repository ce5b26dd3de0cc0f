"""The reactor: rounds of firings, until nothing is due."""

from __future__ import annotations

from activegraph_cli.db import layout
from activegraph_cli.errors import InvalidError
from activegraph_cli.graph import firings
from activegraph_cli.jsontext import dumps, member_texts
from activegraph_cli.log import marks
from activegraph_cli.log.calls import label_of
from activegraph_cli.log.model import APPLIED, REJECTED, RULE_TYPES
from activegraph_cli.reactor.behavior import Behavior
from activegraph_cli.reactor.due import DueFirings
from activegraph_cli.settings import Settings
from activegraph_cli.write.lifecycle import require_live
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Run
    from activegraph_cli.reactor.due import Due
    from activegraph_cli.reactor.postponed import Postponed
    from activegraph_cli.reactor.workers import Workers
    from activegraph_cli.session import Session
    from activegraph_cli.steps.attempt import Attempt
    from activegraph_cli.write.rules import Rules


class Reactor:
    """One `react` on one run: it fires rounds until nothing is due, and counts what happened.

    `quiesced` says that nothing is left to fire. `budget` names the limit that stopped it, if one did.
    """

    def __init__(self, session: Session, run: Run, jobs: int = 1, postponed: Postponed | None = None) -> None:
        self._postponed = postponed
        self.rounds = 0
        self.fired = 0
        self.failed = 0
        self.held = 0
        self.quiesced = False
        self.budget: str | None = None
        self._session = session
        self._run = run
        self._jobs = jobs
        self._ctx: dict[str, int] = {marks.JOBS: jobs} if jobs > 1 else {}
        self._workers: Workers | None = None
        self._unpriced: set[str] = set()
        self._rules_seq = self._rounds_before = 0

    def react(self, max_rounds: int, retry_failed: bool, watch: bool = False) -> None:
        session, run, log = self._session, self._run, self._session.log
        if Scope(session).outbox_on(run):
            raise InvalidError("a body cannot react on its own run: the reactor that started it will see its output")
        if (attempt := Scope(session).attempt_on(run)) and self._pass_recorded(attempt):
            return
        retry_failed |= bool(attempt and attempt.retries_firings())
        if max_rounds < Settings.react_max_rounds:
            self._ctx[marks.MAX_ROUNDS] = max_rounds
        with log.lease(run, "react"):
            require_live(session, run)
            layout.remove_scratch_files(session.folder, lambda run_id: run_id == run.id, (layout.OUTBOX_PREFIX,))
            try:
                self._watch(max_rounds, retry_failed) if watch else self._settle(max_rounds, retry_failed)
            finally:
                if self._workers:
                    self._workers.close()

    def _watch(self, max_rounds: int, retry_failed: bool) -> None:
        """Settle the run each time it or the behaviours change, until it ends or fails to settle."""
        log, seen = self._session.log, None
        for _ in log.pauses(None):
            if log.runs.status(self._run) != "live":
                return
            if seen != (seen := (log.events.head(self._run), log.behaviors.rows())):
                try:
                    self._settle(max_rounds, retry_failed)
                except InvalidError:
                    if log.runs.status(self._run) == "live":
                        raise
                    return
                if not self.quiesced:
                    return
                retry_failed = False

    def _settle(self, max_rounds: int, retry_failed: bool) -> None:
        """Fire rounds until nothing is due, or something stops them."""
        finders, self._rounds_before = self._finders(), self.rounds
        self._ctx = (
            {marks.REACT: 0, marks.ROUND: 0} | self._ctx | {marks.REACT: self._session.log.events.head(self._run)}
        )
        while finders and self._round(finders, retry_failed, may_fire=self.rounds - self._rounds_before < max_rounds):
            retry_failed = False
            if self._session.log.events.last(self._run, RULE_TYPES) > self._rules_seq:
                finders = self._finders()
        self.quiesced = self.quiesced or not finders
        self._recount_held(self._ctx[marks.REACT])

    def _recount_held(self, began_at: int) -> None:
        """A patch that was answered while this went on keeps nothing waiting."""
        events = self._session.log.events
        if self.held and events.last(self._run, (APPLIED, REJECTED)) > began_at:
            from activegraph_cli.write.policy.patches import patches_of

            patches = patches_of(events, self._run).values()
            self.held = min(self.held, sum(p.settlement is None and p.proposal.seq > began_at for p in patches))

    def _pass_recorded(self, attempt: Attempt) -> bool:
        """In a resumed script, take over the counts of this `react` from the log. Returns whether it had finished."""
        self._ctx[marks.STEP], recorded, had_finished = attempt.pass_react()
        self.fired = sum(ok or had_finished for _, ok in recorded)
        if had_finished:
            self.rounds = max((round for round, _ in recorded), default=0)
            self.failed = sum(not ok for _, ok in recorded)
            self.quiesced = True
        return had_finished

    def _rules(self) -> Rules | None:
        """The run's rules, or None if it has none, which spares their import."""
        if not self._session.log.events.last(self._run, RULE_TYPES):
            return None
        from activegraph_cli.write.rules import rules_of

        return rules_of(self._session, self._run)

    def _finders(self) -> list[DueFirings]:
        """A finder for each enabled behaviour of the store and of the run's packs, in the order of their names."""
        finders, rules = [], self._rules()
        self._rules_seq = rules.seq if rules else 0
        registry = self._session.log.behaviors
        behaviors = [*map(Behavior, registry.rows())]
        for behavior in behaviors:
            if behavior.enabled and not registry.trusts(behavior.row):
                raise behavior.refusal()
        for loaded in rules.packs if rules else ():
            behaviors += [Behavior.of_pack(loaded, name) for name in loaded.pack.behaviors]
        for behavior in sorted(behaviors, key=lambda behavior: behavior.name):
            try:
                if behavior.enabled:
                    finders.append(DueFirings(behavior, self._session.warn))
            except InvalidError as error:  # the Bash port registers a behaviour without compiling all of it
                raise error.at(f"behaviour {behavior.name}") from None
        return finders

    def _round(self, finders: list[DueFirings], retry_failed: bool, may_fire: bool) -> bool:
        """Gather what is due, and fire it if `may_fire`. Returns whether another round may have work."""
        graph = self._session.projection.graph(self._run)
        cursors = [firings.handled_until(graph, f.behavior.name, f.behavior.definition) for f in finders]
        due = [
            (finder, item)
            for finder, handled in zip(finders, cursors, strict=True)
            for item in finder.gather(graph, handled, retry_failed)
        ]
        due = self._postponed.applied_to(due, finders, graph) if self._postponed else due
        self.quiesced = not due
        try:
            if due and not (may_fire and self._fire_all(graph, due)):
                return False
        finally:
            if due:
                self._session.log.sync(self._run)
        if due or any(handled < finder.ripe_until for finder, handled in zip(finders, cursors, strict=True)):
            moved = [(f.behavior.name, f.behavior.definition, f.ripe_until) for f in finders]
            firings.record_handled(self._session.projection.graph(self._run), moved)
        return bool(due)

    def _fire_all(self, graph: Graph, due: list[tuple[DueFirings, Due]]) -> bool:
        """Fire one round, and add up its outcomes. Returns False if a body ended the run, or the budget is reached."""
        from activegraph_cli.reactor.round import Round

        ctx = dumps(self._ctx | {marks.ROUND: self.rounds + 1 - self._rounds_before})
        round = Round(self._session, graph, ctx, self._pool, self._is_over_budget)
        round.fire_in_turn(due) if self._jobs == 1 else round.fire_side_by_side(due, self._jobs)
        self._warn_of_unpriced_calls(graph.seq)
        outcomes = round.outcomes
        fired = outcomes.total() - outcomes["stopped"]
        self.rounds += fired > 0
        self.fired += fired
        self.failed += outcomes["failed"]
        self.held += outcomes["held"]
        self.quiesced = outcomes["ended"] > 0
        return not (self.quiesced or self.budget)

    def _warn_of_unpriced_calls(self, since: int) -> None:
        """A body's own `llm` warns of that too, but nobody sees the stderr of a body that succeeds."""
        rules = self._session.rules.get(self._run.rid)
        if rules and "cost" in rules.limits:
            from activegraph_cli.log.usage import figures_in
            from activegraph_cli.write.budget import unpriced

            for event in self._session.log.events.read(self._run, since, types=("llm.responded",)):
                is_answer = "error" not in member_texts(event.payload)
                if (
                    is_answer
                    and figures_in(event.ctx).cost_usd is None
                    and label_of(event.payload) not in self._unpriced
                ):
                    self._unpriced.add(label_of(event.payload))
                    self._session.warn(unpriced(label_of(event.payload)))

    def _is_over_budget(self, write: Callable[[Draft], object]) -> bool:
        rules = self._session.rules.get(self._run.rid)
        # A budget that is set meanwhile is noticed by the next write, or else in the next round.
        if self.budget is None and rules and rules.limits:
            from activegraph_cli.write.budget import Budget

            self.budget = Budget(self._session, self._run).stop(write)
        return self.budget is not None

    def _pool(self) -> Workers:
        from activegraph_cli.reactor.workers import Workers

        self._workers = self._workers or Workers()
        return self._workers
