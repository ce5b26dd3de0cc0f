"""Listening on loopback."""

import socket

_BACKLOG = 1024


def listening_socket() -> socket.socket:
    """A socket on a free port of loopback."""
    # asyncio turns off Nagle's delay only for a socket that names its protocol.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen(_BACKLOG)
    return listener
