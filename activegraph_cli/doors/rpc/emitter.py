"""One thread that answers the emits of busy connections, and commits together those that arrive together.

A thread for each would spend most of its time handing Python's lock on. This one must never wait for one client, so
it hands a connection back, with its request untouched, at anything but a plain emit that can be stored at once.
"""

from __future__ import annotations

import os
import select
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.caller import Caller
from activegraph_cli.commands.emit import emitted
from activegraph_cli.doors import fields
from activegraph_cli.doors.rpc.connection import EMIT
from activegraph_cli.doors.rpc.service import result_text
from activegraph_cli.doors.sessions import SessionPool
from activegraph_cli.errors import Error, as_error
from activegraph_cli.log.draft import draft_from_text
from activegraph_cli.write.run_writer import append_each

if TYPE_CHECKING:
    from activegraph_cli.doors.rpc.connection import RpcConnection
    from activegraph_cli.doors.rpc.frames import RpcRequest
    from activegraph_cli.doors.rpc.service import Service
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

# After each period it looks at the store's files anew, and hands idle connections back to wait for their deadlines.
_PERIOD_S = 0.05
# Long enough for the commit of another writer.
_BUSY_TIMEOUT_S = "0.05"
_CHUNK_BYTES = 1 << 16


class Emitter:
    """The thread, and the connections that it has borrowed."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._environment = service.environment | {"AG_BUSY_TIMEOUT_S": _BUSY_TIMEOUT_S}
        self._sessions = SessionPool()
        self._offered: list[tuple[RpcConnection, threading.Event]] = []
        self._borrowed: dict[int, tuple[RpcConnection, threading.Event]] = {}
        # The connections that have been served in this period, and their runs.
        self._heard: set[RpcConnection] = set()
        self._runs: dict[str, Run] = {}
        self._working = threading.Lock()
        self._wake, self._waker = os.pipe()
        self._poller = select.poll()
        self._poller.register(self._wake, select.POLLIN)
        threading.Thread(target=self._serve, daemon=True).start()

    def borrow(self, connection: RpcConnection) -> None:
        """For the connection's own thread, which waits until it gets it back."""
        self._offered.append((connection, is_back := threading.Event()))
        os.write(self._waker, b".")
        is_back.wait()

    def close(self) -> None:
        """Close the store's files, once all connections have ended."""
        with self._working:
            self._sessions.close()

    def _serve(self) -> None:
        while True:
            if not self._borrowed:
                self._take_offered()
            # Nothing is half done at a fault, and each connection's own thread meets the same one.
            self._heard = set()
            with self._working, suppress(Exception):
                session = self._sessions.take(self._environment, Caller(), self._service.folder)
                try:
                    self._runs, until = {}, time.monotonic() + _PERIOD_S
                    while self._borrowed and (left_s := until - time.monotonic()) > 0:
                        self._answer_ready(session, left_s)
                finally:
                    self._sessions.give_back(session)
            for connection, _ in list(self._borrowed.values()):
                if connection not in self._heard or self._service.is_stopping:
                    self._hand_back(connection)

    def _answer_ready(self, session: Session, within_s: float) -> None:
        """Answer the next request of each connection that has one."""
        has_frames = any(connection.frames for connection, _ in self._borrowed.values())
        for descriptor, _ in self._poller.poll(0 if has_frames else 1000 * within_s):
            self._take_offered() if descriptor == self._wake else self._receive(self._borrowed[descriptor][0])
        ready = [connection for connection, _ in self._borrowed.values() if connection.frames or connection.has_ended]
        started, answered = time.monotonic(), set["RpcConnection"]()
        try:
            for connection, request, outcome in self._store(session, ready) if ready else ():
                answered.update([connection] if connection.answer_emit(request, outcome, started) else ())
        finally:
            self._heard |= answered
            for connection in ready:
                if connection not in answered:
                    self._hand_back(connection)

    def _take_offered(self) -> None:
        for _ in os.read(self._wake, _CHUNK_BYTES):
            connection, is_back = self._offered.pop(0)
            self._borrowed[connection.descriptor] = connection, is_back
            self._heard.add(connection)
            self._poller.register(connection.descriptor, select.POLLIN)

    def _receive(self, connection: RpcConnection) -> None:
        try:
            if not (connection.frames or connection.has_ended):
                connection.receive(os.read(connection.descriptor, _CHUNK_BYTES))
        except BlockingIOError:
            pass
        except OSError:
            connection.has_ended = True

    def _hand_back(self, connection: RpcConnection) -> None:
        self._poller.unregister(connection.descriptor)
        self._borrowed.pop(connection.descriptor)[1].set()

    def _store(
        self, session: Session, connections: list[RpcConnection]
    ) -> list[tuple[RpcConnection, RpcRequest, str | Error]]:
        command, asked, drafts = self._service.methods[EMIT], [], list[tuple["Run", "Draft"]]()
        for connection in connections:
            with suppress(Exception):
                if found := connection.next_emit():
                    session.caller = connection
                    values = command.values(session, fields.given_in(command, found[1], session, "rpc"), "rpc")
                    run_id = values.pop("run")
                    run = self._runs.get(run_id) or self._runs.setdefault(run_id, session.log.runs.get(run_id))
                    drafts.append((run, draft_from_text(session.settings, **values)))
                    asked.append((connection, found[0]))
        outcomes: list[tuple[RpcConnection, RpcRequest, str | Error]] = []
        placings = append_each(session, drafts)
        for (connection, request), (run, draft), placing in zip(asked, drafts, placings, strict=True):
            if placing:
                try:
                    session.caller = connection
                    result = emitted(session, run.id, draft.type, placing.concluded(connection.warn))
                    outcomes.append((connection, request, result_text(result, connection)))
                except Exception as cause:
                    outcomes.append((connection, request, as_error(cause)))
        return outcomes
