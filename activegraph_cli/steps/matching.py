"""Finding the recorded call that a call of today is, where equal identities do not settle that.

A request's *bare* identity leaves out its surroundings, and has all secrets alike. Of the recorded calls with today's
bare identity, one fits if nothing that is known of both tells them apart.
"""

from __future__ import annotations

from activegraph_cli.jsontext import Pairs, dumps, fields_in, parse
from activegraph_cli.log import marks
from activegraph_cli.log.calls import COMMAND, SURROUNDINGS, Request
from activegraph_cli.steps.try_input import input_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, TypeAlias

    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.answers import Turn
    from activegraph_cli.steps.identity import Identity

    # A recorded request's seq and identity, and if its command read input, the seq of its response or else its own.
    Candidate: TypeAlias = tuple[int, bytes, int | None]
    # By a step's name and a field of its request, the members that workers share and change.
    State: TypeAlias = Mapping[str, Mapping[str, list[str]]]

# Calls that differ only in their surroundings mostly come in their recorded order.
MAX_CANDIDATES = 1000


def bare_request(request: Request, state: State) -> Request:
    """A request without its surroundings, the numbers of its `<(…)`, and the arguments that are shared state."""
    shared = state.get(request.label, {}).get("args") if state else None
    if not (shared or request.has_surroundings):
        return request
    fields = Pairs(pair for pair in parse(request.text) if pair[0] not in SURROUNDINGS)
    if shared:
        fields = Pairs((name, _without(value, shared) if name == "args" else value) for name, value in fields)
    text = dumps(fields)
    if "/fd/" in text and request.kind is COMMAND:
        import re

        text = re.sub(r"/(?:dev|proc/self)/fd/[0-9]{2,4}\b", "/dev/fd/N", text)
    return Request(text, request.values)


class Matching:
    """Tests recorded calls of `run` against one turn. `own` is the turn's identity, in the candidates' form."""

    def __init__(
        self,
        session: Session,
        run: Run,
        identity: Identity,
        state: State,
        turn: Turn,
        own: bytes,
        may_have_new_tokens: Callable[[], bool],
    ) -> None:
        self._may_have_new_tokens = may_have_new_tokens
        self._session = session
        self._run = run
        self._identity = identity
        self._state = state.get(turn.request.label, {}) if state else {}
        self._turn = turn
        self._own = own

    def first_fitting(self, candidates: Iterable[Candidate]) -> int:
        """The seq of the first candidate that fits, or 0. The turn takes on that one's request, and so its identity."""
        turn, events = self._turn, self._session.log.events
        chosen: tuple[Event, Request, marks.Marks] | None = None
        for seq, identity, input_seq in candidates:
            if chosen and not (identity == self._own and self._is_rival(seq, chosen[2])):
                continue
            event = None if identity == self._own else events.at(self._run, seq)
            found = marks.Marks(event.type, event.ctx) if event else marks.NONE
            if event and not self._has_todays_surroundings(event.payload, found):
                continue
            if input_seq and not self._has_todays_input(events.at(self._run, input_seq)):
                continue
            if not event:
                return seq
            recorded = Request(event.payload, self._session.values(self._run))
            if not self._identity.holds_secret(recorded):
                chosen = event, recorded, found
                break
            # A token may be what a call is about, so one with today's very own may yet be preferred.
            if not self._is_for_another_token(recorded, found):
                chosen = event, recorded, found
        if not chosen:
            return 0
        event, recorded, found = chosen
        turn.identity = self._identity.of(recorded)
        turn.request, turn.is_surrounded = Request(event.payload, turn.request.values), marks.SURROUNDED in found
        return event.seq

    def _is_rival(self, seq: int, first: marks.Marks) -> bool:
        """Whether a call's token was in use beside the first's. One of a later attempt may have replaced that."""
        event = self._session.log.events.at(self._run, seq)
        return _is_by_worker(first) or marks.Marks(event.type, event.ctx).number(marks.CALL) == first.number(marks.CALL)

    def _is_for_another_token(self, recorded: Request, found: marks.Marks) -> bool:
        """Whether a worker made it with another token. Workers have no order, so that may be another worker's."""
        from activegraph_cli.redaction.markers import are_other_tokens

        if not _is_by_worker(found):
            return False
        return are_other_tokens(recorded.whole, self._turn.request.whole) and not self._may_have_new_tokens()

    def _has_todays_input(self, event: Event) -> bool:
        return self._turn.terms.has_input(input_of(self._session.log, self._run, event), self._identity)

    def _has_todays_surroundings(self, payload: str, found: marks.Marks) -> bool:
        old = self._surroundings(Request(payload, self._session.values(self._run)))
        new = self._surroundings(self._turn.request)
        if self._session.caller.can_start_programs:
            new |= self._variables_still_set(old)
        if marks.SURROUNDED in found and found.number(marks.CALL):
            return old == new
        return all(old[name] == new[name] for name in old.keys() & new.keys())

    def _surroundings(self, request: Request) -> dict[tuple[str, str], Any]:
        """Each member of each part, masked, less what is state."""
        found: dict[tuple[str, str], Any] = {}
        fields = dict(self._identity.what_counts(request.whole)) if request.has_surroundings else {}  # type: ignore[call-overload]
        for part in fields.keys() & SURROUNDINGS:
            members = fields[part] if isinstance(fields[part], Pairs) else [("", fields[part])]
            found |= {(part, name): dumps(value) for name, value in members if name not in self._state.get(part, ())}
        return found

    def _variables_still_set(self, old: dict[tuple[str, str], Any]) -> dict[tuple[str, str], Any]:
        """Today's values of the recorded variables, which the script may have been given this time."""
        from activegraph_cli.steps.surroundings import as_recorded

        environment, redacted = self._session.environment, self._session.settings.redacted
        values = {name: as_recorded(name, self._session) for part, name in old if part == "env" and name in environment}
        masked = fields_in(self._identity.alike.masked_text(redacted(dumps(values))))
        return {("env", name): dumps(value) for name, value in masked.items()}


def _is_by_worker(found: marks.Marks) -> bool:
    return found.word(marks.WORKER) not in ("", marks.MAIN_WORKER)


def _without(members: object, names: list[str]) -> object:
    return Pairs(pair for pair in members if pair[0] not in names) if isinstance(members, Pairs) else members
