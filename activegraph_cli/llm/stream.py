"""A streamed reply: its bytes cut into events, and what they amount to."""

from __future__ import annotations

import re
from collections.abc import Iterator

from activegraph_cli.jsontext import Pairs, dumps
from activegraph_cli.llm.api import UNKNOWN, Api, apis
from activegraph_cli.llm.reply import latest
from activegraph_cli.llm.server_event import FAILURE, LAST, ServerEvent

# An empty line. Each line end is matched whole, so that \r\n is never taken for two.
_END_OF_EVENT = re.compile(rb"(?>\r\n|\n|\r){2}")


def is_stream(content_type: str | None) -> bool:
    return (content_type or "").lower().startswith("text/event-stream")


class Stream:
    """The events of one reply so far. `error` is the event that reported a failure, if one has.

    Its `api` is told by the events and not by the request's path, since a host may serve an API at a path of its own.
    """

    def __init__(self) -> None:
        self.api: Api = UNKNOWN
        self.events: list[ServerEvent] = []
        self.error: ServerEvent | None = None
        self.has_ended = False
        self._unfinished = bytearray()

    def feed(self, chunk: bytes) -> Iterator[ServerEvent]:
        """Take the next bytes, and yield the events that they complete."""
        start = max(len(self._unfinished) - 4, 0)
        self._unfinished += chunk
        while end := _END_OF_EVENT.search(self._unfinished, start):
            event = self._read(bytes(self._unfinished[: end.end()]))
            del self._unfinished[: end.end()]
            start = 0
            if event.fields:
                self.events.append(event)
            if event.meaning == LAST:
                self.has_ended = True
            elif event.meaning == FAILURE and not self.error:
                self.error = event
            yield event

    def _read(self, raw: bytes) -> ServerEvent:
        event = ServerEvent(raw)
        if self.api is UNKNOWN:
            self.api = next((api for api in apis() if api.has_event(event)), UNKNOWN)
        event.meaning = self.api.meaning_of(event)
        return event

    @property
    def lacks_only_an_empty_line(self) -> bool:
        """Whether it stops after a last event that is whole but for that line, as the streams of some servers do."""
        return bool(self._unfinished) and self._read(bytes(self._unfinished)).meaning == LAST

    @property
    def is_complete(self) -> bool:
        """Whether it is whole, if the server closes it now."""
        if self.has_ended:
            return True
        if self.api is UNKNOWN:
            return bool(self.events) and not self._unfinished.strip()
        return self.api.is_whole(self.events)

    @property
    def usage(self) -> Pairs:
        """The tokens that its events report. A later figure replaces an earlier one."""
        return Pairs(latest(self.api.usage_in(event.data) for event in self.events).items())

    def as_one_reply(self) -> bytes:
        """The content that the reply would have had without streaming, or that of the event which failed it."""
        if self.error:
            return self.error.fields.get("data", "").encode()
        return dumps(self.api.assembled(self.events, self.usage)).encode(errors="backslashreplace")
