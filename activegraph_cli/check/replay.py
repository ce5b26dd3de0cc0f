"""Making a recorded run again with today's code, in a scratch store."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from typing import TYPE_CHECKING

from activegraph_cli.check import replaying
from activegraph_cli.check.backfill import filler_for, without_id
from activegraph_cli.check.feed import Feed
from activegraph_cli.db import layout
from activegraph_cli.jsontext import fields_in
from activegraph_cli.log import validate
from activegraph_cli.log.model import LABEL_FIELDS, REQUESTS, STEP_KEY_PREFIX
from activegraph_cli.resume.exec import upstreams_of, variables_for
from activegraph_cli.steps.notes import changing_notes, notes_of
from activegraph_cli.steps.overlap import Sections
from activegraph_cli.write import lifecycle
from activegraph_cli.write.scope import REPLAY

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.check.effective_run import EffectiveRun, Step
    from activegraph_cli.check.packs import TodaysPacks
    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.identity import Identity

_OFFLINE = {"AG_OFFLINE": "1"}


class Rerun:
    """The new run of one check. Call `prepare`, then run a script with `variables` or call `feed`, and then `finish`.

    `fed` maps the seqs of the events that it took from the recording to their recorded steps. `excused` are the
    recorded seqs that the script is not expected to write. `refusals` say why an event could not be fed.
    `upstreams` are those of its gateway, if the recording or the check wants one.
    """

    def __init__(
        self,
        session: Session,
        run: Run,
        recorded: Run,
        effective: EffectiveRun,
        identity: Identity,
        is_update: bool,
        upstreams: dict[str, str],
    ) -> None:
        self.run = run
        self.fed: dict[int, Step] = {}
        self.excused: set[int] = set()
        self.refusals: dict[int, str] = {}
        self._session = session
        self._effective = effective
        self._is_update = is_update
        with changing_notes(session, run) as self._notes:
            kept = notes_of(session.log, recorded)
            self._notes.masks, self._notes.folders = identity.masks, identity.folders
            self._notes.upstreams, self._notes.keys, self._notes.handshakes = kept.upstreams, kept.keys, kept.handshakes
            if upstreams:
                from activegraph_cli.gateway.upstreams import note_upstreams

                note_upstreams(self._notes, upstreams, session.environment)
        self.upstreams = upstreams_of(self._notes, upstreams)
        replaying.create(
            path := layout.attempt_path(session.folder, run.id, REPLAY), run, recorded, identity, is_update
        )
        self.attempt = replaying.Replaying(session, path, run)

    @property
    def variables(self) -> dict[str, str]:
        session = self._session
        own = {"AG_MODEL": session.settings.model or self._effective.model} | ({} if self._is_update else _OFFLINE)
        if self.upstreams and not self._is_update:
            from activegraph_cli.gateway.upstreams import placeholder_keys

            own |= placeholder_keys(self._notes.keys, session.environment)
        return variables_for(session, self.run, REPLAY) | own

    def prepare(self, packs: TodaysPacks, by_script: bool) -> None:
        """Tell the attempt what to serve and what to backfill."""
        effective, attempt = self._effective, self.attempt
        packs.load_unrecorded(self.run, effective)
        answered = (call for call in effective.calls if call.response_seq and not call.is_by_gate)
        attempt.add_answers((call, effective.event(call.seq).payload) for call in answered)
        attempt.add_clocks(effective.clocks)
        keeps_seqs = not self._is_update  # an update closes the gaps
        attempt.backfill.add((filler_for(effective.event(seq)), keeps_seqs, None) for seq in effective.ignored)
        attempt.backfill.add((e, by_seq and keeps_seqs, call) for e, by_seq, call in self._not_written(by_script))
        if by_script:
            self._prepare_for_script()
        # A gate's calls come just before the write that it judges, so today's gate is served from them.
        seqs = (effective.by_gates | (effective.by_operator if by_script else set())) - self.excused
        self.excused |= seqs
        attempt.backfill.add((packs.restated(e), True, None) for e, _ in effective.steps if e.seq in seqs)
        if by_script:
            attempt.add_ids(
                (event.seq, without_id(event.payload), str(object_id))
                for event, firing in effective.steps
                if event.type == "object.created" and not firing and event.seq not in self.excused
                if validate.is_text(object_id := fields_in(event.payload).get("id"))
            )
        attempt.backfill.write_due()

    def feed(self, packs: TodaysPacks) -> None:
        """Without a script, feed the recorded inputs to today's behaviours."""
        session, outer = self._session, self._session.environment
        session.begin(self.variables, session.caller, session.folder)
        try:
            Feed(session, self.attempt, self._effective, packs, self.fed, self.refusals).feed_all()
        finally:
            session.begin(outer, session.caller, session.folder)

    def finish(self, script_status: int | None) -> None:
        """End the run as the recorded one ended, unless its script says otherwise."""
        effective, ending = self._effective, self._effective.ending
        placed = self.attempt.backfill.placed().items()
        self.excused |= {old for _, old in placed if old in effective.from_outside}
        self.fed |= {new: effective.all[old - 1] for new, old in placed if old in self.excused}
        if ending and not effective.all[-1].firing and self._session.log.runs.status(self.run) == "live":
            status = fields_in(ending.payload)["status"]
            if script_status is None or (status == "done") == (script_status == 0):
                lifecycle.end(self._session, self.run, lifecycle.ending(status))

    def _prepare_for_script(self) -> None:
        effective, backfill, last_attempt = self._effective, self.attempt.backfill, self._effective.last_attempt
        for proposal, events in effective.settlements:
            if events[0].seq in effective.by_operator and events[0].seq not in self.excused:
                between = range(proposal.seq + 1, events[0].seq)
                dropped = effective.ignored | effective.left if self._is_update else set()
                gap = sum(seq not in dropped for seq in between) if dropped else len(between)
                backfill.add_settlement(events, proposal, gap, is_before_last=events[0].seq < last_attempt)
                self.excused.update(event.seq for event in events)
        backfill.add_outside([effective.event(seq) for seq in sorted(effective.from_outside - self.excused)])
        sections, spans = Sections(), effective.spans.get("", [])
        sections.add(spans)
        self.attempt.pacing.add(spans, sections, self._identity_of_emit)

    def _identity_of_emit(self, seq: int) -> bytes:
        event = self._effective.event(seq)
        payload = without_id(event.payload) if event.type == "object.created" else event.payload
        return b"" if event.type in REQUESTS else self.attempt.identity.in_check(payload)

    def _not_written(self, by_script: bool) -> Iterator[tuple[Stored, bool, int | None]]:
        """What only an earlier attempt wrote, and what calls' commands wrote, in the form that `Backfill.add` takes."""
        effective = self._effective
        served: dict[tuple[str, bytes], list[int]] = defaultdict(list)
        for call in effective.calls:
            served[call.fire_key, call.identity].append(call.seq)
        for event, firing in effective.steps:
            if by_script and event.seq in effective.left:
                self.excused.add(event.seq)
                # Its key would pass for that of a step which today's script adds.
                yield event._replace(idem=None) if (event.idem or "").startswith(STEP_KEY_PREFIX) else event, True, None
            elif (by_script or firing) and (outer := effective.inner.get(event.seq)):
                if not firing or event.type in LABEL_FIELDS:  # the others join the body's output
                    self.excused.add(event.seq)
                # What an ignored try wrote, the next one did not repeat.
                tries = served[outer.fire_key, outer.identity]
                at = bisect_left(tries, outer.seq)
                yield event, outer.seq in effective.ignored and not firing, tries[at] if at < len(tries) else None
