"""Having each request that this process sends to the gateway say who sent it.

That is done as the request's first line goes to its socket. All HTTP libraries come there, in the thread and the task
of their caller, whenever their client was made and whoever used the connection before. A request that goes another way,
as under uvloop, is left as it is, and its sender is not known.
"""

from __future__ import annotations

import os
import re
import socket
import threading
from typing import Any

from activegraph_cli.doors.step import orphans, ownership
from activegraph_cli.doors.step.around import is_step_running, step_around
from activegraph_cli.doors.step.workers import this_worker
from activegraph_cli.steps.sender import ADDRESS, SCRIPT, Sender

# The method, what may be the gateway's secret, and the name of a call if the address came with one.
_START = re.compile(rb"([A-Z]{3,7} /)([0-9a-f]{32})(?:\.([0-9a-f]+))?(?=/)")
# Taken once and never released, so that no thread or forked child ever waits for it.
_has_begun = threading.Lock()


def begin() -> None:
    """Sign requests from now on. Nothing else that a socket sends is changed."""
    if not _has_begun.acquire(blocking=False):
        return
    ownership.watch_processes()
    ownership.watch_threads()
    connect, send, sendall = socket.socket.connect, socket.socket.send, socket.socket.sendall

    def signing_send(self: socket.socket, data: Any, /, *flags: int) -> int:
        if not (signed := _signed_start(self, data)):
            return send(self, data, *flags)
        start, length = signed
        sent = send(self, start + bytes(data)[length:], *flags)
        if sent < len(start):  # the caller could not be told how much of its own data that was
            sendall(self, start[sent:], *flags)
        return length + max(sent - len(start), 0)

    def signing_sendall(self: socket.socket, data: Any, /, *flags: int) -> None:
        if signed := _signed_start(self, data):
            start, length = signed
            data = start + bytes(data)[length:]
        sendall(self, data, *flags)

    def noting_connect(self: socket.socket, address: Any, /) -> None:
        if isinstance(address, tuple) and os.environ.get(ADDRESS, "").startswith(f"http://{address[0]}:{address[1]}/"):
            orphans.note_request_to_exec()
        connect(self, address)

    socket.socket.connect = noting_connect  # type: ignore[method-assign, assignment]
    socket.socket.send = signing_send  # type: ignore[method-assign, assignment]
    socket.socket.sendall = signing_sendall  # type: ignore[method-assign, assignment]


def _signed_start(connection: socket.socket, data: Any) -> tuple[bytes, int] | None:
    """If the data begins a request to the gateway: its new start, and how many bytes that replaces."""
    try:
        if not (found := _START.match(data)):
            return None
        host, port = connection.getpeername()
    except (TypeError, ValueError, OSError):  # no bytes, or no TCP connection: the socket says so, if that is a fault
        return None
    method, secret, call = found.groups(b"")
    is_gateway = os.environ.get(ADDRESS, "").startswith(f"http://{host}:{port}/{secret.decode()}")
    if not (is_gateway and os.environ.get("AG_EXEC")):
        return None
    sender = Sender(_name_of_sender(call.decode()), this_worker())
    return method + secret + sender.suffix.encode(), found.end()


def _name_of_sender(in_address: str) -> str:
    from activegraph_cli.write.scope import call_in_script, is_in_body  # it loads SQLite, which an import need not

    variables = {**os.environ, **step_around()} if is_step_running() else os.environ
    if call := call_in_script(variables) or in_address:
        return call
    return SCRIPT if ownership.is_scripts_own() and not is_in_body(variables) else ""
