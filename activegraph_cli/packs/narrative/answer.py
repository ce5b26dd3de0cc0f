"""What is usable in a model's answer. One poor item does not spoil the others."""

import json
import math
import re

from activegraph_cli import Error

from .lines import Record
from .state import AXES, clamp

_MAX_TAGS = 12


def parse(text: str) -> Record:
    """The last JSON object that has themes, since prose, fences and drafts may surround it."""
    for start in reversed([*re.finditer(r'\{\s*"', text)]):
        try:
            value = json.JSONDecoder(strict=False).raw_decode(text, start.start())[0]
        except (ValueError, RecursionError):
            continue
        if "themes" in value:
            return dict(value)
    raise Error("the model's answer holds no JSON object with themes")


def episodes_in(answer: Record, batch: list[Record]) -> list[Record]:
    episodes = []
    for item in _records(answer.get("episodes")):
        if not (description := _text(item.get("description"), 500)):
            continue
        cited = {int(number) for number in re.findall(r"\d{1,9}", str(item.get("reflections")))}
        # It came from this batch, even if the model does not say from where in it.
        sources = [reflection for n, reflection in enumerate(batch, 1) if n in cited] or batch
        episodes.append(
            {
                "description": description,
                "valence": _number(item.get("valence"), -1),
                "tags": _tags(item.get("tags")),
                "start": min(source["at"] for source in sources),
                "end": max(source["at"] for source in sources),
                "reflections": [source["id"] for source in sources],
            }
        )
    return episodes


def themes_in(answer: Record) -> list[Record]:
    return [
        {
            "label": label,
            "salience": _number(item.get("salience"), 0),
            "tags": _tags(item.get("tags")),
            "weights": _weights(item.get("weights")),
        }
        for item in _records(answer.get("themes"))
        if (label := _text(item.get("label"), 100))
    ]


def _records(value: object) -> list[Record]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _text(value: object, limit: int) -> str:
    """One line, or nothing if it has no word, like the "..." of the prompt's example."""
    if not isinstance(value, str) or not re.search(r"\w", value):
        return ""
    return " ".join(value.encode(errors="replace").decode().split())[:limit]


def _number(value: object, low: float) -> float:
    try:
        number = float(str(value))
    except ValueError:
        return 0.0
    return clamp(number, low, 1) if math.isfinite(number) else 0.0


def _tags(value: object) -> list[str]:
    listed = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else []
    return [*dict.fromkeys(filter(None, (_text(tag, 50).casefold() for tag in listed)))][:_MAX_TAGS]


def _weights(value: object) -> dict[str, float]:
    given = {key.strip().casefold(): weight for item in _records(value) for key, weight in item.items()}
    return {axis: weight for axis in AXES if (weight := _number(given.get(axis), -1))}
