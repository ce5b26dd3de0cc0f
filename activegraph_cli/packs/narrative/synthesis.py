"""The synthesiser, which alone calls the model."""

import json
import re
from collections.abc import Iterable, Iterator

from activegraph_cli import Context, Error

from .answer import episodes_in, parse, themes_in
from .lines import Record, created, edge, removed, updated
from .state import State, same, unread
from .ticks import is_overtaken, time_of


def synthesise(context: Context) -> Iterator[Record]:
    if is_overtaken(context):
        return
    now, state, settings = time_of(context), State.of(context), context.settings
    waiting = [reflection for reflection in unread(context, now) if reflection["at"] <= now]
    if not waiting or not (context["event"]["payload"].get("force") is True or _is_due(state, waiting, now)):
        return
    batch = waiting[: max(settings["max_batch"], 1)]
    # No schema goes with it, since one wrong field would then cost the whole answer.
    answer = parse(context.llm(_prompt(context, state, batch)))
    new = _distinct(episodes_in(answer, batch), "description", state.episodes)
    episodes = state.episodes + [episode | {"id": f"$episode{n}"} for n, episode in enumerate(new)]
    episodes = episodes[-max(settings["max_episodes"], 1) :]
    # Pruning comes first, or an answer with only faint themes would erase the story's own.
    if not (themes := _pruned(themes_in(answer), episodes, settings)):
        raise Error("the model's answer leaves no theme that is salient and shares a tag with an episode")
    yield from _write_episodes(state, episodes)
    yield from _write_themes(state, themes, episodes, now)
    yield from _write_story(state, themes, batch)


def _is_due(state: State, waiting: list[Record], now: float) -> bool:
    watermark, settings = state.story.get("watermark"), state.settings
    if not watermark or now - watermark["at"] >= 60 * settings["quiet_minutes"]:
        return True
    new = _tokens(reflection["text"] for reflection in waiting)
    old = _tokens(episode["description"] for episode in state.episodes)
    distance = len(new ^ old) / max(len(new | old), 1)
    return bool(len(waiting) >= settings["min_reflections"] and distance >= settings["min_novelty"])


def _tokens(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in re.findall(r"\w+", text.casefold())}


def _prompt(context: Context, state: State, batch: list[Record]) -> str:
    episodes = [f"- {e['description']} (valence {e['valence']}; tags: {', '.join(e['tags'])})" for e in state.episodes]
    return context.prompt(
        "synthesise",
        episodes="\n".join(episodes) or "(none)",
        reflections="\n".join(f"{n}. {' '.join(item['text'].split())}" for n, item in enumerate(batch, 1)),
        labels=json.dumps([theme["label"] for theme in state.themes], ensure_ascii=False),
    )


def _distinct(items: list[Record], field: str, known: Iterable[Record] = ()) -> list[Record]:
    seen, kept = {item[field].casefold() for item in known}, []
    for item in items:
        if (key := item[field].casefold()) not in seen:
            seen.add(key)
            kept.append(item)
    return kept


def _supporting(theme: Record, episodes: list[Record]) -> list[Record]:
    return [episode for episode in episodes if any(tag.casefold() in theme["tags"] for tag in episode["tags"])]


def _pruned(themes: list[Record], episodes: list[Record], settings: Record) -> list[Record]:
    """A theme without an episode goes too: no goal of its making would lead back to a reflection."""
    kept = [theme for theme in themes if theme["salience"] >= settings["min_salience"] and _supporting(theme, episodes)]
    return _distinct(sorted(kept, key=lambda theme: -theme["salience"]), "label")[: max(settings["max_themes"], 1)]


def _write_episodes(state: State, episodes: list[Record]) -> Iterator[Record]:
    kept = {episode["id"] for episode in episodes}
    yield from (removed(episode["id"]) for episode in state.episodes if episode["id"] not in kept)
    for episode in episodes:
        if (name := episode["id"]).startswith("$"):
            yield created("episode", {key: value for key, value in episode.items() if key != "id"}, name[1:])
            yield from (edge(name, "from", reflection) for reflection in episode["reflections"])


def _write_themes(state: State, themes: list[Record], episodes: list[Record], now: float) -> Iterator[Record]:
    yield from (removed(theme["id"]) for theme in state.themes)
    for n, theme in enumerate(themes):
        start = next((old["start"] for old in state.themes if same(old["label"], theme["label"])), now)
        yield created("theme", theme | {"start": start}, f"theme{n}")
        yield from (edge(f"$theme{n}", "supported_by", episode["id"]) for episode in _supporting(theme, episodes))


def _write_story(state: State, themes: list[Record], batch: list[Record]) -> Iterator[Record]:
    story, outline = state.story, [{key: theme[key] for key in ("label", "salience", "weights")} for theme in themes]
    data = {
        "syntheses": story["syntheses"] + 1,
        "watermark": {"reflection": batch[-1]["id"], "at": batch[-1]["at"]},
        # The escalation rule looks back this far.
        "recent": [*story["recent"], outline][-max(state.settings["streak"], 1) :],
    }
    yield updated(story["id"], **data) if "id" in story else created("story", data, "story")
    yield from (edge(story.get("id", "$story"), "has_read", reflection["id"]) for reflection in batch)
