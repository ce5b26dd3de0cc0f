"""Tool loops in a check, where every answer is served and every tool runs."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from activegraph_cli.loops import TOOL_RESULTS
from activegraph_cli.loops.following import INTERRUPTED, Following
from activegraph_cli.loops.recorded import Record
from activegraph_cli.steps.notes import notes_of

if TYPE_CHECKING:
    from activegraph_cli.llm.api import Api
    from activegraph_cli.llm.message import Part
    from activegraph_cli.loops.chat import Chat
    from activegraph_cli.loops.following import Begun, CallWith
    from activegraph_cli.loops.handed import Handed
    from activegraph_cli.loops.recorded import Exchange
    from activegraph_cli.session import Session
    from activegraph_cli.steps.attempt import Attempt
    from activegraph_cli.steps.call import Call
    from activegraph_cli.steps.waiting import Waiting

_WORD = re.compile(r"\\[nrt]|(\w+)")


class Checking(Following):
    def __init__(self, session: Session, attempt: Attempt) -> None:
        record = Record(session, attempt.still_to_come()[0], attempt.identity)
        super().__init__(session, attempt, record, attempt.thrown_away or session.caller.working_folder(), False)
        self._ignores_results = TOOL_RESULTS in notes_of(session.log, attempt.run).ignored
        self._interrupted: set[int] = set()

    def begin(self, session: Session, attempt: Attempt, api: Api, text: str, call_with: CallWith) -> Waiting[Begun]:
        call, served = yield from super().begin(session, attempt, api, text, call_with)
        if served and (exchange := self.record.exchanges.get(call.seq)) and _was_interrupted(exchange):
            self._interrupted.add(call.seq)
            attempt.count_interrupted_turns(1)
        return call, served

    def hand(self, handed: Handed, call: Call, served: str | None) -> Begun:
        exchange = self.record.exchanges.get(call.seq) if served else None
        if exchange and exchange.added and self._takes_results(exchange):
            results = exchange.added._replace(rest=[line for line in exchange.added.rest if line.goes_with_results])
            answer, rest = self.restoring.added_after(exchange, results)
            # After an interruption it was not the agent that repeated the answer.
            handed.recorded = (answer if _was_interrupted(exchange) else None, rest)
        return super().hand(handed, call, served)

    def _steer(self, session: Session, attempt: Attempt, chat: Chat, call_with: CallWith) -> Waiting[Begun]:
        handed, parent, _ = self.align(chat)
        if parent and parent.recorded and parent.exchange:
            _note_varying(attempt, chat.stretches[-1].results, parent.exchange)
            if parent.exchange.call.seq in self._interrupted:
                self._interrupted.remove(parent.exchange.call.seq)
                attempt.count_interrupted_turns(-1)
        call = call_with(chat.body)
        return self.hand(handed, call, (yield from call.begin()))

    def _is_served_as_it_is(self, exchange: Exchange) -> bool:
        return exchange.call.ok and not self._takes_results(exchange)

    def _takes_results(self, exchange: Exchange) -> bool:
        """Whether the recorded results take the place of today's, since they do not count or were never the tool's."""
        return bool(exchange.calls) and (self._ignores_results or _was_interrupted(exchange))


def _was_interrupted(exchange: Exchange) -> bool:
    return any(result and INTERRUPTED in result.text for result in exchange.results)


def _note_varying(attempt: Attempt, results: list[Part], exchange: Exchange) -> None:
    """Note the words of the results that are not as recorded, since the script may print them."""
    was, now = ({part.text for part in side if part} for side in (exchange.results, results))
    words = set(_WORD.findall(" ".join(was ^ now)))
    attempt.database.run_many("INSERT OR IGNORE INTO varying VALUES (?)", [(word,) for word in words if word])
