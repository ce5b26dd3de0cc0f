"""The answers that the agent has been handed in this attempt, and what its requests must have around each of them."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from activegraph_cli.jsontext import fields_in
from activegraph_cli.jsontext.access import string_at
from activegraph_cli.llm.call_text import reply_body
from activegraph_cli.llm.message import TEXT
from activegraph_cli.log.outcome import ANSWER, outcome_of

if TYPE_CHECKING:
    from activegraph_cli.llm.api import Api
    from activegraph_cli.loops.chat import Chat
    from activegraph_cli.loops.lines import Stretch
    from activegraph_cli.loops.recorded import Exchange
    from activegraph_cli.steps.call import Call

# A shorter id, such as call_0, may be that of another conversation's call too.
_UNIQUE_ID_CHARS = 12


class Handed:
    """The answer to one of the agent's requests, which has not come yet while there is a `call`.

    A request that was as recorded has not been read as a `chat`, and so its answer is known only by its ids.

    `exchange` is the recorded one, if it was served. `skipped` are the turns that go before it, of which the agent
    knows nothing, and `body` is the request that had them. `swaps` maps the texts of the agent's prompts to the
    recorded ones that stand in their place. In a check, `recorded` may replace the answer and what follows it.
    """

    def __init__(self, api: Api, chat: Chat | None = None) -> None:
        self.api = api
        self.instructions = chat.instructions if chat else ""
        self.digest = chat.digest if chat else b""
        self.call: Call | None = None
        self.is_answered = False
        self.ids: set[str] = set()
        self.text = ""
        self.exchange: Exchange | None = None
        self.skipped: list[object] = []
        self.body: str | None = None
        self.swaps: dict[str, str] = {}
        self.recorded: tuple[list[object] | None, list[object]] | None = None

    def around(self, stretch: Stretch) -> list[object]:
        """The turns that are sent in the place of the agent's repetition of this answer and of what follows it."""
        answer, rest = ([line.turn for line in lines] for lines in stretch)
        if self.recorded and stretch.results:
            answer = self.recorded[0] or answer if answer else []
            rest = [*self.recorded[1], *(line.turn for line in stretch.rest if not line.goes_with_results)]
        return [*self.skipped, *answer, *rest] if answer else rest


class Handouts:
    """All of an attempt's. Until it `has_changes`, a request needs nothing put into it."""

    def __init__(self) -> None:
        self.has_changes = False
        self._by_digest: dict[bytes, list[Handed]] = defaultdict(list)
        self._by_id: dict[str, Handed] = {}
        self._awaited: list[Handed] = []

    def add(self, handed: Handed, call: Call, served: str | None) -> None:
        self._by_digest[handed.digest].append(handed)
        self.has_changes |= bool(handed.skipped or handed.swaps or handed.recorded)
        if served:
            self._read(handed, served)
        else:
            handed.call = call
            self._awaited.append(handed)

    def collect(self) -> None:
        """Read the answers to the calls that have been made meanwhile."""
        for handed in list(self._awaited):
            if handed.call and not handed.call.is_being_made:
                self._read(handed, handed.call.response)
                self._awaited.remove(handed)
                handed.call = None

    def by_id(self, id: str) -> Handed | None:
        """By the id of the reply, or of one of its calls."""
        return self._by_id.get(id)

    def repeated_by(self, stretch: Stretch, instructions: str) -> Handed | None:
        """The answer with which a stretch of a request begins."""
        ids = {part.id for part in (*stretch.calls, *stretch.results)}
        text = "".join(part.text for line in stretch.answer for part in line.message.of_type(TEXT)).strip()

        def fit(handed: Handed) -> tuple[bool, ...]:
            return bool(handed.ids & ids), handed.instructions == instructions, bool(text) and handed.text == text

        start = stretch.answer[0].before
        alike = [handed for handed in self._by_digest.get(start.digest, ()) if handed.is_answered] if start else []
        best = max(reversed(alike), key=fit, default=None)
        if not (best and best.ids & ids):
            # An agent may have changed what came before, as when it drops its oldest turns.
            for id in ids:
                if (found := self._by_id.get(id)) and (len(id) >= _UNIQUE_ID_CHARS or not (best or found.digest)):
                    return found
        return best if best and any(fit(best)) else None

    def unanswered(self, chat: Chat) -> Handed | None:
        """The latest for this very request, if turns were skipped for it and no answer has come."""
        for handed in reversed(self._by_digest.get(chat.digest, ())):
            if handed.instructions == chat.instructions:
                return handed if handed.body and not handed.is_answered else None
        return None

    def _read(self, handed: Handed, response: str | None) -> None:
        if not response or outcome_of(response) != ANSWER:
            return
        api, reply = handed.api, reply_body(fields_in(response))
        turns = api.turns_of(reply)
        handed.is_answered, handed.body = True, None
        handed.ids = {call.id for turn in turns for call in api.calls_in(turn)}
        handed.text = "".join(part.text for turn in turns for part in api.turn_in(turn).of_type(TEXT)).strip()
        self._by_id |= dict.fromkeys(filter(None, [string_at(reply, "id"), *handed.ids]), handed)
