"""A check without a script: feeding a recording's inputs to today's behaviours and policies."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.check.backfill import asked_for, for_patch, waiting_patches
from activegraph_cli.errors import InvalidError, UnauthorizedError
from activegraph_cli.graph import firings
from activegraph_cli.jsontext import member_texts
from activegraph_cli.log import marks
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import PROPOSED, RESERVED, RESPONSES, RULE_TYPES, VALUE, has_references
from activegraph_cli.log.spool import Spool
from activegraph_cli.reactor.postponed import Postponed
from activegraph_cli.reactor.reactor import Reactor
from activegraph_cli.settings import MAX_JOBS
from activegraph_cli.steps.redraft import draft_after, redraft, refers_to_values
from activegraph_cli.write.policy.patches import drafts_in
from activegraph_cli.write.run_writer import RunWriter

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from activegraph_cli.check.effective_run import EffectiveRun, Step
    from activegraph_cli.check.replaying import Replaying
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.digest import Stored
    from activegraph_cli.session import Session

_FEW, _MAX_TOGETHER = 8, 2000


class Feed:
    """Writes the events that are part of no firing, and reacts wherever the recording has firings.

    `restated` are today's loads of packs, by the seqs of the recorded ones. It fills `fed` with the recorded seq of
    each event that it writes, and `refusals` as `Replay` describes them.
    """

    def __init__(
        self,
        session: Session,
        attempt: Replaying,
        effective: EffectiveRun,
        restated: dict[int, Stored],
        fed: dict[int, int],
        refusals: dict[int, str],
    ) -> None:
        self._session = session
        self._attempt = attempt
        self._run = attempt.run
        self._effective = effective
        self._restated = restated
        self._fed = fed
        self._refusals = refusals
        self._writer = RunWriter(session, attempt.run)
        self._postponed = Postponed(effective.retried_in)
        # Today's ids and seqs, by the recorded ones.
        self._ids: dict[str, str] = {}
        self._seqs: dict[int, int] = {}
        # For each event of a settlement, its proposal. And for each proposal, today's patch that asks for the same.
        self._proposals = {event.seq: proposal for proposal, events in effective.settlements for event in events}
        self._patch_ids: dict[int, str | None] = {}
        # The graph before the latest inputs that were fed together, and the seq of the last of those.
        self._graph: Graph
        self._fed_until = -1

    def feed_all(self) -> None:
        effective, reacted_in, inputs = self._effective, None, list["Step"]()
        backfilled = effective.ignored | effective.by_gates
        for step in effective.all:
            event = step.event
            if step.firing and event.type == "behavior.started":
                found = effective.marks_at(event.seq)
                if reacted_in != found.number(marks.REACT):
                    reacted_in = found.number(marks.REACT)
                    self._feed(inputs)
                    inputs, self._postponed.now = [], reacted_in
                    self._react(step, found.number(marks.MAX_ROUNDS), min(found.number(marks.JOBS), MAX_JOBS) or 1)
            elif not (step.firing or event.seq in backfilled or event.type.startswith("run.") or event.type == VALUE):
                inputs.append(step)
                reacted_in = None
        self._feed(inputs)

    def _feed(self, inputs: list[Step]) -> None:
        """Write inputs, many to an append where they can be."""
        # Drafts after an input that has to go alone are wasted. So batches start small, and grow while they work.
        done, most = 0, _FEW
        while done < len(inputs) and self._session.log.runs.status(self._run) == "live":
            self._attempt.backfill.write_due()
            if not (count := self._feed_together(inputs[done : done + most])):
                self._feed_one(inputs[done])
            done, most = done + (count or 1), min(2 * count + _FEW, _MAX_TOGETHER)

    def _feed_together(self, inputs: list[Step]) -> int:
        """Write in one append the first inputs that nothing can refuse, skip or renumber. Returns how many they are."""
        session, run = self._session, self._run
        if session.log.events.last(run, RULE_TYPES):
            return 0
        stored = session.log.preview(run)
        head, keys, created = stored.last_seq, set(), dict[str, int]()
        steps, drafts = list["Step"](), list[Draft]()
        for step in inputs[: self._attempt.backfill.next_due - head - 1]:
            event = step.event
            if event.type in RESERVED or event.seq in self._proposals or has_references(event.payload):
                break
            if event.idem and (event.idem in keys or stored.seq_of_idem(event.idem, True)):
                break
            cause = self._seqs.get(event.caused_by or 0)
            draft, old_id = draft_after(head + len(drafts), event, self._ids, cause)
            draft.payload = session.settings.redacted(draft.payload)
            if old_id:
                created.setdefault(old_id, len(drafts))
            keys.add(event.idem)
            steps.append(step)
            drafts.append(draft)
            self._seqs[event.seq] = head + len(drafts)
        count = min((created[taken] for taken in self._taken(created, head)), default=len(drafts))
        if count:
            self._writer.write_unjudged(Spool(session.folder, drafts[:count]), durable=False)
            self._fed.update(enumerate((step.event.seq for step in steps[:count]), head + 1))
            self._fed_until = head + count
        for step in steps[count:]:
            del self._seqs[step.event.seq]
        return count

    def _taken(self, ids: Collection[str], head: int) -> Iterable[str]:
        """Those of these ids that are in use. What was fed together cannot have taken one, so it need not be folded."""
        if head != self._fed_until:
            self._graph = self._session.projection.graph(self._run)
        return self._graph.versions(ids) if ids else ()

    def _react(self, first: Step, max_rounds: int, jobs: int) -> None:
        session = self._session
        # A react that was cut short is recorded as two, and the first has done the work of both.
        has_fired = firings.state_of(session.projection.graph(self._run), first.fire_key) is not None
        if (not has_fired or max_rounds == 0) and session.log.runs.status(self._run) == "live":
            Reactor(session, self._run, jobs, self._postponed).react(
                max_rounds or session.settings.react_max_rounds, retry_failed=False
            )

    def _feed_one(self, step: Step) -> None:
        """Write one input under today's policies. One that they refuse or hold is missing from the replay."""
        session, event = self._session, self._restated.get(step.event.seq, step.event)
        if proposal := self._proposals.get(event.seq):
            if not (patch_id := self._patch_like(proposal)):
                self._refusals[event.seq] = "no patch that waits today asks for the same"
                return
            event = for_patch(event, patch_id)
        if refers_to_values(event):
            self._attempt.backfill.copy_values(event.payload, None)
        cause = self._seqs.get(event.caused_by or 0)
        draft, old_id = redraft(session, self._run, self._attempt.recorded, event, self._ids, cause)
        draft.payload = session.settings.redacted(draft.payload)
        spool, is_call = Spool(session.folder, [draft]), marks.CALL in self._effective.marks_at(event.seq)
        try:
            if event.type == PROPOSED:
                spool, is_call = self._as_first_sent(draft)
            if event.seq in self._effective.approved or event.type in RESPONSES:
                receipt = self._writer.write_unjudged(spool, durable=False)
            else:
                receipt = self._writer.write_judged(spool, durable=False, is_call=is_call)
        except (InvalidError, UnauthorizedError) as refusal:
            self._refusals[event.seq] = refusal.message
            return
        self._seqs[event.seq] = receipt.seq or 0
        if receipt.seq and not receipt.held and event.type != PROPOSED:
            self._fed[receipt.seq] = step.event.seq
        if old_id and receipt.id and receipt.id != old_id:
            self._ids[old_id] = receipt.id

    def _patch_like(self, proposal: Stored) -> str | None:
        """The id of the waiting patch that asks for the very same as a recorded proposal, if there is one."""
        if proposal.seq not in self._patch_ids:
            identity = self._attempt.identity
            wanted, waiting = asked_for(identity, proposal.payload), waiting_patches(self._session, self._run)
            patch = next((patch for patch in waiting if asked_for(identity, patch.proposal.payload) == wanted), None)
            self._patch_ids[proposal.seq] = patch.id if patch else None
            self._seqs |= {proposal.seq: patch.proposal.seq} if patch else {}
        return self._patch_ids[proposal.seq]

    def _as_first_sent(self, proposal: Draft) -> tuple[Spool, bool]:
        """The write that was held, and whether it was a call."""
        fields = member_texts(proposal.payload)
        drafts = drafts_in(fields, self._session.settings)
        for draft in drafts:
            draft.caused_by = draft.caused_by or proposal.caused_by
        request = [Draft(PROPOSED, f'{{"reason":{fields.get("reason", "null")}}}')] if "asked" in fields else []
        return Spool(self._session.folder, [*request, *drafts]), "call" in fields
