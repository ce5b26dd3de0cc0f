"""`serve`: a thread for each connection, so that none waits for another."""

from __future__ import annotations

import os
import resource
import select
import socket
import threading
import time
from collections import deque
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from activegraph_cli.commands.declare import NOTHING
from activegraph_cli.db import layout
from activegraph_cli.db.locks import FileLock
from activegraph_cli.doors.cli.streams import STDERR, printable, write
from activegraph_cli.doors.rpc import listen
from activegraph_cli.doors.rpc.auth import find_token
from activegraph_cli.doors.rpc.connection import RpcConnection, answer_text
from activegraph_cli.doors.rpc.emitter import Emitter
from activegraph_cli.doors.rpc.service import Service
from activegraph_cli.errors import BusyError
from activegraph_cli.write.scope import is_in_any_scope

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session

# A client past the limit waits this long for a place, and only so many do.
_QUEUE_S = 1.0
_MAX_QUEUED = 128
_QUEUE_POLL_S = 0.005
_LINGER_S = 0.5
_WANTED_DESCRIPTORS = 8192


def enter(
    session: Session,
    socket_path: str | None,
    address: tuple[str, int | None, bool] | None,
    token_file: str | None,
    no_token: bool,
) -> Result:
    token = find_token(session.settings, token_file)
    if address:
        listening = listen.on_port(listen.checked_address(address[0], bool(token), address[2], no_token), address[1])
    else:
        listening = listen.on_path(os.path.join(session.folder, "ag.sock") if socket_path is None else socket_path)
    service = Service(session, token)
    service.stop_on_signals()
    _allow_more_descriptors()
    # PostgreSQL commits side by side, and within a script or a body an emit is more than an append.
    is_plain = not (session.settings.url or is_in_any_scope(session.environment))
    server = _RpcServer(service, Emitter(service) if is_plain else None)
    with _sole_server(session.folder):
        with listening as (listener, announcement):
            with suppress(OSError):
                write(STDERR, "".join(printable(line) + "\n" for line in announcement.split("\n")))
            server.accept_until_stopped(listener)
        server.finish()
    return NOTHING


def _allow_more_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _WANTED_DESCRIPTORS:
        wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@contextmanager
def _sole_server(folder: str) -> Iterator[None]:
    """Be the store's only server. A lock decides that, so a pid file left by a kill stops nobody."""
    path = os.path.join(folder, "ag-serve.pid")
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(folder, "serve", 0))
        except BusyError:
            raise BusyError(f"another server is running on {folder}", hint=f"{path} has its pid") from None
        held.callback(layout.remove, path)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="ascii") as pid_file:
            pid_file.write(f"{os.getpid()}\n")
        yield


class _RpcServer:
    """Accepts connections, and gives each a thread, or a short wait for one if all are taken."""

    def __init__(self, service: Service, emitter: Emitter | None) -> None:
        self._service = service
        self._emitter = emitter
        self._threads: list[threading.Thread] = []
        self._queued: deque[tuple[socket.socket, str, float]] = deque()

    def accept_until_stopped(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        poller = select.poll()
        for descriptor in (listener.fileno(), self._service.stop_descriptor):
            poller.register(descriptor, select.POLLIN)
        while not self._service.is_stopping:
            poller.poll(1000 * (_QUEUE_POLL_S if self._queued else 1))
            try:
                client, address = listener.accept()
                peer = f"{address[0]}:{address[1]}" if isinstance(address, tuple) else "unix"
                self._queued.append((client, peer, time.monotonic() + _QUEUE_S))
            except BlockingIOError:
                pass
            except OSError:  # out of descriptors, or the client has gone already
                time.sleep(_QUEUE_POLL_S)
            self._seat_queued()

    def finish(self) -> None:
        for client, *_ in self._queued:
            self._turn_away(client, "the server is stopping")
        for thread in self._threads:
            thread.join()
        self._service.sessions.close()
        if self._emitter:
            self._emitter.close()

    def _seat_queued(self) -> None:
        most = self._service.settings.max_children
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        while self._queued and len(self._threads) < most:
            self._threads.append(threading.Thread(target=self._serve, args=self._queued.popleft()[:2], daemon=True))
            self._threads[-1].start()
        while self._queued and (self._queued[0][2] < time.monotonic() or len(self._queued) > _MAX_QUEUED):
            self._turn_away(self._queued.popleft()[0], f"the server is busy with {most} connections (AG_MAX_CHILDREN)")

    def _turn_away(self, client: socket.socket, reason: str) -> None:
        with client, suppress(OSError):
            client.setblocking(False)
            client.send(answer_text("null", BusyError(reason, hint="try again")) + b"\n")
            client.recv(1 << 20)

    def _serve(self, client: socket.socket, peer: str) -> None:
        with client, suppress(OSError):
            client.setblocking(False)
            if client.family != socket.AF_UNIX:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            lend = self._emitter.borrow if self._emitter else None
            RpcConnection(self._service, client.fileno(), client.fileno(), peer).serve(lend)
            # Closing with unread input resets the connection, and the last answers with it.
            client.shutdown(socket.SHUT_WR)
            deadline = time.monotonic() + _LINGER_S
            while (left_s := deadline - time.monotonic()) > 0:
                client.settimeout(left_s)
                if not client.recv(1 << 16):
                    break
