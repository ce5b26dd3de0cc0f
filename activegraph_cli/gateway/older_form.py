"""Runs in which a request under --upstream is a model's call, whatever it is for, as releases up to 0.4.0 had it.

Such a run goes on in that form. As tools, today's requests would match none of its calls, and would be sent again.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.jsontext import fields_in
from activegraph_cli.jsontext.access import member
from activegraph_cli.llm.model_requests import is_to_a_model
from activegraph_cli.log.calls import HTTP, HTTP_TOOL, Request
from activegraph_cli.log.model import REQUESTS
from activegraph_cli.log.tries import latest_response
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from collections.abc import Collection

    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session


def has_older_form(session: Session, run: Run, routes: Collection[str]) -> bool:
    """Whether the run, or the recording that it is checked against, is one. `routes` are those of its --upstream."""
    attempt = Scope(session).attempt_on(run)
    recorded = attempt.still_to_come()[0] if attempt and attempt.is_check else run
    values, is_older = session.values(recorded), False
    for event in session.log.events.read(recorded, types=REQUESTS):
        request = Request(event.payload, values)
        if request.kind is HTTP_TOOL and '"host":"$' in request.text:
            return False
        if request.kind is HTTP and not is_older and not _is_to_a_model(request):
            # A provider's own route still gives such calls, as for an upload. Only a response names its route.
            response = latest_response(session.log, recorded, event.seq)
            route = fields_in(response.ctx if response else None).get("provider")
            is_older = route is None or route in routes
    return is_older


def _is_to_a_model(request: Request) -> bool:
    fields = fields_in(request.text)
    if member(fields.get("body"), "$json"):
        fields = fields_in(request.whole)
    return is_to_a_model(fields.get("method", "POST"), request.api.partition("?")[0], fields.get("body"))
