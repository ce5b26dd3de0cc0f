"""`call`: a command as a recorded step. Its bytes are kept as text if they are text, and in base64 if not."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import parse
from activegraph_cli.resume.call import Call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.log.model import Run
    from activegraph_cli.resume.call import Outcome
    from activegraph_cli.session import Session

_CHUNK_BYTES = 1 << 16
_LIMIT_HINT = "raise AG_MAX_PAYLOAD, or write the data to a file and pass its name"


class Tool:
    """A command to be run as a call. Without `stdin`, it inherits ours, and that is no part of the request."""

    def __init__(self, session: Session, name: str, argv: list[str], stdin: bytes | None, timeout_s: float) -> None:
        self._session = session
        self._name = name
        self._argv = argv
        self._stdin = stdin
        self._timeout_s = timeout_s
        # What is really started, and what is added to its environment. Neither is part of the request.
        self.started_as: Callable[[], tuple[list[str], dict[str, str]]] = lambda: (argv, {})

    def call(self, run: Run, fresh: bool = False, offline: bool = False) -> int:
        """Passes the output on to the caller, and returns the exit status."""
        request: dict[str, object] = {"name": self._name, "argv": self._argv}
        if self._stdin is not None:
            from activegraph_cli.jsontext.order import with_sorted_keys

            request |= self._as_field("stdin", self._stdin)
            if isinstance(text := request.get("stdin"), str):
                request["stdin"] = with_sorted_keys(text)
        call = Call(self._session, run, "tool", request)
        response = dict(parse(call.answer(lambda: self._make(call.variables), fresh, offline)))
        if not call.was_made:
            self._session.caller.write(_output_in(response))
        if response.get("recorded") is False:
            raise InvalidError(response["error"], hint=_LIMIT_HINT)
        if "error" in response:
            self._session.warn(response["error"])
        return int(response["exit"])

    def _make(self, variables: dict[str, str]) -> Outcome:
        from activegraph_cli.process.capture import CapturedProcess

        session, most = self._session, self._session.settings.max_payload
        argv, more = self.started_as()
        command = CapturedProcess(argv, variables | more, self._timeout_s, most)
        command.run(self._stdin, session.caller.write)
        if command.left_a_child:
            session.warn(
                f"{self._name} has exited, but a child of it kept its stdout open until --timeout; "
                "redirect that child's output, as in `server >/dev/null &`"
            )
        fields: dict[str, object] = {"exit": command.status}
        if command.size > most:
            error = f"the output of {self._name} was not recorded: it is over {most} bytes (AG_MAX_PAYLOAD)"
            return fields | {"error": error, "recorded": False}, {}
        return fields | self._as_field("stdout", bytes(command.output)) | (
            {"error": command.fault} if command.fault else {}
        ), {}

    def _as_field(self, name: str, data: bytes) -> dict[str, object]:
        if secrets := self._session.settings.secrets:
            from activegraph_cli.redaction import in_bytes

            data = in_bytes(data, secrets)
        try:
            if b"\0" not in data:
                return {name: data.decode()}
        except UnicodeDecodeError:
            pass
        from binascii import b2a_base64

        return {f"{name}_base64": b2a_base64(data, newline=False).decode()}


def read_input(session: Session) -> bytes:
    data, most = bytearray(), session.settings.max_payload
    while chunk := session.caller.read(_CHUNK_BYTES):
        data += chunk
        if len(data) > most:
            raise InvalidError(f"standard input is over {most} bytes (AG_MAX_PAYLOAD)", hint=_LIMIT_HINT)
    return bytes(data)


def _output_in(response: dict[str, object]) -> bytes:
    if "stdout_base64" in response:
        from binascii import a2b_base64

        return a2b_base64(str(response["stdout_base64"]))
    return str(response.get("stdout", "")).encode(errors="replace")
