"""Tool loops in a resume: stopping before a tool would run again, or with --continue skipping its turn."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import HeldError
from activegraph_cli.jsontext import dumps, parse
from activegraph_cli.jsontext.access import string_at
from activegraph_cli.loops import openings
from activegraph_cli.loops.following import INTERRUPTED, Following
from activegraph_cli.loops.passing import pass_steps
from activegraph_cli.loops.prompts import respell
from activegraph_cli.loops.recorded import Record
from activegraph_cli.loops.verdicts import CUT_OFF, FINISHED, HARMLESS, REPEATED, UNSKIPPABLE, Verdicts, tool_names
from activegraph_cli.redaction.markers import lost_in, name_of
from activegraph_cli.steps.resuming import Resuming
from activegraph_cli.steps.served_secrets import lost_secret
from activegraph_cli.steps.waiting import Wait

if TYPE_CHECKING:
    from activegraph_cli.errors import Error
    from activegraph_cli.loops.chat import Chat
    from activegraph_cli.loops.following import Begun, CallWith
    from activegraph_cli.loops.handed import Handed
    from activegraph_cli.loops.recorded import Exchange
    from activegraph_cli.loops.restoring import Added
    from activegraph_cli.session import Session
    from activegraph_cli.steps.attempt import Attempt
    from activegraph_cli.steps.call import Call
    from activegraph_cli.steps.waiting import Waiting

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
        elif attempt.is_once and not (expected or chat.link or chat.stretches[1:]):
            yield from openings.guard(session, attempt, self, self._verdicts, chat, call)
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
        elif self._verdicts.of(exchange).state not in (HARMLESS, REPEATED):
            if attempt.identity.of(call.request) != exchange.after.call.identity:
                call.terms.is_surely_new = True
                self._release(attempt, exchange.after)

    def _release(self, attempt: Resuming, first: Exchange) -> None:
        """Expect the rest of a conversation no more, nor the steps between its turns."""
        for exchange in first.onwards():
            gap = self._verdicts.evidence.gap_after(exchange).calls if exchange.after else []
            attempt.release([exchange.call.seq, *(call.seq for call in gap)])

    def _turns_to_skip(self, session: Session, attempt: Resuming, first: Exchange) -> list[Exchange]:
        """The exchanges from this one on whose answers the agent must not get. Raises if there is no way past them."""
        skipped: list[Exchange] = []
        for exchange in first.onwards():
            if skipped and exchange.call.seq not in self.unasked:  # a worker with the same request may have had it
                break
            verdict = self._verdicts.of(exchange)
            if self._skips and verdict.state in (FINISHED, CUT_OFF):
                skipped.append(exchange)
                continue
            if verdict.state not in (HARMLESS, REPEATED) and attempt.is_once:
                raise attempt.stop(self._stop_before(exchange))
            if verdict.state == REPEATED and not skipped:
                session.warn(f"{tool_names(verdict.tools)} runs again, {verdict.reason}")
            break
        return skipped

    def _stop_before(self, exchange: Exchange) -> HeldError:
        message = (
            f"the model's answer at seq {exchange.call.response_seq} was not served, since the agent would run its own "
            f"tools again: {tool_names(self._verdicts.tools_run_from(exchange))}"
        )
        verdicts = map(self._verdicts.of, exchange.onwards())
        if last := next((verdict for verdict in verdicts if verdict.state == UNSKIPPABLE), None):
            message += f"; the turn of {tool_names(last.tools)} cannot be skipped, since {last.reason}"
        error = HeldError(message)
        error.facts = {"tools": True, "may_continue": not (self._skips or last)}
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
        # A request that is served is sent to nobody.
        if (lost := lost_in(handed.body)) and not (session.settings.send_markers or (last.after and wanted.call.ok)):
            raise attempt.stop(self._lost_secret(skipped, added, lost))
        self.unasked.difference_update(pass_steps(attempt, self.record, self._verdicts.evidence, skipped))
        session.warn(self._told_of(skipped))

    def _added_after(self, exchange: Exchange) -> Added:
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

    def _lost_secret(self, skipped: list[Exchange], added: list[Added], lost: str) -> Error:
        holders = (exchange for exchange, turns in zip(skipped, added, strict=True) if lost in dumps(turns))
        holder = next(holders, skipped[0])
        turn = f"the turn at seq {holder.call.seq} ({tool_names(holder.calls)})"
        refusal = f"{turn} was not skipped, since the model would be sent"
        return lost_secret(refusal, name_of(lost), is_of_step=False)

    def _told_of(self, skipped: list[Exchange]) -> str:
        last = self._verdicts.of(skipped[-1])
        finished = skipped[:-1] if last.state == CUT_OFF else skipped
        tools = tool_names(call for exchange in skipped for call in exchange.calls)
        told = f"skipped {len(skipped)} turn{'s' if skipped[1:] else ''} of the conversation, which called {tools}"
        if finished is not skipped:
            told += f"; the model is told that this was interrupted: {tool_names(last.tools)}"
        return told
