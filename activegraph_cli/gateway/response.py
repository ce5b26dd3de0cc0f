"""A provider's response as the response of a call, and back."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import shortened
from activegraph_cli.gateway.body import JsonBody, decoded
from activegraph_cli.gateway.forwarding import MAX_ERROR_CHARS, Recorded
from activegraph_cli.jsontext import dumps
from activegraph_cli.jsontext.access import member
from activegraph_cli.jsontext.binary import as_field, from_field
from activegraph_cli.llm.api import usage_in
from activegraph_cli.llm.event_runs import events_in, runs_of
from activegraph_cli.llm.reply import complaint_in
from activegraph_cli.redaction import in_bytes

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from activegraph_cli.llm.server_event import ServerEvent
    from activegraph_cli.llm.stream import Stream

# No other header is stored, since any may hold a credential. The SDKs show or obey these.
_KEPT_HEADERS = ("content-type", "request-id", "x-request-id", "x-should-retry")
_EVENTS_PER_WRITE = 200


class Response:
    """A response, as far as it has come. `status` is 0 until there is one.

    A streamed one has `stream`, and `events` are those that are for the script. `fault` says why it was `cut`.
    """

    def __init__(self) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self.content = bytearray()
        self.stream: Stream | None = None
        self.events: list[ServerEvent] = []
        self.cut = self.fault = ""
        self.usage: object = None

    def fields(self, secrets: Mapping[str, str], found: set[str] | None = None) -> dict[str, object]:
        """The payload of its `llm.responded`, less the model. This also sets `usage`."""
        body = None if self.stream or self.cut else JsonBody(decoded(bytes(self.content)), ()).value
        self.usage = self.stream.usage if self.stream else usage_in(body)
        is_stored_as_json = body is not None and self.status < 300 and not member(body, "error")
        content = b"" if is_stored_as_json else in_bytes(bytes(self.content), secrets, found)
        error = self._error(body, content)
        fields: dict[str, object] = {"exit": 1, "error": shortened(error, MAX_ERROR_CHARS)} if error else {"exit": 0}
        fields |= {"cut": self.cut} if self.cut else {}
        if self.status:
            kept = {name: self.headers[name] for name in _KEPT_HEADERS if name in self.headers}
            fields |= {"status": self.status, "headers": kept}
        if self.stream:
            fields["events"] = runs_of(self.events)
        elif body is not None:
            fields["body"] = body
        elif content and not self.cut:
            fields |= as_field("content", content)
        return fields

    def _error(self, body: object, content: bytes) -> str:
        if self.stream and (event := self.stream.error):
            return f"the stream failed: {self.stream.api.complaint_in(event)}"
        if self.cut:
            return self.fault
        if self.status >= 300 or member(body, "error"):
            return f"HTTP {self.status}: {complaint_in(content)}".removesuffix(": ")
        return ""


class RecordedReply(Recorded):
    """Such a response from the log."""

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.is_stream = "events" in fields
        kept = dict(fields.get("headers", ()))
        self.headers = [(name.encode(), str(kept[name]).encode()) for name in _KEPT_HEADERS if name in kept]
        # The SDK will try again as it did then, and nothing is gained by its waiting.
        self.headers += [(b"retry-after-ms", b"1")] if self.error else []
        self._fields = fields

    def pieces(self) -> Iterator[bytes]:
        if self.is_stream:
            events = events_in(self._fields["events"])
            while some := b"".join(islice(events, _EVENTS_PER_WRITE)):
                yield some
        elif "body" in self._fields:
            yield dumps(self._fields["body"]).encode(errors="backslashreplace")
        else:
            yield from_field("content", self._fields)
