"""What a goal rests on. It is copied into the goal, since themes are replaced and episodes dropped."""

from collections.abc import Iterable

from activegraph_cli import Context

from .lines import Record
from .state import State

_MAX_QUOTES = 20
_MAX_QUOTE_CHARS = 200


def strongest(themes: Iterable[Record], axes: list[str]) -> Record | None:
    """The theme with the highest salience times weight, if any feeds these axes."""

    def pull(theme: Record) -> float:
        return float(theme["salience"] * sum(theme["weights"].get(axis, 0) for axis in axes))

    return max((theme for theme in themes if pull(theme) > 0), key=pull, default=None)


def grounds(context: Context, state: State, theme: Record) -> Record:
    store, run = context.store, context.run
    linked = {edge["dst"] for edge in store.graph(run, edges=True, kind="supported_by", src=theme["id"])}
    episodes = [episode for episode in state.episodes if episode["id"] in linked]
    sources = [*dict.fromkeys(source for episode in episodes for source in episode["reflections"])]
    quoted = [node for source in sources[-_MAX_QUOTES:] for node in store.graph(run, id=source)]
    return {
        "theme": {"id": theme["id"], "label": theme["label"]},
        "episodes": [{key: episode[key] for key in ("id", "description", "reflections")} for episode in episodes],
        "reflections": [{"id": node["id"], "text": node["data"]["text"][:_MAX_QUOTE_CHARS]} for node in quoted],
    }
