"""One client, from its first frame to its last answer."""

from __future__ import annotations

import select
import time
from collections import deque
from typing import TYPE_CHECKING

from activegraph_cli.doors.fields import FieldCaller
from activegraph_cli.doors.rpc import auth
from activegraph_cli.doors.rpc.frames import RequestError, RpcRequest, Splitter, requests_in
from activegraph_cli.doors.rpc.link import Link
from activegraph_cli.errors import Error, InvalidError, UnauthorizedError, as_error
from activegraph_cli.jsontext import dumps, member_texts

if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.doors.rpc.service import Service

_MAX_AUTH_FAILURES = 3
EMIT = "ag.emit"
# Lending a connection and getting it back takes about as long as a request.
_EMITS_BEFORE_LENDING = 3
_FLUSH_BYTES = 1 << 16


def answer_text(id: str | None, outcome: str | Error) -> bytes:
    if isinstance(outcome, Error):
        described = outcome.described() | ({"data": outcome.result} if outcome.result else {})
        member = f'"error":{dumps(described)}'
    else:
        member = f'"result":{outcome}'
    return f'{{"jsonrpc":"2.0","id":{id},{member}}}'.encode(errors="backslashreplace")


class RpcConnection(FieldCaller):
    """One client's connection, whose requests are answered in order.

    Its own thread calls `serve`. While the client sends one emit after another, that calls `lend`, which returns when
    another thread has stopped answering them.
    """

    def __init__(self, service: Service, reading: int, writing: int, peer: str) -> None:
        super().__init__()
        self.descriptor = reading
        # The frames that have been read and not answered.
        self.frames: deque[bytes | None] = deque()
        self.has_ended = False
        self._service = service
        self._link = Link(reading, writing, service.stop_descriptor, service.settings.req_deadline_s)
        self._splitter = Splitter(service.settings.max_frame)
        self._deadline = self._link.deadline()
        self._unsent = b""
        self._peer = peer
        self._auth_failures = self._emits_in_a_row = 0
        self._is_over = False

    def has_given_up(self) -> bool:
        return self._service.is_stopping or self._link.is_closed()

    def serve(self, lend: Callable[[RpcConnection], None] | None = None) -> None:
        try:
            while not self._is_over:
                if lend and self._emits_in_a_row >= _EMITS_BEFORE_LENDING:
                    lend(self)
                    self._link.write(self._unsent)
                    self._unsent, self._emits_in_a_row = b"", 0
                if self.frames:
                    self._answer_frame(self.frames.popleft())
                    self._deadline = self._link.deadline()
                elif self.has_ended or (chunk := self._link.read(self._deadline)) is None:
                    return
                else:
                    self.receive(chunk)
        except ConnectionError:
            pass  # the client has gone, or does not read

    def receive(self, chunk: bytes) -> None:
        self.has_ended = not chunk or self._service.is_stopping
        self.frames.extend(self._splitter.feed(chunk))

    def next_emit(self) -> tuple[RpcRequest, dict[str, str]] | None:
        """The next frame's request and its params, if that is one `ag.emit`, and is admitted. It may raise."""
        requests, is_batch = requests_in(self.frames[0] or b"", self._service.settings.max_batch)
        if is_batch or (request := RpcRequest(requests[0])).method != EMIT or request.params[0] != "{":
            return None
        self.warnings, params = [], member_texts(request.params)
        return (request, params) if auth.admits(self._service.token, params.pop("auth", "null")) else None

    def answer_emit(self, request: RpcRequest, outcome: str | Error, started: float) -> bool:
        """Answer the next frame without waiting. Returns whether all of the answer has been sent."""
        answer = self._logged(request.method, request.id, outcome, started, len(self.frames.popleft() or b""))
        self._unsent, self._deadline = self._link.offer(answer and answer + b"\n"), self._link.deadline()
        return not self._unsent

    def _answer_frame(self, frame: bytes | None) -> None:
        settings = self._service.settings
        try:
            if frame is None:
                raise RequestError(f"the frame is too large: the limit is {settings.max_frame} bytes (AG_MAX_FRAME)")
            requests, is_batch = requests_in(frame, settings.max_batch)
        except Error as error:
            # Hang up on HTTP, or a web page could post a request to a port on loopback as its last line.
            self._is_over = (frame or b"").endswith((b" HTTP/1.1", b" HTTP/1.0")) or bool(
                frame and frame.startswith(b"Host: ")
            )
            size = settings.max_frame if frame is None else len(frame)
            self._link.write(self._logged("", "null", error, time.monotonic(), size) + b"\n")
            return
        output, answered = bytearray(), False
        for text in requests:
            if answer := self._answer(RpcRequest(text), len(text.encode()) if is_batch else len(frame)):
                output += (b"," if answered else b"[") * is_batch + answer
                answered = True
            if self._is_over:
                break
            if is_batch and len(output) > _FLUSH_BYTES:
                self._link.write(bytes(output))
                output.clear()
        if answered:
            self._link.write(bytes(output + (b"]\n" if is_batch else b"\n")))

    def _answer(self, request: RpcRequest, size: int) -> bytes:
        started, logged_as = time.monotonic(), request.method
        self.warnings, self.input = [], None
        outcome: str | Error
        try:
            if request.fault:
                raise request.fault
            params = member_texts(request.params) if request.params[0] == "{" else {}
            if not auth.admits(self._service.token, params.pop("auth", "null")):
                logged_as, outcome = self._refusal()
            elif request.params[0] != "{":
                raise InvalidError("params must be an object")
            else:
                outcome = self._service.call(request.method, params, self)
        except Exception as cause:
            outcome = as_error(cause)
        self._emits_in_a_row = self._emits_in_a_row + 1 if logged_as == EMIT and isinstance(outcome, str) else 0
        return self._logged(logged_as, request.id, outcome, started, size)

    def _refusal(self) -> tuple[str, Error]:
        service = self._service
        self._auth_failures += 1
        self._is_over = self._auth_failures >= _MAX_AUTH_FAILURES
        if not auth.count_failure(service.folder, service.settings):
            return "auth_fail", UnauthorizedError("unauthorized", hint="send the token as params.auth")
        self._is_over = True
        stopping = select.poll()
        stopping.register(service.stop_descriptor, select.POLLIN)
        stopping.poll(1000 * service.settings.auth_cooldown_s)
        return "auth_lockout", UnauthorizedError("unauthorized (rate limited)")

    def _logged(self, method: str, id: str | None, outcome: str | Error, started: float, size: int) -> bytes:
        answer = b"" if id is None else answer_text(id, outcome)
        code = outcome.code if isinstance(outcome, Error) else 0
        self._service.access_log.record(
            self._peer, method, id or "", code, time.monotonic() - started, size, len(answer)
        )
        return answer
