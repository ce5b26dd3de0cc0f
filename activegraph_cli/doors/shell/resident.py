"""The process behind the shell library: a thread for each ticket, for as long as the shell lives."""

from __future__ import annotations

import fcntl
import os
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.caller import NeedsProcess
from activegraph_cli.commands.declare import NOTHING
from activegraph_cli.doors.cli import main
from activegraph_cli.doors.cli.argv import CommandLine
from activegraph_cli.doors.sessions import SessionPool
from activegraph_cli.doors.shell.line import Line
from activegraph_cli.errors import Error, InvalidError, UnauthorizedError

if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session

# With more calls at once than this, the others wait a second and then start a process.
_TICKETS = "abcdefghijklmnopqrstuvwx"
_WATCH_S = 0.1
_LAST_CALLS_S = 0.3


def enter(session: Session, shell: str) -> Result:
    """Start the resident process, unless another was quicker. Returns once tickets can be had."""
    pid, _, home = shell.partition(":")
    if not pid.isdecimal() or not os.path.isabs(home):
        raise InvalidError("--resident is for the shell library", hint="`source <(active-graph shell)` loads it")
    os.closerange(3, 1024)  # a pipe of the shell's that stayed open here would never end
    with suppress(FileExistsError):
        os.mkdir(home, 0o700)
    folder = os.open(home, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    if (status := os.fstat(folder)).st_uid != os.geteuid() or status.st_mode & 0o077:
        raise UnauthorizedError(f"{home} is not private")
    fcntl.flock(folder, fcntl.LOCK_EX)
    with suppress(OSError):
        os.close(os.open(os.path.join(home, "tickets"), os.O_WRONLY | os.O_NONBLOCK))
        return NOTHING
    resident = _Resident(home)
    fcntl.flock(folder, fcntl.LOCK_UN)
    # Not the shell's child, so that its `wait` and its Ctrl-C pass this process by.
    if os.fork():
        return NOTHING
    try:
        os.setsid()
        os.chdir("/")
        resident.serve_while(int(pid))
    finally:
        resident.remove_files()
        os._exit(0)


class _Resident:
    """The resident process's FIFOs, and the threads that serve them."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._sessions = SessionPool()
        self._closing = threading.Event()
        self._busy: set[str] = set()
        self._closers: list[Line] = []
        for name in os.listdir(home):
            os.unlink(os.path.join(home, name))
        for name in [f"{ticket}.{part}" for ticket in _TICKETS for part in ("request", "answer", "data")]:
            os.mkfifo(os.path.join(home, name), 0o600)
        self._answers = {ticket: self._hold(f"{ticket}.answer") for ticket in _TICKETS}
        os.mkfifo(os.path.join(home, "tickets.new"), 0o600)
        self._tickets = self._hold("tickets.new")
        os.write(self._tickets, _TICKETS.encode())
        os.rename(os.path.join(home, "tickets.new"), os.path.join(home, "tickets"))

    def serve_while(self, shell_pid: int) -> None:
        for ticket in _TICKETS:
            threading.Thread(target=self._serve, args=(ticket,), daemon=True).start()
        while _is_running(shell_pid) and os.path.exists(self._home) and not self._closing.wait(_WATCH_S):
            pass
        self._closing.set()
        unsold = _drain(self._tickets)
        # A caller may hold a ticket that it has not used yet, unless it was killed.
        deadline = time.monotonic() + _LAST_CALLS_S
        while self._busy or (len(unsold) + len(self._closers) < len(_TICKETS) and time.monotonic() < deadline):
            time.sleep(0.002)
            unsold += _drain(self._tickets)
        self._sessions.close()

    def remove_files(self) -> None:
        with suppress(OSError):
            for name in os.listdir(self._home):
                os.unlink(os.path.join(self._home, name))
            os.rmdir(self._home)
        for line in self._closers:
            line.finish(0)

    def _hold(self, name: str) -> int:
        return os.open(os.path.join(self._home, name), os.O_RDWR | os.O_NONBLOCK)

    def _serve(self, ticket: str) -> None:
        path, answer = os.path.join(self._home, ticket), self._answers[ticket]
        while True:
            request = os.open(path + ".request", os.O_RDONLY)
            line = Line(path, request, answer)
            self._busy.add(ticket)
            try:
                if line.receive():
                    if line.argv == ["--close"]:
                        self._closers.append(line)
                        self._closing.set()
                        return
                    self._answer(line)
            finally:
                self._busy.discard(ticket)
            line.wait_for_hang_up()
            os.close(request)
            _drain(answer)
            os.write(self._tickets, ticket.encode())

    def _answer(self, line: Line) -> None:
        with suppress(NeedsProcess):
            if self._can_serve(line):
                line.finish(main.run(line.argv, line.environment, line, self._sessions))
                return
        line.hand_over()

    def _can_serve(self, line: Line) -> bool:
        words = CommandLine()
        try:
            command = words.read(line.argv)
        except Error:
            return False
        if self._closing.is_set() or "shell" not in command.doors:
            return False
        is_drawn = command.reads_store and line.output_is_terminal and not words.json
        # /dev/fd/63 and its like are the caller's own.
        files = [word.partition("@")[2] for word in words.words if word.startswith(("@", "--payload=@"))]
        is_private = any(
            not os.path.isfile(path := line.absolute(name)) or path.startswith(("/dev/", "/proc/")) for name in files
        )
        return not (is_drawn or is_private or "--follow" in words.words or "--stream" in words.words)


def _drain(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 1 << 20)
    except BlockingIOError:
        return b""


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):
        return False
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:  # a shell that nobody has waited for is over too
            return not status.read().rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return True
