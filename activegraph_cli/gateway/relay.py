"""One request to the gateway as a call: served from the log, or forwarded and recorded."""

from __future__ import annotations

import asyncio
from contextlib import aclosing
from itertools import islice
from typing import TYPE_CHECKING, Any

import httpx2

from activegraph_cli.gateway.client import Refusal, forwarded
from activegraph_cli.gateway.request import HttpRequest
from activegraph_cli.gateway.response import BY_PROVIDER, BY_SCRIPT, Recorded, Response
from activegraph_cli.jsontext import fields_in
from activegraph_cli.llm.api import tokens_in
from activegraph_cli.llm.by_gateway import HEADER
from activegraph_cli.llm.cost import figures_of, load_prices_meanwhile
from activegraph_cli.llm.endpoint import address_of, basic_token
from activegraph_cli.llm.stream import Stream, is_stream
from activegraph_cli.llm.transport import CONNECT_S, reason_of
from activegraph_cli.log.usage import figures_in
from activegraph_cli.process.capture import TIMED_OUT
from activegraph_cli.redaction import in_text
from activegraph_cli.write.budget import require_price, warn_if_unpriced
from activegraph_cli.write.scope import within_call

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from urllib.parse import SplitResult

    from activegraph_cli.gateway.body import Beginnings
    from activegraph_cli.gateway.client import Client
    from activegraph_cli.gateway.routes import Routes
    from activegraph_cli.gateway.upstreams import Upstream
    from activegraph_cli.session import Session
    from activegraph_cli.steps.call import Call
    from activegraph_cli.steps.shared_session import SharedSession
    from activegraph_cli.steps.waiting import Waiting

# After its last event, a stream is given this long to close, so that its connection can be used again.
_CLOSING_S = 0.05
# A script that gave up on a call is served no answer until it gives up again, or for this long at most.
_SPARE_S, _LONGEST_SILENCE_S = 2.0, 30.0
_EVENTS_PER_WRITE = 200


class _CutOff(Exception):
    """Why a provider's response is not whole."""


class Relay:
    """One request. `rest` is its path after the route.

    The script's own timeouts are the only ones: once it has given up, the provider is cut off too.
    """

    def __init__(
        self,
        routes: Routes,
        upstream: Upstream,
        rest: str,
        client: Client,
        beginnings: Beginnings,
        transport_to: Callable[[SplitResult], httpx2.AsyncHTTPTransport],
    ) -> None:
        self._upstream = upstream
        self._rest = rest
        self._client = client
        self._beginnings = beginnings
        self._transport_to = transport_to
        self._settings = routes.settings
        self._loops = routes.loops
        self._shared = None if HEADER in client.headers else routes.session  # `llm` records its own call
        self._scope = within_call(routes.environment, client.sender.call)
        self._request = HttpRequest(client, rest, upstream.secrets | routes.settings.secrets | routes.own_secrets)
        self._response = Response()
        self._headers: list[tuple[bytes, bytes]] = []
        # What the script is given only once the response is on disk.
        self._held = bytearray()
        self._gone = asyncio.create_task(client.gone())
        self._is_over = asyncio.Event()

    async def run(self) -> None:
        try:
            await self._answer()
        finally:
            self._gone.cancel()
            self._is_over.set()

    async def end(self) -> None:
        """Go on as if the script had closed its connection, and wait until the call is recorded."""
        self._gone.cancel()
        await self._is_over.wait()

    async def _answer(self) -> None:
        shared, response = self._shared, self._response
        call, served = await asyncio.wrap_future(shared.submit(self._begin, self._scope)) if shared else (None, None)
        if shared and call and served and not await self._serve(shared, call, served):
            return
        try:
            if not await self._unless_gone(self._forward()):
                is_whole = response.stream and response.stream.has_ended
                response.cut, response.fault = ("", "") if is_whole else (BY_SCRIPT, "the script gave up on it")
        except Exception as fault:
            reason = reason_of(fault) if isinstance(fault, httpx2.RequestError) else str(fault) or repr(fault)
            response.cut, response.fault = BY_PROVIDER, f"{self._upstream.variable}: {reason}"
        if shared and call:
            await asyncio.wrap_future(shared.later(lambda session: self._finish(session, call)))
        await self._unless_gone(self._deliver())

    async def _unless_gone(self, work: Coroutine[Any, Any, None]) -> bool:
        """Returns whether the work was done before the script went."""
        task = asyncio.create_task(work)
        await asyncio.wait([task, self._gone], return_when=asyncio.FIRST_COMPLETED)
        if task.cancel():
            await asyncio.wait([task])
        return not task.cancelled() and task.result() is None

    def _begin(self, session: Session) -> Waiting[tuple[Call, Recorded | None]]:
        assert self._shared
        request, run = self._request, self._shared.run

        def call_with(body: str | None) -> Call:
            if body is not None:
                request.replace_body(body)
            call = request.call(session, run, self._beginnings)
            if request.asks_a_model and request.model not in session.settings.prices:
                call.before_making = lambda: require_price(session, run, request.model)
            return call

        if request.is_chat:
            call, served = yield from self._loops.begin(session, run, request.api, request.text(session), call_with)
        else:
            call = call_with(None)
            served = yield from call.begin()
        return call, Recorded(fields_in(served)) if served else None

    def _finish(self, session: Session, call: Call) -> None:
        assert self._shared
        request, response = self._request, self._response
        try:
            fields = response.fields(request.secrets, call.found)
            if response.cut == BY_SCRIPT and not request.is_repeatable:
                fields["exit"] = TIMED_OUT  # it may have had its effect
            # Fetching a stored response shows its usage again, and costs nothing.
            usage = response.usage if self._client.method == "POST" else None
            figures = figures_of(tokens_in(usage), request.model, session.settings.prices.get(request.model))
            if request.asks_a_model and "error" not in fields:
                warn_if_unpriced(session, self._shared.run, request.model, figures)
            call.finish(fields, {"provider": self._upstream.route} | figures)
        finally:
            call.abandon()

    async def _serve(self, shared: SharedSession, call: Call, recorded: Recorded) -> bool:
        """Give the script a recorded response. Returns True if the call is to be made after all."""
        if recorded.cut != BY_SCRIPT:
            try:
                await self._unless_gone(self._send(recorded, 0))
            finally:
                shared.note_delivered(call)
            return False
        shared.note_delivered(call)
        silence_s = (figures_in(call.ctx).dur_ms or 0) / 1000 + _SPARE_S
        if recorded.is_stream or silence_s > _LONGEST_SILENCE_S:
            await self._unless_gone(self._send(recorded, min(silence_s, _LONGEST_SILENCE_S)))
        elif await self._unless_gone(asyncio.sleep(silence_s)):
            # The script has not given up this time, so it was a signal that made it.
            again = await asyncio.wrap_future(shared.submit(lambda _: call.begin_again(), self._scope))
            if again is None:
                return True
            await self._unless_gone(self._send(Recorded(fields_in(again)), 0))
        return False

    async def _send(self, recorded: Recorded, silence_s: float) -> None:
        client = self._client
        if recorded.is_stream:
            await client.begin(recorded.status, recorded.headers)
            events = recorded.events
            while some := b"".join(islice(events, _EVENTS_PER_WRITE)):
                await client.write(some)
                await asyncio.sleep(0)
        if silence_s:
            await asyncio.sleep(silence_s)
        if recorded.cut or not recorded.status:
            await client.refuse(Refusal(502, recorded.error, may_pass=True))
        elif recorded.is_stream:
            await client.write(b"", is_last=True)
        else:
            await client.answer(recorded.status, recorded.headers, recorded.content)

    async def _deliver(self) -> None:
        client, response = self._client, self._response
        if response.stream:
            await client.write(bytes(self._held), is_last=not response.cut)
        elif response.cut:
            await client.refuse(Refusal(502, in_text(response.fault, self._request.secrets), may_pass=True))
        else:
            await client.answer(response.status, self._headers, bytes(response.content))

    async def _forward(self) -> None:
        if self._shared and self._request.generates and self._request.model not in self._settings.prices:
            load_prices_meanwhile()
        if asking := self._shared and self._request.asking_for_usage():
            await self._exchange(asking, hides_usage=True)
            said = self._response.content
            if self._response.status < 400 or not self._request.api.refuses_usage(said):
                return
            said.clear()  # this provider does not know the option
        await self._exchange(self._client.content, hides_usage=False)

    async def _exchange(self, content: bytes, hides_usage: bool) -> None:
        response, most = self._response, max(self._settings.max_value, self._settings.max_payload)
        if not (url := self._upstream.url):
            raise _CutOff(
                f"its address is not set, or only in a .env file; give `--upstream {self._upstream.variable}=URL`"
            )
        async with aclosing(await self._transport_to(url).handle_async_request(self._outgoing(url, content))) as theirs:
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
                            raise _CutOff(f"its answer is over {most} bytes (AG_MAX_VALUE)")
                        await self._take(chunk, hides_usage)
                        if response.stream and response.stream.has_ended and not closing.when():
                            closing.reschedule(asyncio.get_running_loop().time() + _CLOSING_S)
            except (TimeoutError, httpx2.RequestError):
                if not (response.stream and response.stream.has_ended):
                    raise
        if response.stream:
            await self._take(b"\n\n" if response.stream.lacks_only_an_empty_line else b"", hides_usage)
            if not (response.stream.is_complete or response.stream.error):
                raise _CutOff("the stream broke off")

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

    def _outgoing(self, url: SplitResult, content: bytes) -> httpx2.Request:
        client = self._client
        target = self._upstream.url_for(self._rest, client.query)._replace(netloc=address_of(url))
        basic = [(b"authorization", f"Basic {token}".encode())] if (token := basic_token(url)) else []
        headers = [*forwarded(client.raw_headers, *dict(basic)), *basic, (b"accept-encoding", b"gzip")]
        timeout = {"timeout": httpx2.Timeout(None, connect=CONNECT_S).as_dict()}
        return httpx2.Request(client.method, target.geturl(), headers=headers, content=content, extensions=timeout)
