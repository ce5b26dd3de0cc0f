"""A trial's forks. The candidate holds the change and the scores; each run of a command gets a fork of its own."""

from __future__ import annotations

import json
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError, NotFoundError
from activegraph_cli.graph.spending import spent_by
from activegraph_cli.jsontext import dumps
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import CHARGED, TRIAL_SCORED
from activegraph_cli.log.spool import Spool
from activegraph_cli.write import lifecycle
from activegraph_cli.write.budget import EXHAUSTED, Budget, refusal
from activegraph_cli.write.run_writer import RunWriter

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

ARMS = ("baseline", "candidate")
_SCORES_PER_EVENT = 1000


class Forks:
    """Makes and ends the forks of one run's trials.

    Use it under the parent's lease, since it assumes that any live fork with its tag was left by a killed trial.
    """

    def __init__(self, session: Session, parent: Run) -> None:
        self._session = session
        self._parent = parent
        self._tag = f"trial-of:{parent.id}"

    def of(self, run: Run, seq: int, goal: str) -> Run:
        return lifecycle.fork(self._session, run.id, seq, goal, dumps(["trial", self._tag]), close_parent=False)

    @contextmanager
    def scratch(self, run: Run, seq: int, goal: str) -> Iterator[Run]:
        """A fork for one command, so that what it writes reaches neither a later command nor the parent.

        It may spend what the parent has left. If that runs out, the command's outcome is void, and this raises.
        """
        self.require_budget()
        fork, status = self.of(run, seq, goal), "failed"
        try:
            if limits := Budget(self._session, fork).limits_within(Budget(self._session, self._parent)):
                RunWriter(self._session, fork).write_runtime_event(limits)
            yield fork
            status = "done"
        finally:
            self.end(fork, status)
            if self.has_run_out(fork):
                self.require_budget()

    def require_budget(self) -> None:
        session, parent = self._session, self._parent
        if measure := Budget(session, parent).stop(RunWriter(session, parent).write_runtime_event):
            raise refusal(parent.id, measure)

    def has_run_out(self, fork: Run) -> bool:
        """Whether the budget has refused something on this fork."""
        return self._session.log.events.last(fork, (EXHAUSTED,)) > fork.own.after

    def end(self, fork: Run, status: str) -> None:
        """Charge the parent with what the fork has spent, and end the fork."""
        session = self._session
        with suppress(InvalidError, NotFoundError):  # a command may have ended the parent
            if spent := spent_by(session.log, fork):
                charge = Draft(CHARGED, dumps({"fork": fork.id, **spent}), idem=f"charged:{fork.id}")
                RunWriter(session, self._parent).write_unjudged(Spool(session.folder, [charge]))
        with suppress(InvalidError, NotFoundError):  # or the fork
            lifecycle.end(session, fork, lifecycle.ending(status))

    def end_all_but(self, kept_id: str | None) -> None:
        runs = self._session.log.runs
        for run_id in [str(summary["run"]) for summary in runs.summaries("live", self._tag)]:
            if run_id != kept_id:
                self.end(runs.get(run_id), "failed")


class Scores:
    """A trial's scores, by arm and by case. They are stored on the candidate fork, so that a trial can resume."""

    def __init__(self, session: Session, fork: Run) -> None:
        self.by_arm: dict[str, dict[str, float]] = {arm: {} for arm in ARMS}
        self._session = session
        self._fork = fork
        for event in session.log.events.read(fork, fork.own.after, types=(TRIAL_SCORED,)):
            fields = json.loads(event.payload)
            self.by_arm[fields["arm"]] |= fields["scores"]

    def add(self, arm: str, scores: dict[str, float]) -> None:
        session, listed = self._session, list(scores.items())
        pages = (dict(listed[n : n + _SCORES_PER_EVENT]) for n in range(0, len(listed), _SCORES_PER_EVENT))
        drafts = (Draft(TRIAL_SCORED, session.settings.redacted(dumps({"arm": arm, "scores": page}))) for page in pages)
        RunWriter(session, self._fork).write_unjudged(Spool(session.folder, drafts))
        self.by_arm[arm] |= scores
