"""One POST, bounded in time and size. Redirects are not followed, so a key goes only where it was meant to."""

from __future__ import annotations

import contextlib
import socket
import ssl
import threading
from concurrent.futures import Future, wait
from http.client import HTTPConnection, HTTPMessage, HTTPResponse, HTTPSConnection, IncompleteRead
from typing import NamedTuple
from urllib.parse import SplitResult, quote
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from activegraph_cli.errors import InvalidError
from activegraph_cli.llm.deadline import Deadline
from activegraph_cli.llm.endpoint import Endpoint, address_of, first_set, split_url

_CHUNK_BYTES = 1 << 16
# A host that drops packets must not use up the time that a retry could have.
_CONNECT_S = 10.0


class Response(NamedTuple):
    """An HTTP response."""

    status: int
    headers: HTTPMessage
    content: bytes | None  # None if it passed the limit


def post(endpoint: Endpoint, content: bytes, deadline: Deadline, max_bytes: int) -> Response:
    """Send one request. A connection's fault is raised as it is: an OSError or an HTTPException."""
    exchange = _Exchange(endpoint, deadline)
    # A socket's timeout bounds neither a name's look-up nor a server that dribbles. Waiting for a thread does.
    threading.Thread(target=exchange.run, args=(content, max_bytes), daemon=True).start()
    try:
        wait([exchange.outcome], deadline.left_s())
        if not exchange.outcome.done():
            raise deadline.missed(endpoint.name)
        return exchange.outcome.result()
    finally:
        exchange.abandon()


class _Exchange:
    """One request and its response, on a thread that can be abandoned."""

    def __init__(self, endpoint: Endpoint, deadline: Deadline) -> None:
        self.outcome: Future[Response] = Future()
        self._socket: socket.socket | None = None
        self._is_abandoned = False
        self._headers = dict(endpoint.headers)
        url, proxy = endpoint.url, _proxy_for(endpoint)
        self._target = quote(url.path + (f"?{url.query}" if url.query else ""), safe="%/?&=:;,+!$'()*")
        credentials = endpoint.basic_credentials(proxy) if proxy else None
        for_proxy = {"proxy-authorization": credentials} if credentials else {}
        host, port = _host_and_port(proxy or url)
        timeout_s = min(_CONNECT_S, deadline.left_s() + 1)
        self._connection: HTTPConnection
        if url.scheme == "https":
            self._connection = HTTPSConnection(host, port, timeout=timeout_s, context=_trust(endpoint))
            if proxy:
                self._connection.set_tunnel(*_host_and_port(url), headers=for_proxy)
        else:
            self._connection = HTTPConnection(host, port, timeout=timeout_s)
            if proxy:
                self._target = f"http://{address_of(url).encode('idna').decode()}{self._target}"
                self._headers |= for_proxy

    def run(self, content: bytes, max_bytes: int) -> None:
        try:
            with contextlib.closing(self._connection):
                self._connection.connect()
                self._socket = self._connection.sock
                if not self._is_abandoned:
                    self._connection.sock.settimeout(None)
                    self.outcome.set_result(self._ask(content, max_bytes))
        except Exception as fault:
            self.outcome.set_exception(fault)

    def abandon(self) -> None:
        """End the thread, and tell the server to stop working on the answer."""
        self._is_abandoned = True
        if self._socket and not self.outcome.done():
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _ask(self, content: bytes, max_bytes: int) -> Response:
        # A server may refuse a large request before it has read all of it, and its reason is still to be had.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            self._connection.request("POST", self._target, content, self._headers)
        with self._connection.getresponse() as response:
            return Response(response.status, response.headers, _read(response, max_bytes))


def _read(response: HTTPResponse, max_bytes: int) -> bytes | None:
    content = bytearray()
    while chunk := response.read(min(_CHUNK_BYTES, max_bytes + 1 - len(content))):
        content += chunk
        if len(content) > max_bytes:
            return None
    if response.length:
        raise IncompleteRead(bytes(content), response.length)
    return bytes(content)


def _host_and_port(url: SplitResult) -> tuple[str, int]:
    return (url.hostname or "").encode("idna").decode(), url.port or (443 if url.scheme == "https" else 80)


def _proxy_for(endpoint: Endpoint) -> SplitResult | None:
    environment, scheme = endpoint.environment, endpoint.url.scheme
    variable = first_set(environment, f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    exempt = {"no": environment.get("no_proxy") or environment.get("NO_PROXY", "")}
    names = (address_of(endpoint.url), endpoint.url.hostname)
    if not variable or any(proxy_bypass_environment(name, exempt) for name in names):
        return None
    address = environment[variable].strip()
    return split_url(address if "://" in address else f"http://{address}", variable, ("http",))


def _trust(endpoint: Endpoint) -> ssl.SSLContext:
    file, folder = (endpoint.environment.get(variable) or None for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"))
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as fault:
        raise InvalidError(f"cannot load the certificates in SSL_CERT_FILE: {fault.strerror}") from None
