"""Where a user's file may go, and putting it there whole or not at all."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable

from activegraph_cli.db import layout, scratch
from activegraph_cli.errors import InvalidError, StorageError


def checked_path(given: str, store: str) -> str:
    """The real path of a file to write, or an error if it may not go there. Call it before the work of making it."""
    if not given:
        raise InvalidError("the name of the file to write is empty")
    path = os.path.realpath(given)
    parent, name = os.path.split(path)
    if os.path.isdir(path) or given.endswith(os.sep):
        raise InvalidError(f"cannot write {given}: it names a folder")
    if not os.path.isdir(parent):
        raise InvalidError(f"cannot write {given}: there is no folder {parent}")
    # The rename would put a file in the place of a device or a pipe.
    if os.path.exists(given) and not os.path.isfile(given):
        raise InvalidError(f"cannot write {given}: it is not a regular file")
    if name.lower().startswith(("ag-", "seg-")) and os.path.isdir(store) and os.path.samefile(parent, store):
        raise InvalidError(f"cannot write {given}: that name belongs to the store")
    return path


def write_lines(path: str, lines: Iterable[str]) -> int:
    """Write a text file, whole or not at all, and return its size in bytes."""
    return write_bytes(path, (line.encode() + b"\n" for line in lines))


def write_bytes(path: str, pieces: Iterable[bytes]) -> int:
    try:
        with scratch.file(os.path.dirname(path)) as temporary:
            with open(temporary, "wb") as file:
                if os.path.exists(path):  # a file that its owner made private stays so
                    os.fchmod(file.fileno(), stat.S_IMODE(os.stat(path).st_mode))
                size = sum(map(file.write, pieces))
            layout.publish(temporary, path)
    except OSError as cause:
        raise StorageError(f"cannot write {path}: {cause.strerror}") from cause
    return size
