"""The lifeline of an attempt: a file that `exec` keeps locked while it lives, and in which a signal is noted."""

from __future__ import annotations

import fcntl
import os

from activegraph_cli.db import layout


class Lifeline:
    """That of the attempt whose database is at this path. `exec` holds it within `with`."""

    def __init__(self, attempt_path: str) -> None:
        self._path = attempt_path + layout.LIFELINE_SUFFIX

    def __enter__(self) -> None:
        self._held = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.flock(self._held, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        os.close(self._held)

    @property
    def is_cut(self) -> bool:
        """Whether `exec` has ended or died."""
        try:
            descriptor = os.open(self._path, os.O_RDONLY)
        except FileNotFoundError:
            return True
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        finally:
            os.close(descriptor)
        return True

    @property
    def signal(self) -> int:
        """The number of the signal that has told the script to stop, or 0. It is kept as the file's length."""
        try:
            return os.stat(self._path).st_size
        except FileNotFoundError:
            return 0

    def note_signal(self, number: int) -> None:
        try:  # noqa: SIM105 - importing contextlib costs start-up time
            os.truncate(self._path, number)
        except FileNotFoundError:
            pass
