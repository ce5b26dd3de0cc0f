"""Users' text, made short and visible. Each format then adds its own quoting."""

from __future__ import annotations

import re
from itertools import islice

from activegraph_cli.errors import shortened
from activegraph_cli.jsontext import parse, spelled_members

MAX_LINE_CHARS = 48
_MAX_FIELDS = 4
# Controls, marks that reorder text, and what neither UTF-8 nor XML can hold.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """Unsafe characters become JSON escapes, so JSON text keeps its value."""
    return _UNSAFE.sub(lambda found: "\\n" if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text)


def line(text: str, max_chars: int = MAX_LINE_CHARS) -> str:
    return visible(shortened(text, max_chars, "…"))


def fields(data: str) -> list[tuple[str, str]]:
    """The first members of an object's data, as (name, value). A line that is only a value has no name."""
    if data[0] != "{":
        return [("", _value(data))]
    members = spelled_members(data)
    shown = [(line(name), _value(value)) for name, (_, value) in islice(members.items(), _MAX_FIELDS)]
    return shown + ([("", f"… {len(members) - _MAX_FIELDS} more")] if len(members) > _MAX_FIELDS else [])


def _value(text: str) -> str:
    return line(parse(text) if text[0] == '"' else text)
