"""Keeping a marked test from every server but the gateway and its own.

The test runs in pytest's process, which cannot be confined for a while only. So Python's own sockets are watched, and
each program that `subprocess` starts is supervised.
"""

from __future__ import annotations

import functools
import os
import re
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import pytest

from activegraph_cli.confinement import passes
from activegraph_cli.confinement.connections import Connections
from activegraph_cli.confinement.servers import host_of
from activegraph_cli.confinement.supervisor import SUPERVISED, Supervisor
from activegraph_cli.doors.step import bystanders
from activegraph_cli.gateway.server import THREAD_NAME

if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import ExitStack

_HTTP_REQUEST = re.compile(rb"[A-Z]{3,7} \S+ HTTP/1")
_SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname")
_guard: NetworkGuard | None = None


class NetworkGuard:
    """Refuses connections until `lift`. The programs that the test has started are supervised until `opened` ends.

    Calls are made only if `passes_folder` names one.
    """

    def __init__(self, passes_folder: str, opened: ExitStack) -> None:
        global _guard
        self._connections = Connections(passes_folder, counts_vacant=False, with_own_passes=True)
        self._is_live = bool(passes_folder)
        self._opened = opened
        self._supervising = threading.Lock()
        self._supervisor: Supervisor | None = None
        self._has_tried_supervising = False
        _watch_sockets()
        opened.callback(self.lift)
        self._patch = patch = pytest.MonkeyPatch()
        patch.setenv(SUPERVISED, "1")
        patch.setenv(passes.VARIABLE, passes_folder)
        patch.setattr(subprocess.Popen, "__init__", self._supervised(subprocess.Popen.__init__))
        for kind, name in ((socket.socket, "send"), (socket.socket, "sendall"), (ssl.SSLSocket, "send")):
            patch.setattr(kind, name, self._watched(getattr(kind, name)))
        if passes_folder:
            bystanders.watch()
        _guard = self

    def lift(self) -> list[str]:
        """Returns what has been refused."""
        global _guard
        _guard = None
        self._patch.undo()
        return self._connections.take_refused()

    def judge_send(self, sender: socket.socket, address: Any) -> None:
        if address is None or self._is_exempt():
            return
        if sender.family == socket.AF_UNIX:
            error = self._connections.error_for_path(os.getpid(), os.fsencode(address))
        elif sender.family in (socket.AF_INET, socket.AF_INET6):
            found = socket.getaddrinfo(address[0] or None, address[1], sender.family)[0][4]
            host, is_stream = host_of(str(found[0]).partition("%")[0]), sender.type == socket.SOCK_STREAM
            error = self._connections.error_for_port(os.getpid(), host, address[1], is_stream)
        else:
            return
        if error:
            raise OSError(error, os.strerror(error))

    def judge_lookup(self, host: object) -> None:
        """Offline, a name is refused at once, so that the test fails alike with a network and without one."""
        name = os.fsdecode(host) if isinstance(host, (str, bytes)) else ""
        if self._is_live or name in ("", socket.gethostname()) or name.rpartition(".")[2] == "localhost":
            return
        try:
            host_of(name.partition("%")[0])
        except ValueError:
            if not self._is_exempt():
                self._connections.note(name)
                raise socket.gaierror(socket.EAI_NONAME, "a marked test looks up no host") from None

    def _is_exempt(self) -> bool:
        return threading.current_thread().name == THREAD_NAME or bool(passes.held and not bystanders.is_bystander())

    def _watched(self, send: Callable[..., Any]) -> Callable[..., Any]:
        """A client may have kept a connection open from before the test."""

        def watched(sender: socket.socket, data: Any, *flags: int) -> Any:
            if sender.family != socket.AF_UNIX and _is_request(data):
                self.judge_send(sender, sender.getpeername())
            return send(sender, data, *flags)

        return watched

    def _supervised(self, start: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(start)
        def supervised(
            process: object, *arguments: Any, preexec_fn: Callable[[], Any] | None = None, **options: Any
        ) -> None:
            supervisor = self._started_supervisor()

            def before_exec() -> None:
                assert supervisor
                if preexec_fn:
                    preexec_fn()
                with suppress(OSError):  # a fork of a supervised process is supervised already
                    supervisor.submit()

            if chosen := before_exec if supervisor else preexec_fn:
                options["preexec_fn"] = chosen
            start(process, *arguments, **options)

        return supervised

    def _started_supervisor(self) -> Supervisor | None:
        with self._supervising, suppress(OSError):
            if not self._has_tried_supervising:
                self._has_tried_supervising = True
                supervisor = self._opened.enter_context(closing(Supervisor(self._connections)))
                supervisor.try_out()
                self._supervisor = supervisor
        return self._supervisor


def _is_request(data: Any) -> bool:
    try:
        return bool(_HTTP_REQUEST.match(data))
    except TypeError:
        return False


@functools.cache
def _watch_sockets() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if _guard and event in _SENDS:
            _guard.judge_send(*arguments)
        elif _guard and event in _LOOKUPS:
            _guard.judge_lookup(arguments[0])

    sys.addaudithook(audit)
