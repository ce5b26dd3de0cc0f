"""The event through which time comes in."""

from activegraph_cli import Context, InvalidError

from .lines import Record, event

TICK = "x.narrative.tick"
# The schema of a reflection has the same bound. It turns away milliseconds.
LAST_SECOND = 1e11


def time_of(context: Context) -> float:
    at = context["event"]["payload"].get("at")
    if isinstance(at, bool) or not isinstance(at, int | float) or not 0 <= at <= LAST_SECOND:
        raise InvalidError('a tick needs "at", in seconds since 1970')
    return at


def is_overtaken(context: Context) -> bool:
    """Of the ticks that wait together only the last runs, since `react --jobs` would have each do the same work."""
    return any(
        tick["seq"] > context["seq"] for tick in context.store.events(context.run, type=TICK, since=context["seq"])
    )


def relay(context: Context) -> Record | None:
    """Puts the drives in the round after the synthesiser, whether that succeeds, fails or is held."""
    return None if is_overtaken(context) else event("x.narrative.drives_due", at=time_of(context))
