"""`score`: the eval command on a run as it is, with no change on trial."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import Error
from activegraph_cli.jsontext import compact
from activegraph_cli.trials.evaluation import Evaluation
from activegraph_cli.trials.forks import Forks
from activegraph_cli.trials.record import records_of
from activegraph_cli.write.lifecycle import require_live

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.trials.cases import Cases


def score(session: Session, run: Run, command: str, cases: Cases) -> list[str]:
    """The lines that the command printed, in the order of the cases."""
    log, forks, evaluation = session.log, Forks(session, run), Evaluation(cases.lines, None, lambda _: None)
    with log.lease(run, "trial"):
        require_live(session, run)
        unfinished = [record.value("fork") for record in records_of(log.events, run) if not record.is_complete]
        forks.end_all_but(unfinished[-1] if unfinished else None)
        with forks.scratch(run, log.events.head(run), "scoring") as fork:
            if fault := evaluation.fault(session, fork.id, command):
                raise Error(f"the eval command failed on the agent as it is: {fault}")
    return [compact(evaluation.results[case_id]) for case_id in cases.lines]
