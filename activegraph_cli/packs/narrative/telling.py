"""The story as text for a prompt."""

from activegraph_cli import Context

from .state import State

_MIN_SALIENCE = 0.3
_MIN_VALENCE = 0.3


def story(context: Context) -> str:
    state, user = State.of(context), context["input"].get("user")

    def is_of_another(reflection: str) -> bool:
        return any(node["data"].get("user", user) != user for node in context.store.graph(context.run, id=reflection))

    state.episodes = [episode for episode in state.episodes if not any(map(is_of_another, episode["reflections"]))]
    return f"Your own story so far, as you tell it.\n{text}" if (text := tell(state)) else ""


def tell(state: State) -> str:
    """It holds no id, time or score, so a prompt changes only when the story does."""
    themes = sorted(state.themes, key=lambda theme: -theme["salience"])
    primary = state.primary and state.primary["goal"]
    sections = {
        "My dominant theme": [theme["label"] for theme in themes[:1]],
        "My other themes": [theme["label"] for theme in themes[1:] if theme["salience"] >= _MIN_SALIENCE],
        "What has shaped me": [
            f"{episode['description']} ({'good' if episode['valence'] > 0 else 'bad'})"
            for episode in state.episodes
            if abs(episode["valence"]) > _MIN_VALENCE
        ],
        "My primary goal": [goal["text"] for goal in state.open_goals if goal["id"] == primary],
        "Goals that I am considering": [goal["text"] for goal in state.open_goals if goal["id"] != primary],
    }
    return "\n\n".join("\n- ".join([f"{title}:", *items]) for title, items in sections.items() if items)
