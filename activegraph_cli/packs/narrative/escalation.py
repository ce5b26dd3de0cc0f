"""The rule by which a goal rises to primary and falls again, and the gate that holds every writer to it."""

from collections.abc import Iterator

from activegraph_cli import Context

from .grounds import grounds, strongest
from .lines import Record, created, edge, event, removed, updated
from .state import State, same


def review(context: Context, state: State) -> Iterator[Record]:
    """Demotes at once. A rise is left to a firing of its own, since a policy holds a firing's output whole."""
    primary = state.primary
    holder = next((goal for goal in state.open_goals if primary and goal["id"] == primary["goal"]), None)
    if primary and (not holder or _has_lapsed(state, holder, primary["theme"])):
        yield removed(primary["id"])
        primary = holder = None
    goal = max(_eligible(state), key=lambda goal: state.intensity(goal["axes"]), default=None)
    if not goal or (holder and state.intensity(goal["axes"]) <= state.intensity(holder["axes"])):
        return
    # After a refusal, it takes a whole new streak to ask again.
    if "asked" in goal and state.story["syntheses"] < goal["asked"] + _streak(state):
        return
    if not (theme := strongest(_aligned(state, goal, state.themes), goal["axes"])):
        return
    rise = {"goal": goal["id"], "theme": theme["label"], "replaces": primary and primary["id"]}
    if not any(all(held.get(key) == value for key, value in rise.items()) for held in waiting(context).values()):
        yield updated(goal["id"], asked=state.story["syntheses"])
        yield event("x.narrative.escalation_due", **rise, because=grounds(context, state, theme))


def escalate(context: Context) -> Iterator[Record]:
    rise = {key: value for key, value in context["event"]["payload"].items() if value is not None}
    if "replaces" in rise:
        yield removed(rise["replaces"])
    yield created("primary_goal", rise, "primary")
    yield edge("$primary", "elevates", rise["goal"])


def earned(context: Context) -> str | None:
    """The gate. It is asked again on approval, so a rise that the story has outgrown meanwhile does not pass."""
    state, rise = State.in_view(context), context["change"]["to"]
    eligible = {goal["id"]: goal for goal in _eligible(state)}
    if state.primary:
        return f"{state.primary['goal']} is primary already"
    if not (goal := eligible.get(rise["goal"])):
        return f"{rise['goal']} is not an open goal with an aligned theme in the last {_streak(state)} syntheses"
    if not any(same(theme["label"], rise["theme"]) for theme in _aligned(state, goal, state.story["recent"][-1])):
        return f"the theme {rise['theme']} is not aligned with {goal['id']}"
    stronger = [id for id, other in eligible.items() if state.intensity(other["axes"]) > state.intensity(goal["axes"])]
    return f"{stronger[0]} has a stronger drive" if stronger else None


def waiting(context: Context) -> dict[str, Record]:
    """The rises that wait for approval, by patch."""
    return {
        patch["patch"]: change["to"]
        for patch in context.store.command("pending", run=context.run)
        for change in patch["diff"]
        if not patch["stale"] and (change["action"], change["kind"]) == ("create", "primary_goal")
    }


def _streak(state: State) -> int:
    return max(int(state.settings["streak"]), 1)


def _aligned(state: State, goal: Record, themes: list[Record]) -> list[Record]:
    return [
        theme
        for theme in themes
        if theme["salience"] > state.settings["aligned_salience"]
        and all(theme["weights"].get(axis, 0) > state.settings["aligned_weight"] for axis in goal["axes"])
    ]


def _eligible(state: State) -> list[Record]:
    """The synthesis that stood when a goal was proposed is the first that counts for it."""
    streak, story = _streak(state), state.story
    return [
        goal
        for goal in state.open_goals
        if min(len(story["recent"]), story["syntheses"] - goal["since"] + 1) >= streak
        and all(_aligned(state, goal, themes) for themes in story["recent"][-streak:])
    ]


def _has_lapsed(state: State, goal: Record, label: str) -> bool:
    recent = state.story["recent"][-_streak(state) :]
    return not any(same(theme["label"], label) for themes in recent for theme in _aligned(state, goal, themes))
