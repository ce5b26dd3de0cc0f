"""Themes modulate drives."""

from collections.abc import Iterator

from activegraph_cli import Context

from .lines import Record, created, event, updated
from .state import AXES, State, clamp
from .ticks import time_of


def modulate(context: Context) -> Iterator[Record]:
    """Each tick starts from the base, so that ticking often adds nothing up."""
    state, settings = State.of(context), context.settings
    for axis in AXES:
        drive = state.drives.get(axis)
        base = drive["base"] if drive else clamp(settings["base"], 0, 1)
        modulation = clamp(sum(theme["salience"] * theme["weights"].get(axis, 0) for theme in state.themes), -1, 1)
        derived = {"modulation": modulation, "intensity": clamp(base + settings["strength"] * modulation, 0, 1)}
        if not drive:
            yield created("drive", {"axis": axis, "base": base, **derived})
        elif drive | derived != drive:
            yield updated(drive["id"], **derived)
    yield event("x.narrative.goals_due", at=time_of(context))
