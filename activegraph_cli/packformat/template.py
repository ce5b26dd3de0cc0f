"""Templates: text with places such as {{task.data.title}}."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from activegraph_cli.errors import InvalidError

_PLACE = re.compile(r"\{\{\s*([A-Za-z_][\w-]*(?:\.[\w-]+)*)\s*\}\}")


def paths_in(template: object) -> list[str]:
    if isinstance(template, (dict, list)):
        return [
            path for part in (template.values() if isinstance(template, dict) else template) for path in paths_in(part)
        ]
    return _PLACE.findall(template) if isinstance(template, str) else []


def look_up(path: str, values: Mapping[str, Any]) -> Any:
    found: Any = values
    for step in path.split("."):
        if isinstance(found, list) and step.isdecimal() and int(step) < len(found):
            found = found[int(step)]
        elif isinstance(found, Mapping) and step in found:
            found = found[step]
        else:
            raise InvalidError(f"there is no value for {{{{{path}}}}}")
    return found


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def render(template: str, values: Mapping[str, Any]) -> str:
    """Fill in a template's places. It takes one pass, so that braces in a value stay text."""
    return _PLACE.sub(lambda place: as_text(look_up(place[1], values)), template)


def fill(template: object, values: Mapping[str, Any]) -> Any:
    """Render each string in a structure. One that is a single place becomes the value itself."""
    if isinstance(template, dict):
        return {key: fill(part, values) for key, part in template.items()}
    if isinstance(template, list):
        return [fill(part, values) for part in template]
    if not isinstance(template, str):
        return template
    whole = _PLACE.fullmatch(template)
    return look_up(whole[1], values) if whole else render(template, values)
