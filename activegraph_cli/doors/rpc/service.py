"""The RPC methods, and what all of a process's connections share."""

from __future__ import annotations

import os
import re
import signal
import time
from typing import TYPE_CHECKING, Any

from activegraph_cli import __version__
from activegraph_cli.db.layout import ACCESS_LOG
from activegraph_cli.doors import fields
from activegraph_cli.doors.rpc.frames import NoMethodError
from activegraph_cli.doors.sessions import SessionPool
from activegraph_cli.errors import Error, InvalidError, quoted
from activegraph_cli.jsontext import Raw, byte_length, dumps
from activegraph_cli.redaction import in_text
from activegraph_cli.settings import Settings

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.session import Session

_DEFAULTS = {"AG_MAX_BATCH": "1000", "AG_LIMIT_DEFAULT": "1000"}
_LONGEST_WAIT_MS = 60_000
_DEFAULT_WAIT_MS = 30_000
_UNFIT = re.compile(r"[^!-~]")
_MAX_FIELD_CHARS = 64


class Service:
    """The methods of one server, with its settings, token, sessions and access log."""

    def __init__(self, session: Session, token: str) -> None:
        session.open_log(create=True)
        # A client names its run: the one in the server's environment is none of its business.
        self.environment = _DEFAULTS | {
            k: v for k, v in session.environment.items() if k != "AG_RUN" and (v or k[:3] != "AG_")
        }
        self.methods = {f"ag.{name}": command for name, command in fields.offered("rpc").items()}
        self.folder = session.folder
        self.settings = Settings(self.environment)
        self.token = token
        self.access_log = AccessLog(session.folder, token, self.settings.secrets)
        self.sessions = SessionPool()
        self.sessions.give_back(session)
        self.is_stopping = False
        # Readable once it is stopping, for all who wait.
        self.stop_descriptor, self._stop_writer = os.pipe()

    def stop_on_signals(self) -> None:
        """Handle signals: the first lets requests finish, and a second one does not."""
        before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}

        def stop(*_: object) -> None:
            self.is_stopping = True
            os.write(self._stop_writer, b".")
            for number, handler in before.items():
                signal.signal(number, handler)

        for number, handler in before.items():
            if handler != signal.SIG_IGN:
                signal.signal(number, stop)

    def call(self, method: str, params: dict[str, str], client: fields.FieldCaller) -> str:
        """Call a method, and return its result as JSON text."""
        if method == "ag.ping":
            if params:
                raise InvalidError(f"unknown param {quoted(next(iter(params)))}")
            return dumps({"ok": True, "version": __version__})
        if (command := self.methods.get(method)) is None:
            raise NoMethodError(f"method not found: {quoted(method)}", hint="`active-graph help rpc` lists them")
        self._apply_limits(method, params)
        session = self.sessions.take(self.environment, client, self.folder)
        try:
            result = fields.call(command, params, session, "rpc")
            if not isinstance(result, dict):
                result = {command.lists: self._array(result)}
        finally:
            self.sessions.give_back(session)
        text = result_text(result, client)
        # A write has happened, and must not be reported as a failure.
        if command.reads_store and byte_length(text) > self.settings.max_resp:
            raise self._too_large()
        return text

    def _apply_limits(self, method: str, params: dict[str, str]) -> None:
        settings = self.settings
        if method == "ag.events" and (_number(params.get("limit")) or 0) > settings.limit_max:
            raise InvalidError(f"limit must be from 1 to {settings.limit_max} (AG_LIMIT_MAX), not {params['limit']}")
        if method == "ag.wait" and settings.req_deadline_s:
            asked = _DEFAULT_WAIT_MS if params.get("timeout_ms", "null") == "null" else _number(params["timeout_ms"])
            if asked is not None and asked <= _LONGEST_WAIT_MS:
                params["timeout_ms"] = str(min(asked, int(1000 * settings.req_deadline_s)))

    def _array(self, lines: Iterable[str]) -> Raw:
        kept, size = [], 0
        for line in lines:
            kept.append(line)
            size += len(line) + 1
            if size > self.settings.max_resp:
                raise self._too_large()
        return Raw(f"[{','.join(kept)}]")

    def _too_large(self) -> Error:
        return Error(f"the answer is over {self.settings.max_resp} bytes (AG_MAX_RESP); paginate with limit/since_seq")


def result_text(result: dict[str, Any], client: fields.FieldCaller) -> str:
    return dumps(result | {"warnings": client.warnings} if client.warnings else result)


def _number(text: str | None) -> int | None:
    digits = (text or "").strip('"')
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 20 else None


class AccessLog:
    """Writes `ag-access.log`: a line for each request, without the token or any payload."""

    def __init__(self, folder: str, token: str, secrets: dict[str, str]) -> None:
        self._secrets = secrets
        self._path = os.path.join(folder, ACCESS_LOG)
        self._token = token

    def record(self, peer: str, method: str, id: str, code: int, took_s: float, bytes_in: int, bytes_out: int) -> None:
        words = f"{peer} {self._word(method)} {self._word(id)}"
        line = f"{time.time():.0f} {words} {code} {took_s * 1000:.0f} {bytes_in} {bytes_out}\n"
        try:
            # Opened each time, since `maintain` may have rotated it.
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, line.encode())
            finally:
                os.close(descriptor)
        except OSError:
            pass  # a full disk must not keep a client from its answer

    def _word(self, text: str) -> str:
        hidden = text.replace(self._token, "***") if self._token else text
        return _UNFIT.sub("?", in_text(hidden, self._secrets)[:_MAX_FIELD_CHARS]) or "-"
