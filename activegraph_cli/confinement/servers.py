"""Whether an address is that of a server which certain processes run."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address

from activegraph_cli.process.ancestry import descendants

Host = IPv4Address | IPv6Address
_LISTENING = "0A"


def host_of(packed: bytes | str) -> Host:
    host = ip_address(packed)
    return (host.ipv4_mapped or host) if isinstance(host, IPv6Address) else host


def spelled(host: object, port: int) -> str:
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def is_this_machine(host: Host) -> bool:
    if host.is_loopback or host.is_unspecified:
        return True
    with suppress(OSError), socket.socket(socket.AF_INET if host.version == 4 else socket.AF_INET6) as trial:
        trial.bind((str(host), 0))
        return not host.is_multicast
    return False


class OwnServers:
    """The servers of the processes `roots`, and of all below them. `asker` is the process that would connect."""

    def __init__(self, roots: list[int]) -> None:
        self._roots = roots
        # Reading the tables takes milliseconds. So for each address, the descriptor that listened there is kept.
        self._found: dict[tuple[object, ...], tuple[str, str]] = {}

    def has_port(self, asker: int, protocol: str, host: Host, port: int) -> bool:
        """`protocol` is tcp or udp."""
        key = (os.readlink(f"/proc/{asker}/ns/net"), protocol, host, port)
        if self._is_still_there(key):
            return True
        if not is_this_machine(host):
            return False
        if host.is_unspecified:
            host = ip_address("127.0.0.1" if host.version == 4 else "::1")
        bound = _bound_to(asker, protocol, port)
        # The kernel gives a connection to the socket whose address fits best.
        for fitting in (host, *([IPv4Address(0)] if host.version == 4 else []), IPv6Address(0)):
            if inodes := [inode for address, inode in bound if address == fitting]:
                return self._holds_any(key, inodes)
        return False

    def is_vacant(self, asker: int, protocol: str, port: int) -> bool:
        """Whether it is known that nobody at all listens at a port of this machine."""
        return not _bound_to(asker, protocol, port)

    def has_path(self, asker: int, name: str, path: str) -> bool:
        """For a Unix socket. `path` leads to it from this process, unless its `name` is abstract and begins with @."""
        inodes = []
        with open(f"/proc/{asker}/net/unix", "rb") as table:
            for fields in (os.fsdecode(line).rstrip("\n").split(None, 7) for line in table):
                bound = fields[7] if len(fields) == 8 else ""
                if bound == name if name.startswith("@") else _may_be_same(asker, bound, path):
                    inodes.append(fields[6])
        return self._holds_any((), inodes)

    def _is_still_there(self, key: tuple[object, ...]) -> bool:
        try:
            descriptor, held = self._found[key]
            return os.readlink(descriptor) == held
        except (KeyError, OSError):
            return False

    def _holds_any(self, key: tuple[object, ...], inodes: list[str]) -> bool:
        wanted = {f"socket:[{inode}]" for inode in inodes}
        for pid in (pid for root in self._roots if wanted for pid in (root, *descendants(root))):
            with suppress(OSError):
                for descriptor in (f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")):
                    with suppress(OSError):
                        if (held := os.readlink(descriptor)) in wanted:
                            self._found[key] = (descriptor, held)
                            return True
        return False


class PortableServers(OwnServers):
    """The same where there is no /proc."""

    def has_port(self, asker: int, protocol: str, host: Host, port: int) -> bool:
        return is_this_machine(host) and any(address[1:2] == (port,) for address in self._addresses(protocol))

    def is_vacant(self, asker: int, protocol: str, port: int) -> bool:
        return False

    def has_path(self, asker: int, name: str, path: str) -> bool:
        return any(os.path.basename(str(address)) == os.path.basename(name) for address in self._addresses("unix"))

    def _addresses(self, kind: str) -> Iterator[tuple[object, ...] | str]:
        import psutil

        for root in map(psutil.Process, self._roots):
            for process in (root, *root.children(recursive=True)):
                with suppress(psutil.Error):
                    yield from (each.laddr for each in process.net_connections(kind) if not each.raddr)


def _bound_to(asker: int, protocol: str, port: int) -> list[tuple[Host, str]]:
    """The address and the inode of each socket that waits at this port."""
    found = []
    for name in (protocol, f"{protocol}6"):
        with suppress(FileNotFoundError), open(f"/proc/{asker}/net/{name}", encoding="ascii") as table:
            next(table)
            for fields in map(str.split, table):
                if protocol == "tcp" and fields[3] != _LISTENING:  # those come first
                    break
                words, _, bound_port = fields[1].partition(":")
                if int(bound_port, 16) == port:
                    packed = b"".join(struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8))
                    found.append((host_of(packed), fields[9]))
    return found


def _may_be_same(asker: int, bound: str, path: str) -> bool:
    if not bound or os.path.basename(bound) != os.path.basename(os.path.realpath(path)):
        return False
    try:
        # Nothing says from which folder a relative name was meant.
        return not os.path.isabs(bound) or os.path.samefile(f"/proc/{asker}/root{bound}", path)
    except OSError:
        return False
