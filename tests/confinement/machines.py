"""Runs a command as on another machine: `machines.py TRAIT,… COMMAND…`. Only this process and its children change.

user          an ordinary user, even if the tests run as root
no-admin      root without CAP_SYS_ADMIN
no-NAME       a seccomp filter refuses that system call
mount=PATH    a file system of its own is there, with a file `inner`
resolver=FILE that file is /etc/resolv.conf
"""

import ctypes
import errno
import os
import struct
import sys
from pathlib import Path

from activegraph_cli.confinement import kernel

USER = 54321
_NEW_MOUNTS, _BIND, _RECURSIVE, _PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
_PR_CAPBSET_DROP, _CAP_SYS_ADMIN = 24, 21


def mount(source, target, kind="", flags=0, options=""):
    kernel.call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())


def show_installation():
    """Python may be installed in root's home. That folder is covered by one that has nothing else."""
    needed = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])}
    held = {path: os.open(path, os.O_PATH) for path in sorted(needed)}
    for path, descriptor in held.items():
        for parent in reversed(path.parents):
            if parent.exists() and not parent.stat().st_mode & 1:
                mount("tmpfs", parent, "tmpfs", options="mode=755")
        if not path.exists():
            path.mkdir(parents=True)
            mount(f"/proc/self/fd/{descriptor}", path, flags=_BIND | _RECURSIVE)


def refuse(names):
    program = [(0x20, 0, 0, 0)]
    for name in names:
        program += [(0x15, 0, 1, kernel.machine().numbers[name]), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    program.append((0x06, 0, 0, 0x7FFF0000))
    buffer = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    kernel.call("prctl", kernel.PR_SET_NO_NEW_PRIVS, 1)
    kernel.call("seccomp", 1, 0, struct.pack("HP", len(program), ctypes.addressof(buffer)))


def main(traits, argv):
    if os.geteuid() == 0:
        kernel.call("unshare", _NEW_MOUNTS)
        mount("none", "/", flags=_RECURSIVE | _PRIVATE)
        for name, _, path in (trait.partition("=") for trait in traits):
            if name == "resolver":
                mount(path, "/etc/resolv.conf", flags=_BIND)
            elif name == "mount":
                mount("tmpfs", path, "tmpfs")
                Path(path, "inner").write_text("kept\n")
                for each in (path, f"{path}/inner") if "user" in traits else ():
                    os.chown(each, USER, USER)
        if "no-admin" in traits:
            kernel.call("prctl", _PR_CAPBSET_DROP, _CAP_SYS_ADMIN)
        if "user" in traits:
            show_installation()
            os.setgroups([USER + 1])
            os.setgid(USER)
            os.setuid(USER)
    if refused := [trait[3:] for trait in traits if trait.startswith("no-") and trait != "no-admin"]:
        refuse(refused)
    os.execvp(argv[0], argv)


if __name__ == "__main__":
    main(sys.argv[1].split(","), sys.argv[2:])
