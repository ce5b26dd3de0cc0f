"""What `matching` must know beforehand of the recorded calls of a new attempt."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.jsontext import parse
from activegraph_cli.jsontext.access import items_at
from activegraph_cli.log.calls import Request
from activegraph_cli.steps.matching import bare_request

if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.history import RecordedCall


class AlikeCalls:
    """The calls of `run`, and the `header` of an attempt that serves them.

    A served step changes its objects as it did before, so on one thread they are the same at the next step. If the
    script `has_workers`, what an object holds at a given moment is chance, and whatever its steps change is state.
    """

    def __init__(
        self,
        session: Session,
        run: Run,
        calls: list[RecordedCall],
        identity_of: Callable[[Request], bytes],
        has_workers: bool,
    ) -> None:
        self._session = session
        self._run = run
        self._identity_of = identity_of
        self._state: dict[str, dict[str, list[str]]] = {}
        if has_workers:
            self._note_state(calls)
        needs_matching = bool(self._state) or any(call.has_surroundings or call.has_input for call in calls)
        self.header: dict[str, object] = {"state": self._state, "needs_matching": needs_matching}

    def bare_of(self, call: RecordedCall, identity: bytes = b"") -> bytes:
        """A call's bare identity. `identity` is its whole one, if that is in another form than a resume's."""
        if not (call.has_surroundings or call.label in self._state):
            return identity or call.identity
        payload = self._session.log.events.at(self._run, call.seq).payload
        return self._identity_of(bare_request(Request(payload, self._session.values(self._run)), self._state))

    def _note_state(self, calls: list[RecordedCall]) -> None:
        """An attribute or a variable that any step changes is state for all, and an argument only for its own."""
        shared: dict[str, set[str]] = {"self": set(), "closure": set()}
        arguments: dict[str, set[str]] = {}
        for label, state in {(call.label, call.state) for call in calls if call.state}:
            for part, names in [*shared.items(), ("args", arguments.setdefault(label, set()))]:
                names.update(map(str, items_at(parse(state), part)))
        for label in {call.label for call in calls if call.has_surroundings or call.state} if arguments else ():
            parts = shared | {"args": arguments.get(label, set())}
            self._state[label] = {part: sorted(names) for part, names in parts.items()}
