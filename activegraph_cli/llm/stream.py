"""A streamed answer: its server-sent events, and what they say of its end.

Events are told by their shape, which is that of OpenAI's chat completions, its Responses, or Anthropic's messages.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from activegraph_cli.jsontext import JsonError, Pairs, check_depth, parse
from activegraph_cli.llm.reply import items_at, member, string_at

# An empty line. Each line end is matched whole, so that \r\n is never taken for two.
_END_OF_EVENT = re.compile(rb"(?>\r\n|\n|\r){2}")
_LINE_END = re.compile(r"\r\n|\n|\r")
_MAX_DEPTH = 100
_DONE = "[DONE]"
_ENDS = ("response.completed", "response.incomplete", "message_stop")
_FAILURES = ("error", "response.failed")
_CLOSING = ("content_block_stop", "message_delta")


def is_stream(content_type: str | None) -> bool:
    return (content_type or "").lower().startswith("text/event-stream")


class ServerEvent:
    """One server-sent event. `fields` are its own, such as `event` and `data`, and a comment has none.

    `data` is its data parsed, if that is a JSON object.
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

    @property
    def choices(self) -> list[object]:
        return items_at(self.data, "choices")

    @property
    def text(self) -> str:
        """The piece of the answer's text that it brings, in a chat completion or a message."""
        if self.type == "content_block_delta":
            return string_at(self.data, "delta", "text") or ""
        return "".join(string_at(choice, "delta", "content") or "" for choice in self.choices[:1])

    @property
    def finishes_a_choice(self) -> bool:
        return any(member(choice, "finish_reason") for choice in self.choices)

    @property
    def is_last(self) -> bool:
        return self.type in _ENDS or self.fields.get("data") == _DONE

    @property
    def is_failure(self) -> bool:
        return self.type in _FAILURES or bool(member(self.data, "error"))

    @property
    def is_closing(self) -> bool:
        """Whether it says that the answer or a part of it is whole, so that an agent may act on it."""
        says_so = self.type.endswith(".done") or self.type in _CLOSING or self.finishes_a_choice
        return says_so or self.is_last or self.is_failure

    @property
    def brings_more(self) -> bool:
        """Whether it shows that the model is still writing."""
        deltas = (member(choice, "delta") for choice in self.choices)
        has_delta = any(isinstance(delta, Pairs) and any(value for _, value in delta) for delta in deltas)
        return not self.is_closing and (has_delta or self.type.endswith(("delta", ".added", "_start")))


class Stream:
    """The events of one answer so far. `error` is the event that reported a failure, if one has."""

    def __init__(self) -> None:
        self.events: list[ServerEvent] = []
        self.error: ServerEvent | None = None
        self.has_ended = False
        self._unfinished = bytearray()

    def feed(self, chunk: bytes) -> Iterator[ServerEvent]:
        """Take the next bytes, and yield the events that they complete."""
        start = max(len(self._unfinished) - 4, 0)
        self._unfinished += chunk
        while end := _END_OF_EVENT.search(self._unfinished, start):
            event = ServerEvent(bytes(self._unfinished[: end.end()]))
            del self._unfinished[: end.end()]
            start = 0
            self.events += [event] if event.fields else []
            self.error = self.error or (event if event.is_failure else None)
            self.has_ended |= event.is_last
            yield event

    @property
    def lacks_only_an_empty_line(self) -> bool:
        """Whether it stops after a last event that is whole but for that line, as the streams of some servers do."""
        return bool(self._unfinished) and ServerEvent(bytes(self._unfinished)).is_last

    @property
    def is_complete(self) -> bool:
        """Whether it is whole, if the server closes it now. Some servers leave out the [DONE] of a chat."""
        if self.has_ended or any(event.finishes_a_choice for event in self.events):
            return True
        return not (self._unfinished.strip() or not self.events or any(map(_is_of_known_api, self.events)))

    @property
    def usage(self) -> Pairs:
        """The tokens that its events report. A later figure replaces an earlier one."""
        usage: dict[str, object] = {}
        for event in self.events:
            for path in (("usage",), ("message", "usage"), ("response", "usage")):
                if isinstance(found := member(event.data, *path), Pairs):
                    usage |= {name: figure for name, figure in found if figure is not None}
        return Pairs(usage.items())


def _is_of_known_api(event: ServerEvent) -> bool:
    return member(event.data, "choices") is not None or event.type.startswith(("response.", "message_", "content_"))


def _object_in(text: str) -> Pairs | None:
    if not text.startswith("{"):
        return None
    try:
        value: Pairs = parse(text)
        check_depth(value, text, _MAX_DEPTH)
    except JsonError:
        return None
    return value
