"""Refusing the writes to some folders that Landlock does not see, or all of them where there is no Landlock."""

from __future__ import annotations

import errno
import os
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.confinement.places import is_within

if TYPE_CHECKING:
    from collections.abc import Sequence

    from activegraph_cli.confinement.seccomp import Held

_AT_SYMLINK_NOFOLLOW = 0x100


class _Target(NamedTuple):
    """Which arguments of a call say what it changes: a path, from a descriptor if it has one, or a descriptor alone.

    It `follows` a link at the path's end, unless the argument `flags` says otherwise.
    """

    path: int | None
    descriptor: int | None = None
    follows: bool = False
    flags: int | None = None


_FILE, _ENTRY, _OPEN_FILE = _Target(0, follows=True), _Target(0), _Target(None, 0)
_FILE_AT, _ENTRY_AT = _Target(1, 0, follows=True), _Target(1, 0)
OF_STATUS = {
    **dict.fromkeys(("chmod", "chown", "utime", "utimes", "truncate"), (_FILE,)),
    **dict.fromkeys(("fchmodat", "futimesat"), (_FILE_AT,)),
    **dict.fromkeys(("fchmod", "fchown"), (_OPEN_FILE,)),
    **dict.fromkeys(("fchmodat2", "utimensat"), (_FILE_AT._replace(flags=3),)),
    "fchownat": (_FILE_AT._replace(flags=4),),
    "lchown": (_ENTRY,),
}
OF_CONTENT = {
    **dict.fromkeys(("open", "creat"), (_FILE,)),
    **dict.fromkeys(("unlink", "rmdir", "mkdir", "mknod"), (_ENTRY,)),
    **dict.fromkeys(("unlinkat", "mkdirat", "mknodat"), (_ENTRY_AT,)),
    **dict.fromkeys(("rename", "link"), (_ENTRY, _Target(1))),
    **dict.fromkeys(("renameat", "renameat2", "linkat"), (_ENTRY_AT, _Target(3, 2))),
    "openat": (_FILE_AT,),
    "symlink": (_Target(1),),
    "symlinkat": (_Target(2, 1),),
}


class Writes:
    """Guards folders, except what is `kept`, at the `calls` that it is given."""

    def __init__(self, folders: Sequence[str], kept: Sequence[str], calls: dict[str, tuple[_Target, ...]]) -> None:
        self.calls = calls
        self._folders = folders
        self._kept = kept

    def judge(self, held: Held) -> None:
        try:
            paths = [_path_of(held, target) for target in self.calls[held.name]]
        except (OSError, ValueError):  # the call itself says what is wrong
            paths = []
        if not any(map(self._is_guarded, paths)):
            held.go_on()
        else:  # `mkdir -p` tries each folder on its way
            held.end(errno.EEXIST if held.name.startswith("mkdir") and os.path.lexists(paths[0]) else errno.EACCES)

    def _is_guarded(self, path: str) -> bool:
        is_kept = any(is_within(path, kept) for kept in self._kept)
        return not is_kept and any(is_within(path, folder) for folder in self._folders)


def _path_of(held: Held, target: _Target) -> str:
    """The real path of what a call would change. It is empty for a file that the process was given as its output."""
    own = f"/proc/{held.thread}"
    name = held.text(target.path) if target.path is not None and held.arguments[target.path] else ""
    if name in ("/dev/stdout", "/dev/stderr") or (
        name.startswith(("/dev/fd/", "/proc/self/fd/")) and "open" in held.name
    ):
        return ""
    descriptor = -1 if target.descriptor is None else held.number(target.descriptor)
    start = f"{own}/cwd" if descriptor < 0 else f"{own}/fd/{descriptor}"
    path = os.path.join(start, name.replace("/proc/self/", f"{own}/", 1)).rstrip("/") or "/"
    is_told_not_to = target.flags is not None and held.number(target.flags) & _AT_SYMLINK_NOFOLLOW
    if not name or (target.follows and not is_told_not_to):
        return os.path.realpath(path)
    return os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))
