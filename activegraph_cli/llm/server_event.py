"""One event of a streamed reply, in the format of server-sent events."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from activegraph_cli.jsontext import JsonError, Pairs, check_depth, dumps, parse
from activegraph_cli.jsontext.access import string_at

if TYPE_CHECKING:
    from collections.abc import Mapping

# What an event says of the answer: nothing, as a ping does; that the model is still writing; that the answer or a part
# of it is whole; that no event follows; or that it has failed.
NOTHING, MORE, CLOSING, LAST, FAILURE = "nothing", "more", "closing", "last", "failure"
# The data with which OpenAI ends its streams, as many others do.
DONE = "[DONE]"

_LINE_END = re.compile(r"\r\n|\n|\r")
_MAX_DEPTH = 100


class ServerEvent:
    """One server-sent event. `fields` are its own, such as `event` and `data`, and a comment has none.

    `data` is its data parsed, if that is a JSON object. `meaning` is set by the stream that reads it.
    """

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self.fields: dict[str, str] = {}
        for line in _LINE_END.split(raw.decode("utf-8-sig", errors="replace")):
            name, _, value = line.partition(":")
            if name in ("event", "data", "id", "retry"):
                before = self.fields["data"] + "\n" if name == "data" and "data" in self.fields else ""
                self.fields[name] = before + value.removeprefix(" ")
        self.data = _object_in(self.fields.get("data", ""))
        self.type = string_at(self.data, "type") or self.fields.get("event", "")
        self.meaning = NOTHING

    @classmethod
    def of(cls, data: Mapping[str, object] | str) -> ServerEvent:
        """Make the event that carries some data. It is named after the data's `type`, if there is one."""
        name = "" if isinstance(data, str) or "type" not in data else f"event: {data['type']}\n"
        text = data if isinstance(data, str) else dumps(data)
        return cls(f"{name}data: {text}\n\n".encode(errors="backslashreplace"))

    @property
    def is_closing(self) -> bool:
        """Whether it says that the answer or a part of it is over, so that an agent may act on it."""
        return self.meaning in (CLOSING, LAST, FAILURE)

    @property
    def brings_more(self) -> bool:
        return self.meaning == MORE


def _object_in(text: str) -> Pairs | None:
    if not text.startswith("{"):
        return None
    try:
        value: Pairs = parse(text)
        check_depth(value, text, _MAX_DEPTH)
    except JsonError:
        return None
    return value
