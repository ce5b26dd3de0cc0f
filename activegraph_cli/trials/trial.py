"""One trial: its gates in order, its promotion, and its record."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from activegraph_cli.branches.promote import promote
from activegraph_cli.errors import Error, HeldError, InvalidError, NotFoundError, UnauthorizedError
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import dumps, member_texts
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import GRAPH_TYPES, PROMOTED, TRIAL_COMPLETED, TRIAL_SCORED, TRIAL_STARTED
from activegraph_cli.trials import statistics
from activegraph_cli.trials.evaluation import Evaluation, ScoreError, gate_fault
from activegraph_cli.trials.forks import ARMS, Forks, Scores
from activegraph_cli.trials.record import looks_at, records_of
from activegraph_cli.write.lifecycle import require_live
from activegraph_cli.write.run_writer import RunWriter
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from activegraph_cli.graph.changes import Fields
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.trials.cases import Cases
    from activegraph_cli.trials.change import TrialChange
    from activegraph_cli.trials.evaluation import Limits
    from activegraph_cli.trials.record import TrialRecord

# A baseline is the same for as long as there is no event of these types.
_BASELINE_TYPES = (*GRAPH_TYPES, PROMOTED, "pack.enabled", "pack.disabled")


@dataclass(frozen=True)
class TrialTerms:
    """Everything that decides a trial's verdict, apart from the baseline."""

    change: TrialChange
    command: str
    cases: Cases
    holdout: Cases
    gates: dict[str, str]
    allowed: list[str]
    rule: str
    alpha: float
    seed: int
    probes: int
    limits: Limits

    @property
    def digest(self) -> str:
        parts = {**vars(self), "change": self.change.digest, "cases": self.cases.digest, "holdout": self.holdout.digest}
        return sha3(dumps(parts).encode()).hex()[:32]


class _TrialOver(Exception):
    """Raised when a trial has its verdict, with the fields of its `trial.completed`."""

    def __init__(self, verdict: str, gate: str, reason: str, **more: object) -> None:
        self.fields = {"verdict": verdict, "gate": gate, "reason": reason, **more}


def run_trial(session: Session, run: Run, terms: TrialTerms, label: str, again: bool) -> Fields:
    """Run or resume a trial, or answer from the record of an earlier one with the same terms and baseline."""
    events, attempt = session.log.events, Scope(session).attempt_on(run)
    with session.log.lease(run, "trial"):
        require_live(session, run)
        records, baseline_seq = records_of(events, run), events.last(run, _BASELINE_TYPES)
        alike = [record for record in records if record.value("request") == terms.digest]
        # A resumed script that has come to a trial of its own.
        own = next((record for record in alike if attempt and record.first_seq == attempt.horizon() + 1), None)
        earlier = own or next((r for r in reversed(alike) if _has_baseline(session, run, r, baseline_seq)), None)
        if attempt and own:
            attempt.move_to(own.last_seq)
        if earlier and earlier.is_complete and (own or (not again and _still_stands(earlier))):
            return earlier.described() | {"run": run.id} | ({} if own else {"from_record": True})
        terms.cases.require_apart(session, terms.holdout)
        Forks(session, run).require_budget()
        trial = _Trial(session, run, terms, records, earlier if earlier and not earlier.is_complete else None)
        trial.make(label, baseline_seq)
        return next(r for r in records_of(events, run) if r.value("trial") == trial.id).described() | {"run": run.id}


def _has_baseline(session: Session, run: Run, record: TrialRecord, baseline_seq: int) -> bool:
    """Whether an earlier trial had today's baseline.

    One that was cut short just after its promotion counts too, although that promotion has moved the baseline.
    """
    if record.value("baseline_seq") == baseline_seq or record.is_complete:
        return bool(record.value("baseline_seq") == baseline_seq)
    markers = session.log.events.read(run, record.last_seq, types=(PROMOTED,))
    return any(member_texts(marker.payload).get("fork") == record.fields.get("fork") for marker in markers)


def _still_stands(record: TrialRecord) -> bool:
    """Whether an earlier verdict can answer for a new trial.

    A rejection can, unless the eval command was at fault. So can "held", since its patch has the answer.
    """
    return record.value("verdict") in ("rejected", "held") and not record.value("baseline_fails")


class _Trial:
    """A trial in progress."""

    def __init__(
        self, session: Session, run: Run, terms: TrialTerms, records: list[TrialRecord], resumed: TrialRecord | None
    ) -> None:
        self.id: str = resumed.value("trial") if resumed else f"t{len(records) + 1}"
        self._session = session
        self._run = run
        self._terms = terms
        self._resumed = resumed
        self._forks = Forks(session, run)
        self._look = looks_at(terms.holdout, records) + 1
        self._figures: dict[str, Any] = {"in_sample": None, "held_out": None}
        self._gate = "static"

    def make(self, label: str, baseline_seq: int) -> None:
        status, static_fault = "failed", self._open(label, baseline_seq)
        try:
            self._decide(static_fault)
        except _TrialOver as stopped:
            self._write(TRIAL_COMPLETED, stopped.fields | self._figures)
            status = "done"
        except ScoreError as error:  # its other scores are in doubt too, so the next try starts afresh
            self._write(TRIAL_COMPLETED, {"verdict": "error", "gate": self._gate, "reason": error.message})
            raise
        finally:
            self._forks.end(self._fork, status)

    def _open(self, label: str, baseline_seq: int) -> str | None:
        """Make the candidate fork, or find that of a killed trial.

        Returns why the change cannot be applied, or None.
        """
        session, terms, old, fault = self._session, self._terms, None, None
        with suppress(NotFoundError):
            old = session.log.runs.get(str(self._resumed.value("fork"))) if self._resumed else None
        scores = Scores(session, old).by_arm if old else {}
        # A candidate with scores has passed the static gate. One that we only inherited may still be in use.
        is_ours = old and next(iter(old.ancestors), None) == self._run.rid and session.log.runs.status(old) == "live"
        kept = old if is_ours and any(scores.values()) else None
        self._forks.end_all_but(kept.id if kept else None)
        self._fork = kept or self._forks.of(
            self._run, session.log.events.head(self._run), f"trial {self.id}: the change"
        )
        if not kept:
            fault = terms.change.apply(self._fork, terms.allowed)
        first_score = next(session.log.events.read(self._fork, self._fork.own.after, types=(TRIAL_SCORED,)), None)
        changed_seq = first_score.seq - 1 if first_score else session.log.events.head(self._fork)
        self._origins = {"baseline": (self._run, self._fork.own.after), "candidate": (self._fork, changed_seq)}
        self._scores = Scores(session, self._fork)
        if not kept:
            for arm in filter(scores.get, ARMS):
                self._scores.add(arm, scores[arm])
            described = {"label": label, "fork": self._fork.id, "baseline_seq": baseline_seq, "rule": terms.rule}
            marks = {"eval": terms.command, "request": terms.digest, "sketch": terms.holdout.sketch}
            self._write(TRIAL_STARTED, described | {"author": terms.change.author} | terms.change.described() | marks)
        return fault

    def _decide(self, static_fault: str | None) -> None:
        """Take the change through each gate in order. It never returns: the verdict is raised as `_TrialOver`."""
        terms = self._terms
        if static_fault:
            raise _TrialOver("rejected", self._gate, static_fault)
        for name, command in terms.gates.items():
            with self._forks.scratch(*self._origins["candidate"], f"trial {self.id}: the gate {name}") as fork:
                fault = gate_fault(self._session, fork.id, command, "".join(f"{line}\n" for line in terms.change.lines))
            if fault:
                raise _TrialOver("rejected", self._gate, f"the gate {name} refuses it: {fault}", refused_by=name)
        self._probe()
        self._measure("in-sample", terms.cases, None)
        level = statistics.alpha_for(self._look, terms.alpha)
        self._measure("held-out", terms.holdout, level if terms.rule == "significant" else None)
        self._promote()

    def _probe(self) -> None:
        self._gate, terms = "sandbox", self._terms
        probes = dict(list(terms.cases.lines.items())[: terms.probes])
        if fault := self._score("candidate", probes, terms.limits):
            if fault.startswith("exit status") and self._fails_too(probes):
                raise _TrialOver(
                    "rejected",
                    self._gate,
                    f"the eval command fails, also on the baseline: {fault}",
                    baseline_fails=True,
                )
            raise _TrialOver("rejected", self._gate, f"the eval command fails on the candidate: {fault}")

    def _fails_too(self, probes: dict[str, str]) -> bool:
        return self._score("baseline", probes, self._terms.limits) is not None

    def _measure(self, gate: str, cases: Cases, level: float | None) -> None:
        self._gate, terms = gate, self._terms
        for arm in ARMS:
            if fault := self._score(arm, cases.lines, None):
                hint = "the same command goes on from there"
                raise Error(f"trial {self.id}: the eval command failed on the {arm}, {gate}: {fault}", hint=hint)
        ids = sorted(cases.lines)
        baseline, candidate = ([self._scores.by_arm[arm][case_id] for case_id in ids] for arm in ARMS)
        figures = statistics.compare(baseline, candidate, terms.seed, level or terms.alpha)
        if gate == "held-out":
            alpha = statistics.alpha_for(self._look, terms.alpha)
            figures |= {"look": self._look, "alpha": alpha, "significant": not statistics.shortfall(figures, alpha)}
        self._figures[gate.replace("-", "_")] = figures
        if reason := statistics.shortfall(figures, level):
            raise _TrialOver("rejected", gate, reason)

    def _score(self, arm: str, lines: dict[str, str], limits: Limits | None) -> str | None:
        """Score the cases that this arm has no score for yet. Returns how the command failed, or None."""
        known = self._scores.by_arm[arm]
        if not (unscored := {case_id: line for case_id, line in lines.items() if case_id not in known}):
            return None

        def record(scores: dict[str, float]) -> None:
            if not self._forks.has_run_out(fork):  # a command may take a refused call for a poor answer
                self._scores.add(arm, scores)
            self._session.caller.progress(len(known), len(self._terms.cases.lines) + len(self._terms.holdout.lines))

        with self._forks.scratch(*self._origins[arm], f"trial {self.id}: the {arm}, {self._gate}") as fork:
            return Evaluation(unscored, limits, record).fault(self._session, fork.id, self._terms.command)

    def _promote(self) -> None:
        change, figures = self._terms.change, self._figures["held_out"]
        gain = "the held-out mean went from {baseline:.4g} to {candidate:.4g}, p = {p:.3g}".format_map(figures)
        try:
            promote(self._session, self._fork.id, actor=change.author, also=change.beyond_the_graph(self._fork))
        except HeldError as held:
            raise _TrialOver("held", "promotion", f"{gain}; {held}", patch=(held.result or {}).get("patch")) from None
        except Error as error:
            if not isinstance(error, (InvalidError, UnauthorizedError)) and "conflicts" not in (error.result or {}):
                raise
            raise _TrialOver("rejected", "promotion", error.message) from None
        raise _TrialOver("promoted", "held-out", gain)

    def _write(self, type: str, fields: Fields) -> None:
        key = f"trial:{self._fork.id}:{type}"
        RunWriter(self._session, self._run).write_for_caller_now(
            Draft(type, dumps({"trial": self.id} | fields), idem=key)
        )
