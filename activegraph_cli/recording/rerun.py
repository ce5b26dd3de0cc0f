"""Making a recorded run again with today's code, in a scratch store."""

from __future__ import annotations

import subprocess
from bisect import bisect_left
from collections import defaultdict
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError, UnauthorizedError
from activegraph_cli.graph import firings
from activegraph_cli.jsontext import member_texts
from activegraph_cli.log import validate
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import LABEL_FIELDS, PROPOSED, RESPONSES, STEP_KEY_PREFIX
from activegraph_cli.log.spool import Spool
from activegraph_cli.reactor.reactor import MAX_JOBS, Reactor
from activegraph_cli.resume.attempt import Attempt, path_of
from activegraph_cli.resume.backfill import add_stand_ins, filler_for, placed_stand_ins
from activegraph_cli.resume.call import CALL_MARK
from activegraph_cli.resume.exec import run_script, variables_for
from activegraph_cli.resume.history import add_answers, fields_in, new_attempt, whole_in
from activegraph_cli.resume.redraft import redraft, without_id
from activegraph_cli.write import lifecycle
from activegraph_cli.write.policy.patches import drafts_in
from activegraph_cli.write.run_writer import RunWriter

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.recording.effective_run import EffectiveRun, Step
    from activegraph_cli.recording.packs import TodaysPacks
    from activegraph_cli.session import Session

_ATTEMPT = "replay"


class Rerun:
    """
    `fed` maps the seqs of the events that it took from the recording to their entries.
    `excused` are the recorded seqs that the script is not expected to write. Without `in_order`, its steps overlapped.
    """

    def __init__(
        self, session: Session, recorded: Run, story: EffectiveRun, run_id: str | None, packs: TodaysPacks
    ) -> None:
        self._packs = packs
        self._session = session
        self._recorded = recorded
        self._story = story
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
        self._packs.load_unrecorded(run, self._story)
        path, mode = path_of(session.folder, run.id, _ATTEMPT), "update" if live else "check"
        with new_attempt(session, path, 2, self._recorded, mode, ignored_paths) as attempt:
            self._prepare(attempt, bool(script))
            variables = variables_for(session, run, _ATTEMPT) | ({} if live else {"AG_OFFLINE": "1"})
            variables |= {"AG_MODEL": session.settings.model or self._story.model}
            if script:
                Attempt(session, path, run).fill_gaps()
                self.script_status = run_script(script, variables, session.warn, subprocess.DEVNULL)
                self.in_order = not attempt.steps_overlapped()
            else:
                session.begin(variables, session.caller, session.folder)
                self._feed()
                session.begin(outer, session.caller, session.folder)
            placed = placed_stand_ins(attempt).items()
            self.fed |= {new: self._story.all[old - 1] for new, old in placed if old in self.excused}
        self._end_as_recorded(bool(script))

    def _prepare(self, attempt: Attempt, by_script: bool) -> None:
        story = self._story
        answered = [(call, story.all[call.seq - 1].event.payload) for call in story.calls if call.response_seq]
        add_answers(attempt, [(call, attempt.identity(text), call.ok and not call.attempt) for call, text in answered])
        keeps_seqs = attempt.mode == "check"  # an update closes the gaps
        add_stand_ins(attempt, ((filler_for(story.all[seq - 1].event), keeps_seqs, None) for seq in story.ignored))
        add_stand_ins(
            attempt, ((event, by_seq and keeps_seqs, request) for event, by_seq, request in self._stand_ins(by_script))
        )
        # A gate's calls come just before the write that it judges, so today's gate is served from them.
        seqs = (story.by_gates | (story.by_operator if by_script else set())) - self.excused
        self.excused |= seqs
        others = (event for event, _ in story.entries if event.seq in seqs)
        add_stand_ins(attempt, ((self._packs.restated(event), True, None) for event in others))
        ids = [
            (event.seq, attempt.identity(without_id(event.payload)), object_id)
            for event, firing in story.entries
            if event.type == "object.created" and not firing and event.seq not in self.excused
            if validate.is_text(object_id := fields_in(event.payload).get("id"))
        ]
        with attempt as database:
            database.run_many("INSERT INTO ids VALUES (?, ?, ?)", ids)

    def _stand_ins(self, by_script: bool) -> Iterator[tuple[Stored, bool, int | None]]:
        story = self._story
        served: dict[tuple[str, bytes], list[int]] = defaultdict(list)
        for call in story.calls:
            served[call.scope, call.hash].append(call.seq)
        for event, firing in story.entries:
            if by_script and event.seq in story.left:
                self.excused.add(event.seq)
                # Its key would pass for that of a step which today's script adds.
                yield event._replace(idem=None) if (event.idem or "").startswith(STEP_KEY_PREFIX) else event, True, None
            elif (by_script or firing) and (outer := story.inner.get(event.seq)):
                if not firing or event.type in LABEL_FIELDS:  # the others join the body's output
                    self.excused.add(event.seq)
                # What an ignored try wrote, the next one did not repeat.
                tries = served[outer.scope, outer.hash]
                at = bisect_left(tries, outer.seq)
                yield event, outer.seq in story.ignored and not firing, tries[at] if at < len(tries) else None

    def _feed(self) -> None:
        session, reacted_in = self._session, None
        writer, placed_by_seq = RunWriter(session, self.run), self._story.ignored | self._story.by_gates
        for entry in self._story.all:
            event = entry.event
            if entry.firing and event.type == "behavior.started":
                ctx = fields_in(event.ctx)
                if reacted_in != (reacted_in := ctx.get("react", "")):
                    self._react(entry, whole_in(ctx, "max_rounds"), min(whole_in(ctx, "jobs"), MAX_JOBS) or 1)
            elif not (entry.firing or event.seq in placed_by_seq or event.type.startswith("run.")):
                if session.log.runs.status(self.run) != "live":
                    return
                writer.fill_gaps()
                self._feed_one(writer, entry)
                reacted_in = None

    def _react(self, first: Step, max_rounds: int, jobs: int) -> None:
        session = self._session
        # A react that was cut short is recorded as two, and the first has done the work of both.
        has_fired = firings.state_of(session.projection.graph(self.run), first.scope) is not None
        if (not has_fired or max_rounds == 0) and session.log.runs.status(self.run) == "live":
            Reactor(session, self.run, jobs).react(max_rounds or session.settings.react_max_rounds, retry_failed=False)

    def _feed_one(self, writer: RunWriter, entry: Step) -> None:
        """An input meets today's policies. One that they refuse or hold is missing from the replay."""
        event, cause = self._packs.restated(entry.event), self._seqs.get(entry.event.caused_by or 0)
        draft, old_id = redraft(self._session, self.run, self._recorded, event, self._ids, cause)
        draft.payload = self._session.settings.redacted(draft.payload)
        spool, is_call = Spool(self._session.folder, [draft]), CALL_MARK in fields_in(event.ctx)
        try:
            if event.type == PROPOSED:
                spool, is_call = self._as_first_sent(draft)
            if event.seq in self._story.approved or event.type in RESPONSES:
                receipt = writer.write_unjudged(spool, durable=False)
            else:
                receipt = writer.write_judged(spool, durable=False, is_call=is_call)
        except (InvalidError, UnauthorizedError) as refusal:
            self.refusals[event.seq] = refusal.message
            return
        self._seqs[event.seq] = receipt.seq or 0
        if receipt.seq and not receipt.held and event.type != PROPOSED:
            self.fed[receipt.seq] = entry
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
        ending = self._story.ending
        if ending and not self._story.all[-1].firing and self._session.log.runs.status(self.run) == "live":
            status = fields_in(ending.payload)["status"]
            if not by_script or (status == "done") == (self.script_status == 0):
                lifecycle.end(self._session, self.run, lifecycle.ending(status))
