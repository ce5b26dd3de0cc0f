"""Drives propose goals, and give them up."""

from collections.abc import Iterator

from activegraph_cli import Context

from .escalation import review
from .grounds import grounds, strongest
from .lines import Record, created, edge, event, updated
from .plans import has_planner
from .state import AXES, State
from .ticks import time_of

_AIMS = {
    "curiosity": "explore what I do not understand",
    "competence": "get better at my work",
    "affiliation": "strengthen my ties with others",
    "autonomy": "act more on my own judgement",
}


def pursue(context: Context) -> Iterator[Record]:
    now, state = time_of(context), State.of(context)
    for goal in state.goals:
        if patch := _upkeep(state, goal, now):
            goal.update(patch)  # so that the rest of this step sees it
            yield updated(goal["id"], **patch)
    yield from _propose(context, state, now)
    yield from review(context, state)
    if has_planner(context):
        yield event("x.narrative.plans_due", at=now)


def _upkeep(state: State, goal: Record, now: float) -> Record:
    settings, low_since = state.settings, goal.get("low_since")
    if goal["status"] != "open":
        return {} if "closed_at" in goal else {"closed_at": now}
    if goal["failures"] >= settings["max_failures"]:
        return {"status": "abandoned", "closed_at": now, "reason": "it failed too often"}
    if state.intensity(goal["axes"]) >= settings["abandon_below"]:
        return {} if low_since is None else {"low_since": None}
    if low_since is None:
        return {"low_since": now}
    if now - low_since >= 60 * settings["abandon_minutes"]:
        return {"status": "abandoned", "closed_at": now, "reason": "its drive stayed low"}
    return {}


def _propose(context: Context, state: State, now: float) -> Iterator[Record]:
    settings = state.settings
    cooled = now - 60 * settings["cooldown_minutes"]
    if any(goal["proposed_at"] > cooled for goal in state.goals):
        return
    # A goal that has just closed would otherwise come straight back.
    taken = [goal["axes"] for goal in state.goals if goal["status"] == "open" or goal["closed_at"] > cooled]
    wanted = [
        (axes, theme)
        for axes, theme in _candidates(state)
        if axes not in taken and state.intensity(axes) >= settings["propose_at"]
    ]
    wanted.sort(key=lambda candidate: -state.intensity(candidate[0]))
    for n, (axes, theme) in enumerate(wanted[: max(settings["max_goals"] - len(state.open_goals), 0)]):
        aim = " and ".join(_AIMS[axis] for axis in axes)
        data = {
            "text": aim[0].upper() + aim[1:] + (f": {theme['label']}" if theme else ""),
            "axes": axes,
            "status": "open",
            "proposed_at": now,
            "since": state.story["syntheses"],
            "failures": 0,
        }
        yield created("drive_goal", data | ({"because": grounds(context, state, theme)} if theme else {}), f"goal{n}")
        yield from (edge(f"$goal{n}", "serves", state.drives[axis]["id"]) for axis in axes)


def _candidates(state: State) -> Iterator[tuple[list[str], Record | None]]:
    """One for each drive, and a compound one for each set of axes on which a theme weighs."""
    yield from (([axis], strongest(state.themes, [axis])) for axis in AXES)
    compound: dict[tuple[str, ...], list[Record]] = {}
    for theme in state.themes:
        axes = tuple(axis for axis in AXES if theme["weights"].get(axis, 0) > state.settings["aligned_weight"])
        if len(axes) > 1:
            compound.setdefault(axes, []).append(theme)
    yield from (([*axes], strongest(themes, [*axes])) for axes, themes in compound.items())
