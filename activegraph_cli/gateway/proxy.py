"""The gateway as a proxy. It reads how a connection begins, and hands it to the HTTP server or to a tunnel."""

from __future__ import annotations

import asyncio
import hmac
import re
import socket
import ssl
from base64 import b64decode
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import SplitResult, urlsplit

from activegraph_cli.errors import Error
from activegraph_cli.gateway.client import Refusal
from activegraph_cli.gateway.head import ESTABLISHED, MAX_HEAD_BYTES, Head
from activegraph_cli.gateway.tunnel import Tunnel
from activegraph_cli.llm.endpoint import port_of, split_url
from activegraph_cli.steps.sender import PROXY_USER, UNRECORDED, Sender

if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.gateway.interception import Interception
    from activegraph_cli.gateway.routes import Routes

_FOR_THE_GATEWAY = re.compile(rb"[^ ]+ /")
_TLS_HANDSHAKE = b"\x16"
# A client may open a connection long before it has a request for it.
_LONGEST_SILENCE_S, _LONGEST_HEAD_S = 3600, 30
_PAUSE_S = 0.01


class Arrival(NamedTuple):
    """What the proxy knows of a connection that it hands on. `origin` is None if that is to the gateway's own address.

    One that is not `in_tunnel` must carry only one request, since the next may be for any other host.
    """

    origin: SplitResult | None
    sender: Sender
    in_tunnel: bool


class Proxy:
    """Accepts the gateway's connections. `protocol_for` makes the HTTP server's side of one."""

    def __init__(
        self, routes: Routes, interception: Interception, protocol_for: Callable[[Arrival | None], asyncio.Protocol]
    ) -> None:
        self._routes = routes
        self._interception = interception
        self._protocol_for = protocol_for
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # no descriptor is free, or the client has gone already
                await asyncio.sleep(_PAUSE_S)
                continue
            self._tasks.add(task := asyncio.create_task(self._take(connection)))
            task.add_done_callback(self._tasks.discard)

    async def _take(self, connection: socket.socket) -> None:
        with connection, suppress(OSError, EOFError, asyncio.LimitOverrunError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                await self._route(connection)
            except Error as error:
                await _refuse(connection, Refusal.of(error))
            except Refusal as refusal:
                await _refuse(connection, refusal)

    async def _route(self, connection: socket.socket) -> None:
        start = await _peeked(connection, b"\r\n\r\n")
        if _FOR_THE_GATEWAY.match(start):
            await self._hand_on(connection, None)
            return
        head = Head(start)
        sender, is_connect = self._sender_of(head), head.method == "CONNECT"
        origin = _origin_in(f"https://{head.target}" if is_connect else head.target)
        host, port = origin.hostname or "", port_of(origin)
        is_own = (host, port) == connection.getsockname()
        if not (is_own or (sender.name != UNRECORDED and self._interception.hosts.has(host, port))):
            connection.recv(len(start))
            await Tunnel(self._routes, self._interception.confinement, connection, head, origin).run()
            return
        if is_connect:
            connection.recv(len(start))
            await asyncio.get_running_loop().sock_sendall(connection, ESTABLISHED)
            # Some clients ask for a tunnel for plain HTTP too.
            if await _peeked(connection, b"") != _TLS_HANDSHAKE:
                origin = origin._replace(scheme="http")
        await self._hand_on(connection, Arrival(None if is_own else origin, sender, is_connect))

    async def _hand_on(self, connection: socket.socket, arrival: Arrival | None) -> None:
        origin, context = arrival.origin if arrival and arrival.in_tunnel else None, None
        try:
            if origin and origin.scheme == "https":
                context = self._interception.authority.context_for((origin.hostname or "").rstrip("."))
            loop, handed = asyncio.get_running_loop(), socket.socket(fileno=connection.detach())
            await loop.connect_accepted_socket(lambda: self._protocol_for(arrival), handed, ssl=context)
        except ssl.SSLError as fault:
            why = "it may not trust the certificates in SSL_CERT_FILE"
            self._routes.warn(f"a client of {origin and origin.netloc} broke off TLS ({fault.reason}); {why}")
        except ValueError as fault:  # the host's name fits in no certificate
            self._routes.warn(f"the gateway cannot stand in for {origin and origin.netloc}: {fault}")

    def _sender_of(self, head: Head) -> Sender:
        try:
            given = b64decode(head.value_of("proxy-authorization").rpartition(" ")[2])
        except ValueError:
            given = b""
        user, _, password = given.partition(b":")
        sender = Sender.read(user.decode("latin-1").removeprefix(PROXY_USER))
        if not (sender and hmac.compare_digest(password, self._routes.secret.encode())):
            raise Refusal(407, "this proxy is only for the script that it was started for")
        return sender


def _origin_in(target: str) -> SplitResult:
    """The scheme, host and port of what a proxy is asked for."""
    try:
        url = urlsplit(target)
        origin = f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}"
    except ValueError:
        origin = ""
    return split_url(origin, "what a proxy is asked for", ("http", "https"))


async def _peeked(connection: socket.socket, end: bytes) -> bytes:
    """What has come up to and with `end`, or else its first byte. It is left for the next reader."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    async with asyncio.timeout(_LONGEST_SILENCE_S):
        loop.add_reader(connection, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(connection)
    async with asyncio.timeout(_LONGEST_HEAD_S):
        while end not in (data := connection.recv(MAX_HEAD_BYTES, socket.MSG_PEEK)) or not data:
            if len(data) == MAX_HEAD_BYTES or data.startswith(_TLS_HANDSHAKE):
                raise Refusal(400, "this is no HTTP request")
            if not data:
                raise EOFError
            # What is unread keeps the socket readable, so there is nothing to wait on.
            await asyncio.sleep(_PAUSE_S)
    return data[: data.index(end) + len(end) or 1]


async def _refuse(connection: socket.socket, refusal: Refusal) -> None:
    with suppress(BlockingIOError):  # to close with unread data would reset the connection
        connection.recv(MAX_HEAD_BYTES)
    lines = [f"HTTP/1.1 {refusal.status} Refused", "content-type: application/json", "connection: close"]
    lines += ['proxy-authenticate: Basic realm="active-graph"'] if refusal.status == 407 else []
    head = "\r\n".join([*lines, f"content-length: {len(refusal.content)}", "", ""])
    await asyncio.get_running_loop().sock_sendall(connection, head.encode() + refusal.content)
