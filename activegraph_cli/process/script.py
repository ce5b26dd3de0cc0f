"""Running a user's script in the foreground, as a shell would, and keeping watch while it runs."""

from __future__ import annotations

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from activegraph_cli.process.ancestry import descendants
from activegraph_cli.process.capture import shell_status, start_failure
from activegraph_cli.process.pipes import GRACE_S, end_group, exchange, tethered
from activegraph_cli.process.terminal import TerminalSharing
from activegraph_cli.process.witness import Witness

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_WATCH_EVERY_S = 0.1
_MAX_WORDS = 8
_looks: list[Callable[[], None]] = []


class Script:
    """One run of a script. A signal to this process goes to the script, which decides when it is over.

    With `own_group` it gets a process group of its own, so that ending it also ends all that it started.
    `was_interrupted` says afterwards that it could not start, or that a signal ended it or was sent to it. `fault`
    says why it could not start. `on_signal` is told of a signal before the script is. `before_exec` is called in its
    process, just before that becomes the script.
    """

    def __init__(self, argv: list[str], own_group: bool, warn: Callable[[str], None]) -> None:
        self.argv = argv
        self._own_group = own_group
        self._warn = warn
        self.was_interrupted = False
        self.fault = ""
        self.on_signal: Callable[[int], None] = lambda _: None
        self.before_exec: Callable[[], None] | None = None

    def run(self, variables: Mapping[str, str], stdout: int | None) -> int:
        """Returns the exit status. An exception meanwhile ends the script."""
        own_group = self._own_group
        try:
            process = subprocess.Popen(
                self.argv,
                env=variables,
                stdout=stdout,
                close_fds=False,
                process_group=0 if own_group else None,
                preexec_fn=self.before_exec,  # noqa: PLW1509 - db/forks.py makes a fork safe beside our threads
            )
        except OSError as cause:
            status, self.fault = start_failure(self.argv[0], cause)
            self._warn(self.fault)
            self.was_interrupted = True
            return status
        try:
            with self._forwarding_signals(process, own_group):
                _wait_for_group(process) if own_group else process.wait()
        except BaseException:
            end_group(process) if own_group else _end(process)
            raise
        # A shell whose command a signal has ended exits with 128 and that signal's number.
        by_shell = process.returncode - 128 in (*_STOPPING_SIGNALS, signal.SIGQUIT, signal.SIGKILL)
        self.was_interrupted |= process.returncode < 0 or by_shell
        return shell_status(process.returncode)

    @contextmanager
    def _forwarding_signals(self, process: subprocess.Popen[bytes], own_group: bool) -> Iterator[None]:
        def forward(number: int, _: object) -> None:
            self.was_interrupted = True
            self.on_signal(number)
            if own_group:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, number)
            # A second signal would cut off what the script does about the first.
            elif not (witness and witness.has_seen_signal() and _is_in_our_group(process)):
                process.send_signal(number)

        with ExitStack() as handlers:
            witness = None if own_group else handlers.enter_context(Witness())
            for number in _STOPPING_SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:
                    handlers.callback(signal.signal, number, signal.signal(number, forward))
            yield


def files_named_in(argv: list[str]) -> list[str]:
    """The files among the first words of a command. Its script is there, after any interpreter."""
    return [word for word in argv[:_MAX_WORDS] if os.path.isfile(word)]


def _is_in_our_group(process: subprocess.Popen[bytes]) -> bool:
    try:
        return os.getpgid(process.pid) == os.getpgrp()
    except ProcessLookupError:
        return False


def _wait_for_group(process: subprocess.Popen[bytes]) -> None:
    with tethered(process), TerminalSharing(process) as terminal:

        def attend() -> float:
            terminal.attend()
            return _WATCH_EVERY_S

        for _ in exchange(process, b"", attend):
            pass


def _end(process: subprocess.Popen[bytes]) -> None:
    # A pool's idle workers would outlive it, and keep its output open for ever.
    workers = descendants(process.pid)
    process.terminate()
    for pid in workers:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_S)
    process.kill()
    process.wait()


@contextmanager
def watching(look: Callable[[], None]) -> Iterator[None]:
    """Call `look` ten times a second, until it raises. Its exception interrupts whatever the main thread is doing.

    A `watching` around this one goes on meanwhile.
    """

    def ring(*_: object) -> None:
        for each in _looks:
            each()
        signal.setitimer(signal.ITIMER_REAL, _WATCH_EVERY_S)

    _looks.append(look)
    before = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, _WATCH_EVERY_S)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        _looks.remove(look)
        signal.setitimer(signal.ITIMER_REAL, _WATCH_EVERY_S if _looks else 0)
        signal.signal(signal.SIGALRM, before)
