"""Passing on, unread and unrecorded, what a script sends to a host that --http does not name."""

from __future__ import annotations

import asyncio
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

from activegraph_cli.confinement import passes
from activegraph_cli.confinement.ladder import unconfined
from activegraph_cli.gateway.client import Refusal
from activegraph_cli.gateway.head import ESTABLISHED, MAX_HEAD_BYTES, Head, from_the_root
from activegraph_cli.llm.endpoint import address_of, basic_token, port_of
from activegraph_cli.llm.transport import CONNECT_S, proxy_for
from activegraph_cli.steps.sender import SCRIPT, SENDER_HEADER, Sender

if TYPE_CHECKING:
    import socket
    from asyncio import StreamReader, StreamWriter
    from urllib.parse import SplitResult

    from activegraph_cli.confinement.ladder import Confinement
    from activegraph_cli.gateway.routes import Routes

_CHUNK_BYTES = 256 << 10
_FOR_THE_PROXY = ("proxy-authorization", "proxy-connection", SENDER_HEADER)
_OF_THE_CONNECTION = ("connection", "keep-alive", "proxy-connection")


class Tunnel:
    """One connection of the script, whose `head` has been read: a CONNECT, or a request with a whole URL."""

    def __init__(
        self,
        routes: Routes,
        confinement: Confinement | None,
        connection: socket.socket,
        head: Head,
        origin: SplitResult,
    ) -> None:
        self._routes = routes
        self._confinement = confinement or unconfined()
        self._connection = connection
        self._head = head
        self._origin = origin
        # The user's own proxy, if the connection goes through one.
        self._proxy: SplitResult | None = None

    async def run(self) -> None:
        try:
            async with asyncio.timeout(3 * CONNECT_S):
                from_server, to_server = await self._open()
        except OSError as fault:
            reason = fault.strerror or str(fault) or "it timed out"
            raise Refusal(502, f"{address_of(self._proxy or self._origin)} cannot be reached: {reason}") from None
        with closing(to_server):
            from_script, to_script = await asyncio.open_connection(sock=self._connection.dup())
            with closing(to_script):
                is_connect = self._head.method == "CONNECT"
                if is_connect and not self._proxy:
                    to_script.write(ESTABLISHED)
                else:  # the user's proxy answers a CONNECT itself
                    to_server.write(self._onward_head())
                sending = asyncio.create_task(_pipe(from_script, to_server))
                try:
                    if not is_connect:
                        await _pass_heads(from_server, to_script)
                    await _pipe(from_server, to_script)
                    if is_connect:  # the server may only have closed its own half
                        await asyncio.wait([sending], timeout=CONNECT_S)
                finally:
                    sending.cancel()

    async def _open(self) -> tuple[StreamReader, StreamWriter]:
        """Connect. The gateway is outside the script's confinement, and must not be a way out of it."""
        origin, folder = self._origin, self._routes.settings.passes
        with ExitStack() as held:
            if folder not in ("", passes.NONE_TO_BE_HAD) and await asyncio.to_thread(self._has_pass, folder):
                held.enter_context(closing(passes.Pass(folder, old_threads=True)))  # an inner gateway is confined too
            elif folder or self._confinement.confines_network:
                within = await asyncio.to_thread(self._connect_within, folder)
                return await asyncio.open_connection(sock=within, limit=MAX_HEAD_BYTES)
            self._proxy = proxy = proxy_for(origin, self._routes.environment)
            trust = self._routes.trust if proxy and proxy.scheme == "https" else None
            to = proxy or origin
            return await asyncio.open_connection(to.hostname, port_of(to), ssl=trust, limit=MAX_HEAD_BYTES)

    def _connect_within(self, passes_folder: str) -> socket.socket:
        return self._confinement.connection_to(self._origin.hostname or "", port_of(self._origin), passes_folder)

    def _has_pass(self, folder: str) -> bool:
        sender = Sender.read(self._head.value_of(SENDER_HEADER))
        return not (sender and sender.name == SCRIPT) and passes.covers_client(folder, self._connection)

    def _onward_head(self) -> bytes:
        head, proxy = self._head, self._proxy
        added = [f"Proxy-Authorization: Basic {token}"] if proxy and (token := basic_token(proxy)) else []
        line = head.first_line if proxy else f"{head.method} {from_the_root(head.target)} {head.version}"
        if head.method == "CONNECT" or head.value_of("upgrade"):
            return head.changed(line, _FOR_THE_PROXY, added)
        return head.changed(line, (*_FOR_THE_PROXY, *_OF_THE_CONNECTION), [*added, "Connection: close"])


async def _pass_heads(reader: StreamReader, writer: StreamWriter) -> None:
    """Pass on a response up to its body. It ends the connection, whose next request might be for another host."""
    while True:
        head = Head(data := await reader.readuntil(b"\r\n\r\n"))
        if not head.status.startswith("1"):
            writer.write(head.changed(head.first_line, _OF_THE_CONNECTION, ["Connection: close"]))
            return
        writer.write(data)
        await writer.drain()
        if head.status == "101":
            return


async def _pipe(reader: StreamReader, writer: StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()
            return
    writer.close()
