"""Which calls may only be served, and never made."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.calls import Request
    from activegraph_cli.settings import Settings
    from activegraph_cli.steps.answers import Terms


def may_only_be_served(settings: Settings, request: Request, terms: Terms) -> bool:
    return terms.offline or settings.offline or settings.live_only not in ("", request.kind.family)
