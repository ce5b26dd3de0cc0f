"""Setting a run's limits. A script may tighten them, and only the operator may loosen them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from activegraph_cli.jsontext import dumps
from activegraph_cli.log.draft import Draft
from activegraph_cli.write.budget import Budget
from activegraph_cli.write.rules import is_recorded_step, rules_of
from activegraph_cli.write.run_writer import RunWriter
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from activegraph_cli.session import Session


def set_limits(session: Session, run_id: str, limits: dict[str, float], keep_others: bool) -> None:
    scope, run = Scope(session), session.log.runs.get(run_id)
    scope.require_no_body("set a budget")
    change = Budget(session, scope.visible_run(run_id)).change_to(limits, keep_others)
    if change and not is_recorded_step(session, run, change):
        # A resumed script sees the limits that it had then, but a new event replaces those that the run has now.
        now = rules_of(session, run).limits
        new = (now if keep_others else {}) | limits
        if loosened := [name for name, limit in now.items() if new.get(name, math.inf) > limit]:
            scope.require_operator(f"raise or drop the limit on {loosened[0]}")
        change = Draft("budget.set", dumps(new))
    if change:
        RunWriter(session, run).write_for_caller_now(change)
