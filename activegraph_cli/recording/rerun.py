"""Making a recorded run again with today's code, in a scratch store."""

from __future__ import annotations

import subprocess
from bisect import bisect_left
from collections import defaultdict
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.db.database import new_database
from activegraph_cli.errors import InvalidError, UnauthorizedError
from activegraph_cli.graph import firings
from activegraph_cli.jsontext import fields_in, member_texts
from activegraph_cli.log import marks, validate
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import LABEL_FIELDS, PROPOSED, RESPONSES, STEP_KEY_PREFIX
from activegraph_cli.log.spool import Spool
from activegraph_cli.reactor.reactor import Reactor
from activegraph_cli.resume.backfill import filler_for, redraft, without_id
from activegraph_cli.resume.exec import run_script, variables_for
from activegraph_cli.resume.history import marks_of
from activegraph_cli.resume.replaying import Replaying, lay_out
from activegraph_cli.settings import MAX_JOBS
from activegraph_cli.write import lifecycle
from activegraph_cli.write.policy.patches import drafts_in
from activegraph_cli.write.run_writer import RunWriter
from activegraph_cli.write.scope import REPLAY

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.recording.effective_run import EffectiveRun, Step
    from activegraph_cli.recording.packs import TodaysPacks
    from activegraph_cli.session import Session


class Rerun:
    """The new run of one check.

    `fed` maps the seqs of the events that it took from the recording to their recorded steps.
    `excused` are the recorded seqs that the script is not expected to write. Without `in_order`, its steps overlapped.
    """

    def __init__(
        self, session: Session, recorded: Run, effective: EffectiveRun, run_id: str | None, packs: TodaysPacks
    ) -> None:
        self._packs = packs
        self._session = session
        self._recorded = recorded
        self._effective = effective
        self.run = lifecycle.start(session, *session.log.runs.labels(recorded), run_id)
        self.fed: dict[int, Step] = {}
        self.excused: set[int] = set()
        self.refusals: dict[int, str] = {}
        self.script_status = 0
        self.in_order = True
        self._ids: dict[str, str] = {}
        self._seqs: dict[int, int] = {}

    def make(self, script: list[str], ignored_paths: Sequence[str], live: bool) -> None:
        """With `live`, calls that are not recorded are made."""
        session, run, outer = self._session, self.run, self._session.environment
        self._packs.load_unrecorded(run, self._effective)
        path = layout.attempt_path(session.folder, run.id, REPLAY)
        with new_database(path) as database:
            lay_out(database, self._recorded, ignored_paths)
        attempt = Replaying(session, path, run)
        self._prepare(attempt, bool(script), keeps_seqs=not live)
        variables = variables_for(session, run, REPLAY) | ({} if live else {"AG_OFFLINE": "1"})
        variables |= {"AG_MODEL": session.settings.model or self._effective.model}
        if script:
            attempt.backfill.write_due()
            self.script_status = run_script(script, variables, session.warn, subprocess.DEVNULL)
            self.in_order = not attempt.steps_overlapped()
        else:
            session.begin(variables, session.caller, session.folder)
            self._feed(attempt)
            session.begin(outer, session.caller, session.folder)
        placed = attempt.backfill.placed().items()
        self.fed |= {new: self._effective.all[old - 1] for new, old in placed if old in self.excused}
        self._end_as_recorded(bool(script))

    def _prepare(self, attempt: Replaying, by_script: bool, keeps_seqs: bool) -> None:
        effective = self._effective
        answered = [(call, effective.all[call.seq - 1].event.payload) for call in effective.calls if call.response_seq]
        attempt.add_answers(answered)
        attempt.backfill.add((filler_for(effective.all[seq - 1].event), keeps_seqs, None) for seq in effective.ignored)
        attempt.backfill.add(
            (
                (event, by_seq and keeps_seqs, request)
                for event, by_seq, request in self._not_written_by_script(by_script)
            )
        )
        # A gate's calls come just before the write that it judges, so today's gate is served from them.
        seqs = (effective.by_gates | (effective.by_operator if by_script else set())) - self.excused
        self.excused |= seqs
        others = (event for event, _ in effective.steps if event.seq in seqs)
        attempt.backfill.add((self._packs.restated(event), True, None) for event in others)
        ids = [
            (event.seq, without_id(event.payload), str(object_id))
            for event, firing in effective.steps
            if event.type == "object.created" and not firing and event.seq not in self.excused
            if validate.is_text(object_id := fields_in(event.payload).get("id"))
        ]
        attempt.add_ids(ids)

    def _not_written_by_script(self, by_script: bool) -> Iterator[tuple[Stored, bool, int | None]]:
        effective = self._effective
        served: dict[tuple[str, bytes], list[int]] = defaultdict(list)
        for call in effective.calls:
            served[call.fire_key, call.hash].append(call.seq)
        for event, firing in effective.steps:
            if by_script and event.seq in effective.left:
                self.excused.add(event.seq)
                # Its key would pass for that of a step which today's script adds.
                yield event._replace(idem=None) if (event.idem or "").startswith(STEP_KEY_PREFIX) else event, True, None
            elif (by_script or firing) and (outer := effective.inner.get(event.seq)):
                if not firing or event.type in LABEL_FIELDS:  # the others join the body's output
                    self.excused.add(event.seq)
                # What an ignored try wrote, the next one did not repeat.
                tries = served[outer.fire_key, outer.hash]
                at = bisect_left(tries, outer.seq)
                yield event, outer.seq in effective.ignored and not firing, tries[at] if at < len(tries) else None

    def _feed(self, attempt: Replaying) -> None:
        session, reacted_in = self._session, None
        writer, placed_by_seq = RunWriter(session, self.run), self._effective.ignored | self._effective.by_gates
        for step in self._effective.all:
            event = step.event
            if step.firing and event.type == "behavior.started":
                found = marks_of(event)
                if reacted_in != (reacted_in := found.number(marks.REACT)):
                    self._react(step, found.number(marks.MAX_ROUNDS), min(found.number(marks.JOBS), MAX_JOBS) or 1)
            elif not (step.firing or event.seq in placed_by_seq or event.type.startswith("run.")):
                if session.log.runs.status(self.run) != "live":
                    return
                attempt.backfill.write_due()
                self._feed_one(writer, step)
                reacted_in = None

    def _react(self, first: Step, max_rounds: int, jobs: int) -> None:
        session = self._session
        # A react that was cut short is recorded as two, and the first has done the work of both.
        has_fired = firings.state_of(session.projection.graph(self.run), first.scope) is not None
        if (not has_fired or max_rounds == 0) and session.log.runs.status(self.run) == "live":
            Reactor(session, self.run, jobs).react(max_rounds or session.settings.react_max_rounds, retry_failed=False)

    def _feed_one(self, writer: RunWriter, step: Step) -> None:
        """An input meets today's policies. One that they refuse or hold is missing from the replay."""
        event, cause = self._packs.restated(step.event), self._seqs.get(step.event.caused_by or 0)
        draft, old_id = redraft(self._session, self.run, self._recorded, event, self._ids, cause)
        draft.payload = self._session.settings.redacted(draft.payload)
        spool, is_call = Spool(self._session.folder, [draft]), marks.CALL in marks_of(event)
        try:
            if event.type == PROPOSED:
                spool, is_call = self._as_first_sent(draft)
            if event.seq in self._effective.approved or event.type in RESPONSES:
                receipt = writer.write_unjudged(spool, durable=False)
            else:
                receipt = writer.write_judged(spool, durable=False, is_call=is_call)
        except (InvalidError, UnauthorizedError) as refusal:
            self.refusals[event.seq] = refusal.message
            return
        self._seqs[event.seq] = receipt.seq or 0
        if receipt.seq and not receipt.held and event.type != PROPOSED:
            self.fed[receipt.seq] = step
        if old_id and receipt.id and receipt.id != old_id:
            self._ids[old_id] = receipt.id

    def _as_first_sent(self, proposal: Draft) -> tuple[Spool, bool]:
        """The write that was held, and whether it was a call."""
        fields = member_texts(proposal.payload)
        drafts = drafts_in(fields, self._session.settings)
        for draft in drafts:
            draft.caused_by = draft.caused_by or proposal.caused_by
        request = [Draft(PROPOSED, f'{{"reason":{fields.get("reason", "null")}}}')] if "asked" in fields else []
        return Spool(self._session.folder, [*request, *drafts]), "call" in fields

    def _end_as_recorded(self, by_script: bool) -> None:
        ending = self._effective.ending
        if ending and not self._effective.all[-1].firing and self._session.log.runs.status(self.run) == "live":
            status = fields_in(ending.payload)["status"]
            if not by_script or (status == "done") == (self.script_status == 0):
                lifecycle.end(self._session, self.run, lifecycle.ending(status))
