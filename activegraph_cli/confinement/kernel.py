"""The calls to Linux that Python lacks. Each raises OSError, with the call's name as its file name."""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import sys
from typing import NamedTuple

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38


class Machine(NamedTuple):
    """A processor, as seccomp names it, and the numbers of its system calls.

    `narrow_sockets` are the calls by which its 32-bit programs make a socket.
    """

    audit_arch: int
    numbers: dict[str, int]
    narrow_sockets: tuple[int, ...]


_EVERYWHERE = {
    "io_uring_setup": 425,
    "openat2": 437,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
    "fchmodat2": 452,
}
_X86_64 = {
    "open": 2, "ioctl": 16, "connect": 42, "sendto": 44, "sendmsg": 46, "truncate": 76, "rename": 82, "mkdir": 83,
    "rmdir": 84, "creat": 85, "link": 86, "unlink": 87, "symlink": 88, "chmod": 90, "fchmod": 91, "chown": 92,
    "fchown": 93, "lchown": 94, "utime": 132, "mknod": 133, "prctl": 157, "mount": 165, "utimes": 235, "openat": 257,
    "mkdirat": 258, "mknodat": 259, "fchownat": 260, "futimesat": 261, "unlinkat": 263, "renameat": 264, "linkat": 265,
    "symlinkat": 266, "fchmodat": 268, "unshare": 272, "utimensat": 280, "sendmmsg": 307, "setns": 308,
    "renameat2": 316, "seccomp": 317,
}  # fmt: skip
_AARCH64 = {
    "ioctl": 29, "mknodat": 33, "mkdirat": 34, "unlinkat": 35, "symlinkat": 36, "linkat": 37, "renameat": 38,
    "mount": 40, "truncate": 45, "fchmod": 52, "fchmodat": 53, "fchownat": 54, "fchown": 55, "openat": 56,
    "utimensat": 88, "unshare": 97, "prctl": 167, "connect": 203, "sendto": 206, "sendmsg": 211, "setns": 268,
    "sendmmsg": 269, "renameat2": 276, "seccomp": 277,
}  # fmt: skip
MACHINES = {
    "x86_64": Machine(0xC000003E, _EVERYWHERE | _X86_64, (102, 359)),
    "aarch64": Machine(0xC00000B7, _EVERYWHERE | _AARCH64, (281,)),
}


@functools.cache
def machine() -> Machine:
    name = os.uname().machine
    if sys.platform != "linux" or name not in MACHINES or sys.maxsize < 1 << 32:
        raise OSError(errno.ENOSYS, "it needs 64-bit Linux on x86-64 or aarch64")
    return MACHINES[name]


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char] | None) -> int:
    # All six are given, since some calls insist that those which they do not use are zero.
    given = (machine().numbers[name], *arguments, *[0] * (6 - len(arguments)))
    result: int = _libc().syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in given))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), name)
    return result
