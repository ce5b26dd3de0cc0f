"""A request to a model that is being made, whose stream is read event by event."""

from __future__ import annotations

import asyncio
from contextlib import aclosing
from typing import TYPE_CHECKING

import httpx2

from activegraph_cli.gateway.client import forwarded
from activegraph_cli.gateway.forwarding import CutOff, Forwarding
from activegraph_cli.gateway.response import Response
from activegraph_cli.llm.api import tokens_in
from activegraph_cli.llm.stream import Stream, is_stream

if TYPE_CHECKING:
    from activegraph_cli.gateway.client import Client
    from activegraph_cli.gateway.onward import Onward
    from activegraph_cli.gateway.request import HttpRequest
    from activegraph_cli.llm.question import Tokens

# After its last event, a stream is given this long to close, so that its connection can be used again.
_CLOSING_S = 0.05


class ModelForwarding(Forwarding):
    """Its response may have `max_bytes`."""

    def __init__(self, client: Client, request: HttpRequest, onward: Onward, max_bytes: int) -> None:
        super().__init__(client, request.secrets)
        self._request = request
        self._onward = onward
        self._max_bytes = max_bytes
        self._response = Response()
        self._headers: list[tuple[bytes, bytes]] = []
        # What the script is given only once the response is on disk.
        self._held = bytearray()

    async def forward(self) -> None:
        if asking := self._request.asking_for_usage():
            await self._send(asking, hides_usage=True)
            said = self._response.content
            if self._response.status < 400 or not self._request.api.refuses_usage(said):
                return
            said.clear()  # this provider does not know the option
        await self._send(self._client.content, hides_usage=False)

    @property
    def is_whole(self) -> bool:
        return bool(self._response.stream and self._response.stream.has_ended)

    def fields(self, found: set[str]) -> dict[str, object]:
        self._response.cut, self._response.fault = self.cut, self.fault
        return self._response.fields(self._secrets, found)

    def tokens(self) -> Tokens:
        # Fetching a stored response shows its usage again, and costs nothing.
        return tokens_in(self._response.usage if self._client.method == "POST" else None)

    async def deliver(self) -> None:
        client, response = self._client, self._response
        if response.stream:
            await client.write(bytes(self._held), is_last=not self.cut)
        elif self.cut:
            await self._tell_of_fault()
        else:
            await client.answer(response.status, self._headers, bytes(response.content))

    async def _send(self, content: bytes, hides_usage: bool) -> None:
        response, most = self._response, self._max_bytes
        async with aclosing(await self._onward.send(content, b"gzip")) as theirs:
            response.status, response.headers = theirs.status_code, theirs.headers
            self._headers = forwarded(theirs.headers.raw, b"content-encoding")
            if theirs.is_success and is_stream(theirs.headers.get("content-type")):
                response.stream = Stream()
                await self._client.begin(response.status, self._headers)
            size = 0
            try:
                async with asyncio.timeout(None) as closing:
                    async for chunk in theirs.aiter_bytes():
                        if (size := size + len(chunk)) > most:
                            raise CutOff(f"its answer is over {most} bytes (AG_MAX_VALUE)")
                        await self._take(chunk, hides_usage)
                        if response.stream and response.stream.has_ended and not closing.when():
                            closing.reschedule(asyncio.get_running_loop().time() + _CLOSING_S)
            except (TimeoutError, httpx2.RequestError):
                if not (response.stream and response.stream.has_ended):
                    raise
        if response.stream:
            await self._take(b"\n\n" if response.stream.lacks_only_an_empty_line else b"", hides_usage)
            if not (response.stream.is_complete or response.stream.error):
                raise CutOff("the stream broke off")

    async def _take(self, chunk: bytes, hides_usage: bool) -> None:
        """Pass a stream's events on as they come, but none that an agent may act on as the end of the answer."""
        response, ready = self._response, bytearray()
        if not response.stream:
            response.content += chunk
            return
        for event in response.stream.feed(chunk):
            if hides_usage and self._request.api.is_only_usage(event):
                continue
            response.events += [event] if event.fields else []
            is_held = event.is_closing or (bool(self._held) and not event.brings_more)
            self._held += event.raw
            if not is_held:
                ready += self._held
                self._held.clear()
        if ready:
            await self._client.write(bytes(ready))
