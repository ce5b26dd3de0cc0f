"""Scratch files and folders that may hold a run's text.

Each is locked while it is in use, so that a later command can tell one that a killed process has left, and remove it.
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import tempfile
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from activegraph_cli.db import forks

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from contextlib import AbstractContextManager

_NAME = re.compile(r"\.active-graph-[0-9a-f]{12}\.tmp")


def new_name() -> str:
    return f".active-graph-{os.urandom(6).hex()}.tmp"


def folder() -> AbstractContextManager[str]:
    """A private folder in the system's temporary one."""
    return _held(tempfile.gettempdir(), lambda path: os.mkdir(path, 0o700))


def file(parent: str) -> AbstractContextManager[str]:
    """An empty file, which may be given another name before the end."""
    return _held(parent, lambda path: open(path, "xb").close())


@contextmanager
def _held(parent: str, make: Callable[[str], None]) -> Iterator[str]:
    _remove_abandoned_in(parent)
    while True:
        make(path := os.path.join(parent, new_name()))
        with suppress(FileNotFoundError):  # it was taken for abandoned, just before it was locked
            descriptor = forks.open_unshared(path, os.O_RDONLY)
            with suppress(OSError):  # where there are no locks, nobody removes it either
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.path.exists(path):
                break
            forks.close_unshared(descriptor)
    owner = os.getpid()
    try:
        yield path
    finally:
        if os.getpid() == owner:
            _remove(path)
        forks.close_unshared(descriptor)


def remove_abandoned(*folders: str) -> None:
    """In these folders, the working one and the system's temporary one."""
    for parent in (*folders, ".", tempfile.gettempdir()):
        _remove_abandoned_in(parent)


def _remove_abandoned_in(parent: str) -> None:
    with suppress(OSError):
        for name in filter(_NAME.fullmatch, os.listdir(parent)):
            with suppress(OSError):
                descriptor = os.open(path := os.path.join(parent, name), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                try:
                    if os.fstat(descriptor).st_uid == os.geteuid():
                        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        _remove(path)
                finally:
                    os.close(descriptor)


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(path, ignore_errors=True) if os.path.isdir(path) else os.unlink(path)
