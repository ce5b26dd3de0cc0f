"""The gateway as an ASGI application under uvicorn. It admits a request, and leaves the rest to a relay."""

from __future__ import annotations

import asyncio
import hmac
import logging
import threading
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import httpx2
import uvicorn

from activegraph_cli.errors import as_error
from activegraph_cli.gateway.body import Beginnings
from activegraph_cli.gateway.client import Client, Refusal
from activegraph_cli.gateway.relay import Relay
from activegraph_cli.llm.by_gateway import HEADER, way_of
from activegraph_cli.llm.transport import connection_options
from activegraph_cli.steps.sender import Sender

if TYPE_CHECKING:
    import socket
    from urllib.parse import SplitResult

    from activegraph_cli.gateway.routes import Routes

# A client that finds its idle connection closed just as it sends has to try again.
_KEEP_ALIVE_S = 3600
_LONGEST_ENDING_S = 60


class App:
    """Serves one gateway on the thread that calls `serve`. Its other methods are for any other thread."""

    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._beginnings = Beginnings()
        self._relays: set[Relay] = set()
        self._transports: dict[SplitResult, httpx2.AsyncHTTPTransport] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        options: dict[str, Any] = {"http": "h11", "ws": "none", "lifespan": "off", "interface": "asgi3"}
        options |= {"log_config": None, "proxy_headers": False, "server_header": False, "date_header": False}
        self._server = uvicorn.Server(uvicorn.Config(self._answer, timeout_keep_alive=_KEEP_ALIVE_S, **options))

    def serve(self, listener: socket.socket) -> None:
        # uvicorn would log the secret, and each answer that is cut off. A test's own uvicorn shares these loggers.
        thread = threading.current_thread().name
        for name in ("uvicorn.error", "uvicorn.access"):
            logging.getLogger(name).addFilter(lambda record: record.threadName != thread)
        with asyncio.Runner() as runner:
            self._loop = runner.get_loop()
            runner.run(self._server.serve([listener]))
            for transport in self._transports.values():
                runner.run(transport.aclose())

    def end_calls(self) -> None:
        if self._loop and self._relays:
            asyncio.run_coroutine_threadsafe(self._end_calls(), self._loop).result()

    def stop(self) -> None:
        self._server.should_exit = self._server.force_exit = True

    async def _end_calls(self) -> None:
        if endings := [asyncio.create_task(relay.end()) for relay in self._relays]:
            await asyncio.wait(endings, timeout=_LONGEST_ENDING_S)

    async def _answer(self, scope: Any, receive: Any, send: Any) -> None:
        client = Client(scope, receive, send)
        try:
            relay = await self._admitted(client)
            self._relays.add(relay)
            try:
                await relay.run()
            finally:
                self._relays.remove(relay)
        except Refusal as own:
            await client.refuse(own)
        except Exception as cause:
            refusal = Refusal.of(as_error(cause))
            if refusal.status != 400:  # a check names the miss itself, and the others an agent may hide
                self._routes.warn(f"the gateway refused a request: {refusal}")
            await client.refuse(refusal)

    async def _admitted(self, client: Client) -> Relay:
        routes = self._routes
        _, first, route, *rest = [*client.path.split("/"), "", ""][: max(client.path.count("/") + 1, 3)]
        secret = first.partition(".")[0]
        if not hmac.compare_digest(secret.encode(), routes.secret.encode()):
            raise Refusal(403, "this gateway is only for the script that it was started for")
        if not (sender := Sender.read(first.removeprefix(secret))):
            raise Refusal(400, "the gateway's address is not as exec set it")
        client.sender = sender
        if client.headers.get("upgrade", "").lower() == "websocket":
            refusal = Refusal(
                426, "a websocket cannot be recorded; have the agent use HTTP, or give `exec --no-gateway`"
            )
            routes.warn(f"the gateway refused a request: {refusal}")
            raise refusal
        if not (upstream := routes.upstreams.get(route)):
            known = ", ".join(f"$AG_GATEWAY/{other.route}{other.suffix}" for other in routes.upstreams.values())
            raise Refusal(404, f"the path names no provider; there are {known or 'none, since the script is over'}")
        if {".", ".."} & set(unquote("/".join(rest)).replace("\\", "/").split("/")):
            raise Refusal(400, "a path may not lead out of the provider's address")
        await client.read(max(routes.settings.max_value, routes.settings.max_payload))
        path = "".join(f"/{segment}" for segment in rest)
        if way := client.headers.get(HEADER):
            if (
                routes.settings.offline
                or not upstream.url
                or way != way_of(upstream.url_for(path, ""), routes.environment)
            ):
                raise Refusal(421, "the gateway would not send this where `llm` would")
        return Relay(routes, upstream, path, client, self._beginnings, self._transport_to)

    def _transport_to(self, url: SplitResult) -> httpx2.AsyncHTTPTransport:
        """The connections to a provider. Unlike a client, a transport adds no header or cookie, and no redirect."""
        if url not in self._transports:
            options = connection_options(url, self._routes.environment)
            self._transports[url] = httpx2.AsyncHTTPTransport(limits=httpx2.Limits(max_connections=None), **options)
        return self._transports[url]
