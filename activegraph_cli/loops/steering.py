"""Steering each chat request that comes to the gateway."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.snapshots.turns import TurnSnapshots

if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.llm.api import Api
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.call import Call
    from activegraph_cli.steps.waiting import Waiting


class Loops:
    """The tool loops of one attempt."""

    def __init__(self) -> None:
        self._snapshots = TurnSnapshots()

    def begin(
        self, session: Session, run: Run, api: Api, text: str, call_with: Callable[[str | None], Call]
    ) -> Waiting[tuple[Call, str | None]]:
        """Begin the call for a request with this body, and return it with the response that it is served, if any."""
        call = call_with(None)
        served = yield from call.begin()
        if served is None and any(word in text for word in ('"tools"', '"functions"', '"previous_message_id"')):
            self._snapshots.take(session, run, call.seq)
        return call, served
