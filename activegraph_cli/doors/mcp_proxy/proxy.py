"""The messages between an MCP client and its server. All but a call of a tool pass as they are."""

from __future__ import annotations

import subprocess
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from activegraph_cli.calls.mcp_tool import response_for
from activegraph_cli.doors.cli.streams import STDOUT, write
from activegraph_cli.doors.mcp_proxy.handshakes import Handshakes
from activegraph_cli.errors import Error, HeldError, as_error
from activegraph_cli.jsontext import JsonError, Pairs, dumps, fields_in, parse
from activegraph_cli.jsontext.access import member, string_at
from activegraph_cli.log.calls import MCP_TOOL
from activegraph_cli.process.capture import shell_status, start_failure
from activegraph_cli.process.pipes import GRACE_S
from activegraph_cli.steps.answers import Terms
from activegraph_cli.steps.call import Call
from activegraph_cli.steps.offline import pass_for_start_of
from activegraph_cli.steps.shared_session import SharedSession

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import IO

    from activegraph_cli.session import Session
    from activegraph_cli.steps.waiting import Waiting

# JSON-RPC's own code for a fault on the server's side.
_INTERNAL_ERROR = -32603
# As a command that was killed exits: it may or may not have had its effect.
_CUT_OFF = 137
# These differ from one connection to the next, and do not decide the answer.
_NO_PART_OF_A_CALL = ("name", "arguments", "_meta", "requestState")
_LONGEST_WAIT_S = 600


class Proxy:
    """One client and one server. `variables` are the server's, and `of_script` those by which calls are recorded."""

    def __init__(
        self, server: list[str], variables: dict[str, str], of_script: dict[str, str], warn: Callable[[str], None]
    ) -> None:
        self._shared = SharedSession.of_script(of_script, warn)
        self._handshakes = Handshakes(self._shared, server)
        self._warn = warn
        self._max_bytes = max(self._shared.settings.max_value, self._shared.settings.max_payload)
        # The requests that the server has not answered, by the text of their ids, each with its call if it is one.
        self._waiting: dict[str, tuple[dict[str, Any], Call | None]] = {}
        # How many calls are being begun or finished.
        self._in_progress = 0
        self._changed = threading.Condition()
        self._to_client, self._to_server = threading.Lock(), threading.Lock()
        self._server: subprocess.Popen[bytes] | None = None
        self._status, self._is_gone = 0, False
        # A server may connect to its database as it starts, which is before any call.
        self._first_pass = pass_for_start_of(self._shared.settings, self._handshakes.tool_names)
        try:
            self._server = subprocess.Popen(server, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables)
        except OSError as cause:
            self._status, reason = start_failure(server[0], cause)
            self._is_gone = True
            warn(reason)

    def run(self) -> int:
        """Returns once the client has closed its end, or the server has ended and nothing can be served without it."""
        client_is_done = threading.Event()
        threading.Thread(target=self._read_client, args=(client_is_done,), daemon=True).start()
        try:
            if self._server:
                self._read_server(self._server)
            if self._handshakes.are_enough:
                client_is_done.wait()
                return 0
            return self._status
        finally:
            if self._server and self._server.poll() is None:
                self._server.terminate()

    def _read_client(self, is_done: threading.Event) -> None:
        try:
            with open(0, "rb", closefd=False) as stdin:
                for line in self._lines(stdin, "client"):
                    for message, text in _messages_in(line):
                        self._from_client(message, text)
        finally:
            with self._changed:  # a tool that is running has had its effect, so its answer is still worth recording
                self._changed.wait_for(lambda: not (self._in_progress or self._has_calls), _LONGEST_WAIT_S)
            is_done.set()
            self._end_server()

    @property
    def _has_calls(self) -> bool:
        return any(call for _, call in self._waiting.values())

    def _from_client(self, message: dict[str, Any], line: bytes) -> None:
        method = message.get("method")
        if method == "tools/call" and "id" in message and string_at(message.get("params"), "name"):
            with self._changed:
                self._in_progress += 1
            self._shared.submit(lambda session: self._begin(session, message)).add_done_callback(
                lambda begun: self._go_on(message, line, begun.exception() or begun.result())
            )
        elif method and "id" in message:
            self._forward(message, line, None)
        else:
            self._send_to_server(line)
            if method == "notifications/cancelled":
                self._cut_off(dumps(member(message.get("params"), "requestId")), "it was cancelled")

    def _begin(self, session: Session, message: dict[str, Any]) -> Waiting[tuple[Call, str | None]]:
        params = dict(message["params"])
        request: dict[str, object] = {"args": params.get("arguments") or {}}
        if more := {name: value for name, value in params.items() if name not in _NO_PART_OF_A_CALL}:
            request["params"] = more
        terms = Terms().for_tool(None, self._handshakes.says_is_repeatable(params["name"]))
        call = Call(session, self._shared.run, MCP_TOOL, params["name"], request, terms)
        try:
            return call, (yield from call.begin())
        except HeldError as held:  # the client would show it to the model as the tool's failure, and go on
            raise call.stop_script(held) from None

    def _go_on(self, message: dict[str, Any], line: bytes, begun: BaseException | tuple[Call, str | None]) -> None:
        if self._first_pass:
            self._first_pass.close()
        try:
            if isinstance(begun, Exception):
                self._refuse(message, as_error(begun))
            elif isinstance(begun, tuple) and begun[1]:
                fields = fields_in(begun[1])
                failure = fields.get("rpc_error") or {"code": _INTERNAL_ERROR, "message": fields.get("error")}
                self._answer(message, {"result": fields["result"]} if "result" in fields else {"error": failure})
                self._shared.note_delivered(begun[0])
            elif isinstance(begun, tuple):
                self._forward(message, line, begun[0])
        finally:
            with self._changed:
                self._in_progress -= 1
                self._changed.notify_all()

    def _forward(self, message: dict[str, Any], line: bytes, call: Call | None) -> None:
        with self._changed:
            self._waiting[dumps(message["id"])], is_gone = (message, call), self._is_gone
        if is_gone:
            self._answer_for_server(dumps(message["id"]))
        else:
            self._send_to_server(line)

    def _read_server(self, server: subprocess.Popen[bytes]) -> None:
        assert server.stdout
        for line in self._lines(server.stdout, "server"):
            for message, text in _messages_in(line):
                self._from_server(message, text)
        self._end_server()
        self._status = shell_status(server.wait())
        with self._changed:
            self._is_gone, unanswered = True, list(self._waiting)
        for request_id in unanswered:
            self._answer_for_server(request_id)

    def _from_server(self, message: dict[str, Any], line: bytes) -> None:
        is_answer = "id" in message and "method" not in message
        request, call = self._waiting.get(dumps(message["id"]), (None, None)) if is_answer else (None, None)
        if request:
            try:
                self._finish(dumps(message["id"]), _outcome_of(message))
                if not call:
                    self._handshakes.note(request, message)
            except Error as error:
                self._refuse(request, error)
                return
        self._send_to_client(line)

    def _answer_for_server(self, request_id: str) -> None:
        """The server has ended, or never started, as in a check on a machine that lacks it or its key."""
        if request := self._cut_off(request_id, "the server has ended"):
            failure = {"error": {"code": _INTERNAL_ERROR, "message": "the server has ended"}}
            self._answer(request, self._handshakes.answer_to(request) or failure)

    def _cut_off(self, request_id: str, reason: str) -> dict[str, Any] | None:
        return self._finish(request_id, {"exit": _CUT_OFF, "error": reason})

    def _finish(self, request_id: str, fields: dict[str, object]) -> dict[str, Any] | None:
        """Returns the request that was waiting, if any, once its call has its response."""
        with self._changed:
            request, call = self._waiting.pop(request_id, (None, None))
            self._in_progress += 1
        try:
            if call:
                with self._shared.finishing():
                    call.finish(fields, {})
            return request
        finally:
            with self._changed:
                self._in_progress -= 1
                self._changed.notify_all()

    def _refuse(self, request: dict[str, Any], error: Error) -> None:
        told = error.message + (f"; {error.hint}" if error.hint else "")
        self._answer(request, {"error": {"code": _INTERNAL_ERROR, "message": f"active-graph: {told}"}})

    def _answer(self, request: dict[str, Any], fields: dict[str, Any]) -> None:
        self._send_to_client(_line_of({"jsonrpc": "2.0", "id": request["id"]} | fields))

    def _send_to_client(self, line: bytes) -> None:
        with self._to_client, suppress(OSError):
            write(STDOUT, line)

    def _send_to_server(self, line: bytes) -> None:
        with self._to_server, suppress(OSError, ValueError):
            if self._server and self._server.stdin:
                self._server.stdin.write(line)
                self._server.stdin.flush()

    def _end_server(self) -> None:
        """As the protocol has it: close its input, wait, ask it to end, wait, and kill it."""
        if not (server := self._server):
            return
        with self._to_server, suppress(OSError):
            assert server.stdin
            server.stdin.close()
        for harder in (server.terminate, server.kill):
            with suppress(subprocess.TimeoutExpired):
                server.wait(GRACE_S)
            harder()

    def _lines(self, stream: IO[bytes], who: str) -> Iterator[bytes]:
        while line := stream.readline(self._max_bytes + 1):
            if len(line) > self._max_bytes:
                self._warn(f"the {who} sent a message of over {self._max_bytes} bytes (AG_MAX_VALUE)")
                return
            yield line if line.endswith(b"\n") else line + b"\n"


def _messages_in(line: bytes) -> list[tuple[dict[str, Any], bytes]]:
    """Each message of a line, parsed and as a line of its own. A batch is split, so that no call passes unrecorded."""
    try:
        value = parse(line.decode("utf-8-sig", errors="replace"))
    except JsonError:
        value = None
    if value and isinstance(value, list) and all(isinstance(item, Pairs) for item in value):
        return [(dict(item), _line_of(item)) for item in value]
    return [(dict(value) if isinstance(value, Pairs) else {}, line)]


def _line_of(message: object) -> bytes:
    return f"{dumps(message)}\n".encode(errors="backslashreplace")


def _outcome_of(answer: dict[str, Any]) -> dict[str, object]:
    if "error" in answer:
        return {"exit": 1, "error": string_at(answer["error"], "message") or "it failed", "rpc_error": answer["error"]}
    return response_for(answer.get("result"))
