"""The caller: whoever gave a command, as the command sees them. Each door has its own kind."""

from __future__ import annotations

import os
import time


class NeedsProcess(BaseException):
    """The command has changed nothing, and must be given again in a process of the caller's own."""


class Caller:
    """A command's way to its input, its output and its warnings. This base has no input, and drops all output."""

    # Whether this process has the caller's environment and descriptors, which a program that it starts must inherit.
    can_start_programs = True
    # Whether this process was started for the one command.
    is_a_process = False

    def warn(self, message: str) -> None:
        pass

    def progress(self, done: int, total: int | None = None) -> None:
        pass

    def read(self, size: int) -> bytes:
        """Up to `size` bytes of standard input, as soon as there are any, or b"" at its end."""
        return b""

    def input_is_waiting(self, within_s: float = 0) -> bool:
        """Whether `read` would return within that time."""
        return True

    def has_own_input(self, is_needed: bool) -> bool:
        """Whether standard input was piped or redirected to this very command, and not to a script around it.

        If it `is_needed`, a doubt is decided for it.
        """
        return False

    def ask(self, told: str, question: str) -> str | None:
        """The line with which a person at the terminal answers a question, or None if nobody is there."""
        return None

    def write(self, data: bytes) -> None:
        """Pass on another program's output, unchanged."""

    def show(self, text: str) -> None:
        """Print a piece of a text at once."""
        self.write(text.encode(errors="replace"))

    def began(self) -> float:
        """When the command was started, by `time.monotonic`."""
        return time.monotonic()

    def absolute(self, path: str) -> str:
        """A path as the caller means it, since a resident door's working folder may not be the caller's."""
        return os.path.abspath(path)

    def working_folder(self) -> str:
        """The caller's, without links. It is the root if that folder has been removed."""
        try:
            return self.absolute(".")
        except FileNotFoundError:
            return "/"

    def has_given_up(self) -> bool:
        """Whether waiting for events should end early."""
        return False
