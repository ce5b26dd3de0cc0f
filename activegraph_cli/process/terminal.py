"""Sharing the terminal with a program that runs in a process group of its own."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess


def _foreground_group() -> int | None:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno())
    except OSError:
        return None


def _give_terminal_to(group: int) -> None:
    # A process in the background that does this is stopped, unless it blocks the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
    try:
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            os.tcsetpgrp(terminal.fileno(), group)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class TerminalSharing:
    """Lends the terminal to a program when it asks for it, and takes it back at the end of `with`.

    The system stops a background group that reads the terminal. Lending only then leaves Ctrl-C, and a pager further
    down the pipe, as they are for every program that does not.
    """

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self._is_wanted = self._is_lent = False

    def __enter__(self) -> TerminalSharing:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_lent:
            _give_terminal_to(os.getpgrp())
            if self._process.returncode == -signal.SIGINT:  # Ctrl-C reached only the program, and was meant for all
                os.killpg(os.getpgrp(), signal.SIGINT)

    def attend(self) -> None:
        """Notice whether the program has been stopped. To be called now and then while it runs."""
        process = self._process
        if process.returncode is not None:
            return
        pid, status = os.waitpid(process.pid, os.WNOHANG | os.WUNTRACED)
        if pid and not os.WIFSTOPPED(status):
            process.returncode = os.waitstatus_to_exitcode(status)
            return
        if pid and os.WSTOPSIG(status) == signal.SIGTSTP and self._is_lent:
            _give_terminal_to(os.getpgrp())
            self._is_lent, self._is_wanted = False, True
            os.killpg(os.getpgrp(), signal.SIGTSTP)  # Ctrl-Z was meant for all too
        self._is_wanted |= bool(pid) and os.WSTOPSIG(status) in (signal.SIGTTIN, signal.SIGTTOU)
        if self._is_wanted and _foreground_group() == os.getpgrp():
            _give_terminal_to(process.pid)
            self._is_lent, self._is_wanted = True, False
            os.killpg(process.pid, signal.SIGCONT)
