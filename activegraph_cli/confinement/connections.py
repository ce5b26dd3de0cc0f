"""Judging where a confined process may connect or send, and keeping the names of what it was refused."""

from __future__ import annotations

import errno
import os
import socket
import struct
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.confinement import passes
from activegraph_cli.confinement.servers import Host, OwnServers, PortableServers, host_of, is_this_machine, spelled

if TYPE_CHECKING:
    from activegraph_cli.confinement.seccomp import Held

# The C library asks these who a user is.
_USER_DATABASES = ("/run/nscd/", "/run/systemd/userdb/", "/run/nslcd/", "/var/lib/sss/pipes/nss")
# It tries these by itself, and does without them.
_OF_THE_SYSTEM = ("/dev/log", "/run/systemd/", "/run/avahi-daemon/")
_DNS_PORT, _DNS_HEADER_BYTES, _MAX_QUERY_BYTES = 53, 12, 512
_MAX_ADDRESS_BYTES = 128
_MAX_REFUSED, _MAX_LOOKUPS = 1000, 64
_SOME_HOST = "a host that was looked up by name"


def path_for(thread: int, name: str, folder: int = -1) -> str:
    """A path of another thread, from its working folder or from a descriptor, as this process can reach it."""
    if os.path.isabs(name):
        return f"/proc/{thread}/root{name}"
    return f"/proc/{thread}/{'cwd' if folder < 0 else f'fd/{folder}'}/{name}"


class Connections:
    """Allows the servers of this process and of those below it, and what a pass in `passes_folder` covers.

    Unless it `counts_vacant`, it does not name a local port at which nobody listens. `lookups` are sockets that stand
    in for a name server. When one can be read, `end_lookup` is to be called.
    """

    def __init__(self, passes_folder: str, counts_vacant: bool = True, with_own_passes: bool = False) -> None:
        self.servers = (OwnServers if sys.platform == "linux" else PortableServers)([os.getpid()])
        self.lookups: dict[int, socket.socket] = {}
        self._passes = passes_folder
        self._counts_vacant = counts_vacant
        self._with_own_passes = with_own_passes
        self._refused: dict[str, None] = {}
        # A script may try its own server before that listens, and after it has stopped.
        self._own: set[str] = set()

    def take_refused(self) -> list[str]:
        refused, self._refused = self._refused, {}
        names = [name for name in list(refused) if name not in self._own]
        # A resolver tries a name again with each of its search domains.
        return [name for name in names if not any(name.startswith(f"{other}.") for other in names)]

    def judge(self, held: Held) -> None:
        try:
            error = self._error_for(held, _address_in(held))
        except (OSError, ValueError, IndexError, struct.error):
            # The process has gone, or hides its memory. A message is most often for a socket that is connected.
            error = errno.EACCES if held.name in ("connect", "sendto") else None
        held.go_on() if error is None else held.end(error)

    def end_lookup(self, descriptor: int) -> None:
        with self.lookups.pop(descriptor) as lookup, suppress(OSError):
            # It is closed with the query unread, which makes the resolver's read fail at once.
            if query := lookup.recv(_MAX_QUERY_BYTES, socket.MSG_PEEK):
                self.note(_name_in(query))

    def error_for_path(self, asker: int, given: bytes) -> int | None:
        """The errno with which a thread's connection to a Unix socket is to fail, or None if it is allowed."""
        is_abstract = given.startswith(b"\0")
        name = os.fsdecode(given.replace(b"\0", b"@") if is_abstract else given.partition(b"\0")[0])
        usual = name.replace("/var/run/", "/run/", 1)
        if usual.startswith(_USER_DATABASES):
            return None
        path = name if is_abstract or sys.platform != "linux" else path_for(asker, name)
        if not (is_abstract or os.path.exists(path)):
            return errno.ENOENT
        if self.servers.has_path(asker, name, path):
            self._own.add(name)
            return None
        if not usual.startswith(_OF_THE_SYSTEM):
            self.note(name)
        return errno.ECONNREFUSED

    def error_for_port(self, asker: int, host: Host, port: int, is_stream: bool) -> int | None:
        """The same for TCP or UDP."""
        protocol = "tcp" if is_stream else "udp"
        # A client tries each of the addresses of `localhost`.
        name = spelled("127.0.0.1" if str(host) == "::1" else host, port)
        if self.servers.has_port(asker, protocol, host, port):
            self._own.add(name)
            return None
        is_vacant = not port or (is_this_machine(host) and self.servers.is_vacant(asker, protocol, port))
        # The C library connects a datagram socket, which sends nothing, to put a host's addresses in order.
        if not is_vacant or (is_stream and self._counts_vacant):
            self.note(name)
        return errno.ECONNREFUSED

    def note(self, name: str) -> None:
        if len(self._refused) < _MAX_REFUSED:
            self._refused[name if name.isprintable() else ascii(name)] = None

    def _error_for(self, held: Held, address: bytes) -> int | None:
        family = struct.unpack_from("H", address)[0] if len(address) > 1 else socket.AF_UNSPEC
        if family in (socket.AF_UNSPEC, socket.AF_NETLINK):
            return None
        if self._passes and passes.covers(self._passes, held.thread, self._with_own_passes):
            return None
        if family == socket.AF_UNIX:
            return self.error_for_path(held.thread, address[2:])
        if family not in (socket.AF_INET, socket.AF_INET6):
            self.note(f"an address of family {family}")
            return errno.ENETUNREACH
        host = host_of(address[4:8] if family == socket.AF_INET else address[8:24])
        port = int.from_bytes(address[2:4])
        is_stream = b"TCP" in os.getxattr(f"/proc/{held.thread}/fd/{held.number(0)}", "system.sockprotoname")
        if port == _DNS_PORT and not self.servers.has_port(held.thread, "tcp" if is_stream else "udp", host, port):
            return self._error_for_lookup(held, is_stream)
        return self.error_for_port(held.thread, host, port, is_stream)

    def _error_for_lookup(self, held: Held, is_stream: bool) -> int:
        """Learn which name is being looked up, since the address of the name server would tell a user nothing."""
        if held.name == "sendto":
            self.note(_name_in(held.read(held.arguments[1], min(held.arguments[2], _MAX_QUERY_BYTES))))
            return errno.ECONNREFUSED
        if held.name == "connect" and not is_stream and len(self.lookups) < _MAX_LOOKUPS:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs, suppress(OSError):  # Linux can do this since 5.9
                theirs.setblocking(False)
                held.replace(held.number(0), theirs.fileno())
                self.lookups[ours.fileno()] = ours
                return 0
            ours.close()
        self.note(_SOME_HOST)
        return errno.ECONNREFUSED


def _address_in(held: Held) -> bytes:
    """The address that a call names, which is empty for a message on a connected socket."""
    if held.name == "connect":
        pointer, size = held.arguments[1], held.number(2)
    elif held.name == "sendto":
        pointer, size = held.arguments[4], held.number(5)
    else:
        pointer, size = struct.unpack("=Qi", held.read(held.arguments[1], 12))
    return held.read(pointer, min(size, _MAX_ADDRESS_BYTES)) if pointer and size > 0 else b""


def _name_in(query: bytes) -> str:
    labels, at = [], _DNS_HEADER_BYTES
    while at < len(query) and query[at]:
        labels.append(query[at + 1 : at + 1 + query[at]].decode("ascii", "replace"))
        at += 1 + query[at]
    return ".".join(labels) or _SOME_HOST
