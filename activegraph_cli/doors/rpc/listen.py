"""Opening the listening socket."""

from __future__ import annotations

import errno
import ipaddress
import os
import socket
import stat
from contextlib import contextmanager
from typing import TYPE_CHECKING

from activegraph_cli.db.layout import inode, remove
from activegraph_cli.errors import BusyError, InvalidError, StorageError, UnauthorizedError, quoted

if TYPE_CHECKING:
    from collections.abc import Iterator

_MAX_PATH_BYTES = 100
_PORTS = range(4900, 5900)
_BACKLOG = 128


@contextmanager
def on_path(path: str) -> Iterator[tuple[socket.socket, str]]:
    """Listen on a Unix socket. Yields the socket, and the line that announces it."""
    if not 0 < (size := len(os.fsencode(path))) <= _MAX_PATH_BYTES:
        hint = "give a shorter one with --socket"
        raise InvalidError(
            f"the socket path is too long or empty: {size} bytes, of at most {_MAX_PATH_BYTES}", hint=hint
        )
    _remove_stale(path)
    with socket.socket(socket.AF_UNIX) as listener:
        mask = os.umask(0o177)
        try:
            listener.bind(path)
        except OSError as cause:
            raise StorageError(f"cannot open {path}: {cause.strerror}") from None
        finally:
            os.umask(mask)
        ours = inode(path)
        try:
            listener.listen(_BACKLOG)
            yield listener, f"listening on unix:{path}"
        finally:
            if inode(path) == ours:
                remove(path)


def _remove_stale(path: str) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(mode := os.lstat(path).st_mode):
        # An empty file is what is left of a socket in a store that was copied.
        if not stat.S_ISREG(mode) or os.path.getsize(path):
            raise InvalidError(f"{path} exists, and is not a socket")
        remove(path)
        return
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(path) not in (errno.ECONNREFUSED, errno.ENOENT):
            raise BusyError(f"another server is running on {path}")
    remove(path)


def checked_address(text: str, has_token: bool, allow_remote: bool, no_token: bool) -> str:
    try:
        address = ipaddress.ip_address("127.0.0.1" if text == "localhost" else text.strip("[]"))
    except ValueError:
        raise InvalidError(f"--bind must be an IP address, not {quoted(text)}") from None
    if not address.is_loopback and not (has_token and allow_remote):
        hint = "the token comes from AG_TOKEN or --token-file"
        raise UnauthorizedError(f"the non-loopback address {address} needs a token and --allow-remote", hint=hint)
    if not (has_token or no_token):
        hint = "the token comes from AG_TOKEN or --token-file; --no-token serves without one"
        raise UnauthorizedError("TCP needs a token, since every user of this machine can reach the port", hint=hint)
    return str(address)


@contextmanager
def on_port(host: str, port: int | None) -> Iterator[tuple[socket.socket, str]]:
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    for tried in _PORTS if port is None else (port,):
        try:
            listener = socket.create_server((host, tried), family=family, backlog=_BACKLOG)
        except OSError as cause:
            if cause.errno != errno.EADDRINUSE:
                raise InvalidError(f"cannot listen on {shown}:{tried}: {os.strerror(cause.errno or 0)}") from None
            continue
        with listener:
            bound = listener.getsockname()[1]
            yield listener, ("" if port else f"selected free port {bound}\n") + f"listening on tcp:{shown}:{bound}"
        return
    raise BusyError(
        f"port {port} is already in use" if port else f"every port from {_PORTS[0]} to {_PORTS[-1]} is in use"
    )
