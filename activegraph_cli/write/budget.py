"""A run's budget: limits on what it spends, which are events like the spending itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import UnauthorizedError
from activegraph_cli.graph.spending import MEASURES
from activegraph_cli.jsontext import dumps
from activegraph_cli.log.draft import Draft
from activegraph_cli.write.rules import rules_of
from activegraph_cli.write.run_writer import RunWriter

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

EXHAUSTED = "budget.exhausted"


def refusal(run_id: str, measure: str, result: dict[str, object] | None = None) -> UnauthorizedError:
    hint = f"`active-graph budget --run {run_id}` shows it, and --{measure} raises it"
    return UnauthorizedError(f"run {run_id} has reached its budget of {measure}", hint=hint, result=result)


class Budget:
    def __init__(self, session: Session, run: Run) -> None:
        self._session = session
        self._run = run
        self._rules = rules_of(session, run)

    def described(self) -> dict[str, object]:
        used = self._rules.spending.now()
        return {"run": self._run.id, "limits": self._rules.limits, "used": used, "reached": self._reached(MEASURES)}

    def set(self, limits: dict[str, float], keep_others: bool) -> None:
        if (limits := (self._rules.limits if keep_others else {}) | limits) != self._rules.limits:
            RunWriter(self._session, self._session.log.runs.get(self._run.id)).write_for_caller_now(
                Draft("budget.set", dumps(limits))
            )

    def stop(self, measures: Iterable[str] = MEASURES, wanted: dict[str, int] | None = None) -> str | None:
        """The measure that leaves no room, if any. The first stop under each setting of the budget is an event."""
        if not (reached := self._reached(measures, wanted)):
            return None
        measure, rules = reached[0], self._rules
        if self._session.log.events.last(self._run, (EXHAUSTED,)) < rules.budget_seq:
            payload = {"budget": measure, "limit": rules.limits[measure]}
            ctx = dumps({"used": rules.spending.now()})
            RunWriter(self._session, self._run).write_runtime_event(
                Draft(EXHAUSTED, dumps(payload), ctx=ctx, idem=f"budget:{rules.budget_count}")
            )
        return measure

    def require_room(self, events: int, calls: int) -> None:
        """A firing that has started may finish, so only what a call itself spends stops its calls."""
        measures = [] if self._session.firing_on(self._run) else ["events"]
        measures += ["calls", "tokens", "cost", "time"] if calls else []
        if measure := self.stop(measures, {"events": events, "calls": calls}):
            raise refusal(self._run.id, measure)

    def _reached(self, measures: Iterable[str], wanted: dict[str, int] | None = None) -> list[str]:
        limits = {name: self._rules.limits[name] for name in measures if name in self._rules.limits}
        used = self._rules.spending.now() if limits else {}
        return [name for name, limit in limits.items() if used[name] + ((wanted or {}).get(name, 1) - 1) >= limit]
