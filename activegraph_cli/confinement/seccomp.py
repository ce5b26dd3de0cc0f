"""Seccomp's notifications: a process is held at certain system calls, until another has answered for it."""

from __future__ import annotations

import ctypes
import errno
import os
import socket
import struct
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.confinement import kernel

if TYPE_CHECKING:
    from collections.abc import Sequence

SENDS = ("connect", "sendto", "sendmsg", "sendmmsg")
RENAMES = ("rename", "renameat", "renameat2")

_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_TO_WRITE = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_MAX_PATH_BYTES = 4096
# The offsets in seccomp_data. An argument takes eight bytes, the low half first.
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE = _AT_THIS_NUMBER = 1
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
# A message with just these flags is not held. The listener is sent with them, since nobody could answer before that.
_HANDOVER_FLAGS = socket.MSG_DONTROUTE | socket.MSG_EOR | socket.MSG_WAITALL


def hold(names: Sequence[str], link: socket.socket) -> None:
    """Have this process and all that it starts held at these calls. Its pid and the listener are sent over `link`."""
    instructions = b"".join(struct.pack("HBBI", *each) for each in program(kernel.machine(), names))
    buffer = ctypes.create_string_buffer(instructions)
    described = struct.pack("HP", len(instructions) // 8, ctypes.addressof(buffer))
    kernel.call("prctl", kernel.PR_SET_NO_NEW_PRIVS, 1)
    try:
        # With this flag, which Linux has since 5.19, a signal does not interrupt a call that is being judged.
        listener = kernel.call("seccomp", _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, described)
    except OSError as cause:
        if cause.errno != errno.EINVAL:
            raise
        listener = kernel.call("seccomp", _SET_MODE_FILTER, _NEW_LISTENER, described)
    passed = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))
    link.sendmsg([b"%d" % os.getpid()], [passed], _HANDOVER_FLAGS)
    os.close(listener)


def program(machine: kernel.Machine, names: Sequence[str]) -> list[tuple[int, int, int, int]]:
    """The filter, as classic BPF: an operation, how far to jump if true and if false, and a value."""
    allow, notify, lack = ((_RETURN, 0, 0, action) for action in (_ALLOW, _NOTIFY, _FAIL | errno.ENOSYS))

    def load(offset: int) -> tuple[int, int, int, int]:
        return (_LOAD, 0, 0, offset)

    def when(value: int, *then: tuple[int, int, int, int]) -> list[tuple[int, int, int, int]]:
        return [(_JUMP_IF_EQUAL, 0, len(then), value), *then]

    address, flags = _ARGUMENTS + 8 * 4, _ARGUMENTS + 8 * 2
    conditions = {
        "sendto": [load(address), *when(0, load(address + 4), *when(0, allow))],
        "sendmsg": [load(flags), *when(_HANDOVER_FLAGS, allow)],
        "open": [load(_ARGUMENTS + 8), (_JUMP_IF_ANY_BIT, 1, 0, _TO_WRITE), allow],
        "openat": [load(flags), (_JUMP_IF_ANY_BIT, 1, 0, _TO_WRITE), allow],
    }
    native, narrow = [load(_NUMBER)], [load(_NUMBER)]
    for name in names:
        if name in machine.numbers:
            native += when(machine.numbers[name], *conditions.get(name, ()), notify)
    # These would act unseen. A program that finds them missing uses the plain calls.
    if "connect" in names or "openat" in names:
        native += when(machine.numbers["io_uring_setup"], lack)
    if "openat" in names:
        native += when(machine.numbers["openat2"], lack)
    if "connect" in names:
        for number in machine.narrow_sockets:
            narrow += when(number, lack)
    return [load(_ARCH), *when(machine.audit_arch, *native, allow), *narrow, allow]


class Held:
    """The next system call that waits at a listener. `thread` is the id of the thread that made it."""

    def __init__(self, listener: int) -> None:
        received = ctypes.create_string_buffer(_NOTIFICATION.size)
        kernel.call("ioctl", listener, _RECEIVE, received)
        self._listener = listener
        self.arguments: list[int]
        self.thread: int
        self._id, self.thread, _, number, _, _, *self.arguments = _NOTIFICATION.unpack(received.raw)
        self.name = next(name for name, each in kernel.machine().numbers.items() if each == number)

    def number(self, place: int) -> int:
        """An argument that is an `int` in C, whose upper half may hold anything."""
        return ctypes.c_int(self.arguments[place]).value

    def read(self, address: int, size: int) -> bytes:
        """Its process's memory, as far as there is any."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address & (1 << 56) - 1)  # aarch64 lets the top byte be a tag
        finally:
            os.close(memory)

    def text(self, place: int) -> str:
        """An argument that is a path."""
        return os.fsdecode(self.read(self.arguments[place], _MAX_PATH_BYTES).partition(b"\0")[0])

    def replace(self, number: int, descriptor: int) -> None:
        """Put one of our descriptors in the place of one of its own."""
        request = struct.pack("=QIIII", self._id, _AT_THIS_NUMBER, descriptor, number, os.O_CLOEXEC)
        kernel.call("ioctl", self._listener, _ADD_DESCRIPTOR, request)

    def go_on(self) -> None:
        self._answer(0, _CONTINUE)

    def end(self, error: int) -> None:
        """Have it return without being made: with this errno, or for 0 as a success."""
        self._answer(-error, 0)

    def _answer(self, error: int, flags: int) -> None:
        with suppress(FileNotFoundError):  # a signal has ended its wait
            kernel.call("ioctl", self._listener, _SEND, struct.pack("=QqiI", self._id, 0, error, flags))
