"""Landlock: making every write to some folders fail, by whatever path it comes.

Its rules can only allow, and each holds for all that lies below its path. So everything beside the folders and beside
their parents is allowed. No new entry can be made in those parents themselves.
"""

from __future__ import annotations

import fcntl
import os
import stat
import struct
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.confinement import kernel
from activegraph_cli.confinement.places import parents_of

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

_ASK_FOR_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
# The nine rights to remove and to make each kind of entry.
_CHANGE_ENTRIES = 0b111111111 << 4
# Under the first version, no file can be moved from one folder to another.
_FIRST_USABLE_VERSION, _VERSION_WITH_TRUNCATE = 2, 3


def is_available() -> bool:
    return _version() >= _FIRST_USABLE_VERSION


def guard(folders: Sequence[str], kept: Sequence[str]) -> None:
    """From now on, this process and all that it starts can write nothing in the folders, except under `kept`."""
    on_files = _WRITE_FILE | (_TRUNCATE if _version() >= _VERSION_WITH_TRUNCATE else 0)
    on_folders = on_files | _CHANGE_ENTRIES | _REFER
    rules = kernel.call("landlock_create_ruleset", struct.pack("Q", on_folders), 8)
    for path in (*kept, *_beside(folders), *_open_for_writing()):
        with suppress(OSError):  # it has gone, or is a pipe, which needs no rule
            descriptor = os.open(path, os.O_PATH)
            try:
                rights = on_folders if stat.S_ISDIR(os.fstat(descriptor).st_mode) else on_files
                kernel.call("landlock_add_rule", rules, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor))
            finally:
                os.close(descriptor)
    kernel.call("prctl", kernel.PR_SET_NO_NEW_PRIVS, 1)
    kernel.call("landlock_restrict_self", rules)
    os.close(rules)


def _version() -> int:
    try:
        return kernel.call("landlock_create_ruleset", None, 0, _ASK_FOR_VERSION)
    except OSError:
        return 0


def _beside(folders: Sequence[str]) -> Iterator[str]:
    parents = {parent for folder in folders for parent in parents_of(folder)}
    guarded = {*folders, *parents}
    for parent in parents:
        with suppress(PermissionError), os.scandir(parent) as entries:
            yield from (entry.path for entry in entries if entry.path not in guarded and not entry.is_symlink())


def _open_for_writing() -> Iterator[str]:
    """The files that were handed to this process as its output, which `>/dev/stderr` opens again."""
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.get_inheritable(int(name)) and fcntl.fcntl(int(name), fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                yield f"/proc/self/fd/{name}"
