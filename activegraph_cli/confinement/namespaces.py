"""Linux's namespaces: a view of the folder, and a network that has only loopback.

A process that ends at once makes them, and passes them out as descriptors. So a failure changes nothing in this one.
"""

from __future__ import annotations

import errno
import fcntl
import os
import socket
import struct
from typing import TYPE_CHECKING

from activegraph_cli.confinement import kernel
from activegraph_cli.confinement.forked import forked
from activegraph_cli.confinement.loopback import listening_socket

if TYPE_CHECKING:
    from collections.abc import Callable

_FLAGS = {"user": 0x10000000, "mnt": 0x00020000, "net": 0x40000000}
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


class Namespaces:
    """New namespaces, until `close`. `mount` is called within them, if the folder is to have a view of its own.

    With `has_network`, `listener` is a socket on their loopback, by which this process can serve those within.
    """

    def __init__(self, folder: str, mount: Callable[[], None] | None, has_network: bool) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            names = forked(lambda: _make(folder, mount, has_network, theirs))
            descriptors = socket.recv_fds(ours, 1, len(names))[1]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self._held = dict(zip(names, descriptors, strict=True))
        self.listener = socket.socket(fileno=self._held.pop("listener")) if has_network else None

    @property
    def device(self) -> int:
        """That of the folder, as those within see it."""
        return os.fstat(self._held["folder"]).st_dev

    def join(self) -> None:
        """Move this process, which must have one thread, into them."""
        for name, flag in _FLAGS.items():
            if name in self._held:
                kernel.call("setns", self._held[name], flag)
        if "mnt" in self._held:  # joining has undone any chroot
            os.fchdir(self._held["root"])
            os.chroot(".")
            os.fchdir(self._held["folder"])

    def close(self) -> None:
        if self.listener:
            self.listener.close()
        while self._held:
            os.close(self._held.popitem()[1])


def _make(folder: str, mount: Callable[[], None] | None, has_network: bool, link: socket.socket) -> list[str]:
    names = [name for name, is_wanted in (("mnt", mount), ("net", has_network)) if is_wanted]
    flags = sum(_FLAGS[name] for name in names)
    try:
        # A process that may do without a user namespace goes on seeing every file's real owner.
        kernel.call("unshare", flags)
    except PermissionError:
        _unshare_with_user(flags)
        names.append("user")
    held = {name: os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in names}
    if mount:
        mount()
        held |= {"root": os.open("/", os.O_PATH), "folder": os.open(folder, os.O_PATH)}
    if has_network:
        with socket.socket() as control:
            fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        held["listener"] = listening_socket().detach()
    socket.send_fds(link, [b"."], list(held.values()))
    return list(held)


def _unshare_with_user(flags: int) -> None:
    user, group = os.geteuid(), os.getegid()
    if user == 0:
        _unshare_as_root(flags)
        return
    kernel.call("unshare", flags | _FLAGS["user"])
    _write("/proc/self/setgroups", "deny")
    _write("/proc/self/uid_map", f"{user} {user} 1")
    _write("/proc/self/gid_map", f"{group} {group} 1")


def _unshare_as_root(flags: int) -> None:
    """Keep all users, or root would lose its rights to their files. Only a process that stays outside may map them."""
    pid, (reading, writing) = os.getpid(), os.pipe()
    if not (mapper := os.fork()):
        try:
            os.close(writing)
            if os.read(reading, 1):
                for name in ("uid_map", "gid_map"):
                    with open(f"/proc/self/{name}", encoding="ascii") as file:
                        ranges = [line.split() for line in file]
                    _write(f"/proc/{pid}/{name}", "".join(f"{first} {first} {count}\n" for first, _, count in ranges))
            os._exit(0)
        finally:
            os._exit(1)
    try:
        kernel.call("unshare", flags | _FLAGS["user"])
        os.write(writing, b".")
    finally:
        os.close(writing)
        status = os.waitpid(mapper, 0)[1]
    if status:
        raise OSError(errno.EPERM, os.strerror(errno.EPERM), "uid_map")


def _write(path: str, text: str) -> None:
    try:
        with open(path, "wb", buffering=0) as file:
            file.write(text.encode())
    except OSError as cause:
        raise OSError(cause.errno, cause.strerror, path) from None
