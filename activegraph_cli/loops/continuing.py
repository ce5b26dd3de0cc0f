"""Tool loops in a resume: stopping before a tool would run again, or with --continue skipping its turn."""

from __future__ import annotations

import time
from collections import Counter
from typing import TYPE_CHECKING

from activegraph_cli.errors import DivergedError, HeldError, shortened
from activegraph_cli.jsontext import dumps, parse
from activegraph_cli.jsontext.access import string_at
from activegraph_cli.log.calls import Request
from activegraph_cli.loops.evidence import is_given_as_task
from activegraph_cli.loops.following import INTERRUPTED, Following
from activegraph_cli.loops.prompts import respell
from activegraph_cli.loops.recorded import Record
from activegraph_cli.loops.verdicts import CUT_OFF, FAILED, FINISHED, HARMLESS, Verdicts
from activegraph_cli.steps.align import change_in_request, worded_change
from activegraph_cli.steps.pacing import SPARE_S
from activegraph_cli.steps.resuming import Resuming
from activegraph_cli.steps.waiting import Wait, poll_after

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.llm.message import Part
    from activegraph_cli.loops.chat import Chat
    from activegraph_cli.loops.following import Begun, CallWith
    from activegraph_cli.loops.handed import Handed
    from activegraph_cli.loops.recorded import Exchange
    from activegraph_cli.loops.verdicts import Verdict
    from activegraph_cli.session import Session
    from activegraph_cli.steps.attempt import Attempt
    from activegraph_cli.steps.call import Call
    from activegraph_cli.steps.history import RecordedCall
    from activegraph_cli.steps.waiting import Waiting

_MAX_NAMED_CHARS = 200
_POLL_S = 0.02


class Continuing(Following):
    def __init__(self, session: Session, attempt: Resuming) -> None:
        record = Record(session, attempt.run, attempt.identity, attempt.number)
        super().__init__(session, attempt, record, session.caller.working_folder(), len(attempt.run.slices) > 1)
        self._verdicts = Verdicts(session, record, attempt)
        self._skips = self._verdicts.notes.is_on("continue")
        for exchange in record.abandoned:
            self._release(attempt, exchange)

    def _steer(self, session: Session, attempt: Attempt, chat: Chat, call_with: CallWith) -> Waiting[Begun]:
        assert isinstance(attempt, Resuming)
        handed, parent, expected = self.align(chat)
        if not (expected and not parent) and (failed := (yield from self._failed_try(chat))):
            handed.skipped, handed.body = failed.skipped, failed.body
        call = call_with(handed.body or chat.body)
        if handed.body:
            call.terms.is_surely_new = True
        elif parent:
            self._note_if_new(attempt, call, parent)
        elif not (expected or chat.link or chat.stretches[1:]):
            yield from self._guard_opening(session, attempt, chat, call)
        served = yield from call.begin()
        while served and (exchange := self.record.exchanges.get(call.seq)):
            self.unasked.discard(call.seq)
            if not (skipped := self._turns_to_skip(session, attempt, exchange)):
                break
            call.note_delivered()
            self._skip(session, attempt, chat, handed, skipped)
            call = call_with(handed.body)
            call.terms.is_surely_new = not (skipped[-1].after and skipped[-1].after.call.ok)
            served = yield from call.begin()
        return self.hand(handed, call, served)

    def _is_served_as_it_is(self, exchange: Exchange) -> bool:
        return exchange.call.ok and self._verdicts.of(exchange).state == HARMLESS

    def _failed_try(self, chat: Chat) -> Waiting[Handed | None]:
        """The agent's last try at this request, if that failed after turns had been skipped for it."""
        while (handed := self.handouts.unanswered(chat)) and handed.call:
            yield Wait(_POLL_S, "answer after skipped turns")
            self.handouts.collect()
        return handed

    def _note_if_new(self, attempt: Resuming, call: Call, parent: Handed) -> None:
        """A request is rightly new if the tools before it have just run, for the first time or with new results."""
        exchange = parent.exchange
        if not (exchange and exchange.after):
            call.terms.is_surely_new = bool(parent.ids)
        elif self._verdicts.of(exchange).state != HARMLESS:
            if attempt.identity.of(call.request) != exchange.after.call.identity:
                call.terms.is_surely_new = True
                self._release(attempt, exchange.after)

    def _release(self, attempt: Resuming, first: Exchange) -> None:
        """Expect the rest of a conversation no more, nor the steps between its turns."""
        for exchange in first.onwards():
            gap = self._verdicts.evidence.gap_after(exchange).calls if exchange.after else []
            attempt.release([exchange.call.seq, *(call.seq for call in gap)])

    def _guard_opening(self, session: Session, attempt: Resuming, chat: Chat, call: Call) -> Waiting[None]:
        """Keep a changed opening from beginning anew, where requests overlapped and so their order says nothing."""
        if not (attempt.is_strict and attempt.is_once and self._verdicts.has_overlap):
            return
        since = time.monotonic()
        while waiting := self._unresumed(chat):
            if (idle_s := time.monotonic() - since) > SPARE_S:
                break
            yield Wait(poll_after(idle_s), "opening")  # another worker may be about to ask for it
        if not waiting:
            return
        recorded = Request(session.log.events.at(attempt.run, waiting.call.seq).payload, self.record.values)
        error = DivergedError(
            f"a conversation was not begun anew, since it would repeat the tools of the recorded one "
            f"(seq {waiting.call.seq}): {worded_change(attempt.identity, recorded, call.request)}"
        )
        error.facts = {
            "masks": change_in_request(attempt.identity, recorded, call.request).masks,
            "is_by_chance": False,
        }

        def refuse() -> None:
            raise attempt.stop(error)

        call.before_making = refuse

    def _unresumed(self, chat: Chat) -> Exchange | None:
        """A recorded conversation that offered the same tools and has run some, and that nobody has asked for."""
        for openings in self.record.openings.values():
            for opening in openings:
                is_alike = len(opening.fields.get("tools") or ()) == len(chat.fields.get("tools") or ())
                if is_alike and opening.call.seq in self.unasked:
                    if any(
                        self._verdicts.of(exchange).state not in (HARMLESS, FAILED) for exchange in opening.onwards()
                    ):
                        return opening
        return None

    def _turns_to_skip(self, session: Session, attempt: Resuming, first: Exchange) -> list[Exchange]:
        """The exchanges from this one on whose answers the agent must not get. Raises if there is no way past them."""
        skipped = []
        for exchange in first.onwards():
            verdict = self._verdicts.of(exchange)
            if self._skips and verdict.state in (FINISHED, CUT_OFF):
                skipped.append(exchange)
                continue
            if verdict.state not in (HARMLESS, FAILED) and attempt.is_once:
                raise attempt.stop(self._stop_before(exchange, verdict))
            if verdict.state == FAILED and not skipped:
                session.warn(f"{_named(verdict.tools)} runs again, since the script failed before it sent a result")
            break
        return skipped

    def _stop_before(self, exchange: Exchange, verdict: Verdict) -> HeldError:
        verdicts = [self._verdicts.of(later) for later in exchange.onwards()]
        tools = _named(call for later in verdicts if later.state not in (HARMLESS, FAILED) for call in later.tools)
        message = (
            f"the model's answer at seq {exchange.call.response_seq} was not served, since the agent would run its own "
            f"tools again: {tools}"
        )
        reason = next(filter(None, (later.reason for later in verdicts)), "")
        if reason:
            last = next(later for later in verdicts if later.reason)
            message += f"; the turn of {_named(last.tools)} cannot be skipped, since {reason}"
        error = HeldError(message)
        error.facts = {"tools": True, "may_continue": not (self._skips or reason)}
        return error

    def _skip(self, session: Session, attempt: Resuming, chat: Chat, handed: Handed, skipped: list[Exchange]) -> None:
        """Make the chat the request that follows these turns, and pass their steps."""
        first, last = skipped[0], skipped[-1]
        added = [self._added_after(exchange) for exchange in skipped]
        turns = [turn for answer, rest in added for turn in (*answer, *rest)]
        handed.skipped = [*handed.skipped, *turns]
        wanted = last.after or last
        fields = self.fields_for(chat, first, wanted)
        # The try that was killed may have used up the link.
        may_link = chat.api.is_link_reusable or bool(last.after and last.after.call.ok)
        is_linked = may_link and (wanted.is_linked or chat.api.holds_conversation(fields))
        if is_linked:
            if not last.after and chat.api.link_path[0] in fields:
                fields |= chat.api.linked_to(string_at(last.reply, "id"))
            chat.turns = added[-1][1]
        else:
            if wanted.is_linked:
                fields = self.fields_for(chat, first, first.opening) | fields | chat.api.linked_to(None)
            chat.turns = [*(self.restoring.conversation(first) if chat.is_linked else chat.turns), *turns]
        chat.fields, chat.is_linked = fields, is_linked
        respell(chat, wanted)
        handed.body = dumps(fields | {chat.api.turn_fields[0]: chat.turns})
        self._pass_steps(attempt, skipped)
        session.warn(self._told_of(skipped))

    def _added_after(self, exchange: Exchange) -> tuple[list[object], list[object]]:
        """An exchange's answer and results, which are made up for the tools that have none."""
        if exchange.after:
            return self.restoring.added_after(exchange)
        answer = self.restoring.value(exchange.answer, exchange.secrets)
        if (unsent := self._verdicts.unsent_after(exchange)) and unsent.turns:
            sent_answer, rest = (self.restoring.value(turns, unsent.secrets) for turns in (unsent.answer, unsent.turns))
            return sent_answer or answer, rest
        evidence = self._verdicts.evidence
        texts = [evidence.output_of(step) if step and step.ok else INTERRUPTED for step in evidence.steps_of(exchange)]
        return answer, parse(dumps(exchange.api.results_for(answer, texts)))

    def _pass_steps(self, attempt: Resuming, skipped: list[Exchange]) -> None:
        evidence = self._verdicts.evidence
        gaps = [evidence.gap_after(exchange) for exchange in skipped]
        # A step that the script takes at every turn is the loop's, though it is no tool's.
        counts = Counter(label for gap in gaps for label in {call.label for call in gap.calls})
        for exchange, gap in zip(skipped, gaps, strict=True):
            own, unsure = [exchange.call.seq], list[int]()
            for call in gap.calls:
                is_regular = counts[call.label] >= max(len(gaps) - 1, 2)
                if (is_own := self._is_of_turn(call, exchange, is_regular)) is not None:
                    (own if is_own else unsure).append(call.seq)
            self.unasked.difference_update(own)
            attempt.skip_turn(own, unsure, (gap.start, gap.end))

    def _is_of_turn(self, call: RecordedCall, exchange: Exchange, is_regular: bool) -> bool | None:
        """Whether a call after an exchange's answer is known to be of that turn. None if it is known not to be."""
        inner, after = self.record.exchanges.get(call.seq), exchange.after
        if not inner:
            is_by_same_worker = bool(call.worker) and call.worker == exchange.call.worker
            return is_regular or is_by_same_worker or call in self._verdicts.evidence.steps_of(exchange)
        if after and inner.before is exchange:  # an earlier try at the next request, or a branch
            if call.identity == after.call.identity:
                return True
            return False if call.attempt == after.call.attempt else None
        if not after or inner.opening.call.seq < exchange.call.response_seq:
            return None
        return any(is_given_as_task(tool, inner.opening) for tool in exchange.calls)

    def _told_of(self, skipped: list[Exchange]) -> str:
        last = self._verdicts.of(skipped[-1])
        finished = skipped[:-1] if last.state == CUT_OFF else skipped
        tools = _named(call for exchange in skipped for call in exchange.calls)
        told = f"skipped {len(skipped)} turn{'s' if skipped[1:] else ''} of the conversation, which called {tools}"
        if finished is not skipped:
            told += f"; the model is told that this was interrupted: {_named(last.tools)}"
        return told


def _named(calls: Iterable[Part]) -> str:
    counts = Counter(call.name for call in calls)
    return shortened(
        ", ".join(name + (f" ({n} calls)" if n > 1 else "") for name, n in counts.items()), _MAX_NAMED_CHARS
    )
