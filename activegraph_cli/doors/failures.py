"""What a door reports when a command fails."""

from __future__ import annotations

from activegraph_cli.errors import UNREADABLE, as_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.errors import Error
    from activegraph_cli.session import Session


def explained(cause: Exception, session: Session | None) -> Error:
    """Before an error is called internal, the store is checked for damage that would explain it."""
    if session and session.has_tried_the_store and isinstance(cause, UNREADABLE):
        from activegraph_cli.upkeep.diagnose import damage_in

        return damage_in(session) or as_error(cause)
    return as_error(cause)
