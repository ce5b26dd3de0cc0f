"""An HTTP request that is not to a model, as the request of a tool."""

from __future__ import annotations

import re
from hashlib import sha256
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from activegraph_cli.errors import shortened
from activegraph_cli.gateway.body import JsonBody, decoded, with_fixed_boundary
from activegraph_cli.gateway.credentials import (
    json_without_logins,
    parts_without_logins,
    secrets_sent,
    without_credentials,
)
from activegraph_cli.gateway.identifying import OPERATIONS, identifying
from activegraph_cli.gateway.logins import Login, require_no_placeholder
from activegraph_cli.gateway.sent import note_lost_markers, terms_of
from activegraph_cli.log.calls import HTTP_TOOL, READING_METHODS
from activegraph_cli.redaction import MARKER_WORD, in_bytes, in_text
from activegraph_cli.steps.call import Call

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.gateway.client import Client
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_FORM = re.compile(r"[^\s&=]+=[^&\n]*(?:&[^\s&=]+=[^&\n]*)*")
_CHUNK_SIGNATURE = re.compile(rb"(?:;chunk-signature=|x-amz-trailer-signature:)[0-9a-f]{64}")
_MADE_UP_ID = re.compile(r"(?=[a-f]{0,7}[0-9])[0-9a-f]{8}", re.IGNORECASE)
_MAX_NAME_CHARS = 200


class ToolRequest:
    """One request to `host`, which for an upstream is its variable after a dollar sign.

    `content` is its body, not compressed. `secrets` are the `known` ones, and the credentials that it carries.
    """

    def __init__(self, client: Client, host: str, path: str, content: bytes, known: Mapping[str, str]) -> None:
        self.is_repeatable = client.method in READING_METHODS
        self._client = client
        self._host = host
        self._path = path or "/"
        self._sent = content
        if "aws-chunked" in client.headers.get("content-encoding", ""):
            content = _CHUNK_SIGNATURE.sub(b"", content)
        self._content = with_fixed_boundary(content, client.headers.get("content-type", ""))
        logins: list[tuple[str, str]] = []
        if client.headers.get("content-type", "").startswith("multipart/"):
            self._content = parts_without_logins(self._content, logins)
        self._text = text = decoded(self._content)
        self._json = json_without_logins(JsonBody(text, ()).value, logins)
        is_form = self._json is None and "x-www-form-urlencoded" in client.headers.get("content-type", "")
        self._form = _parameters_in(text) if is_form and _FORM.fullmatch(text) else []
        self._query = _parameters_in(client.query)
        parameters = [*self._query, *self._form, *logins]
        self.secrets = secrets_sent(client.headers, parameters) | dict(known)
        self.login = Login(client, self._path, parameters, self._json)

    def call(self, session: Session, run: Run) -> Call:
        terms = terms_of(self._client, self.is_repeatable)
        call = Call(session, run, HTTP_TOOL, self._name(), self._fields(), terms, self.secrets)
        note_lost_markers(call, self._client, self._sent.decode("latin-1"))
        if not session.settings.send_markers:
            call.before_making = lambda: require_no_placeholder(call)
        return call

    def _name(self) -> str:
        """Its method, host and path. An id in the path is a star, so that a try with a new one is still a namesake."""
        client, segments = self._client, in_text(self._path, self.secrets).split("/")
        path = "/".join("*" if MARKER_WORD in each or _MADE_UP_ID.search(each) else each for each in segments)
        operations = [client.headers[name].strip('"') for name in OPERATIONS if name in client.headers]
        return shortened(" ".join([client.method, self._host.removeprefix("$") + path, *operations]), _MAX_NAME_CHARS)

    def _fields(self) -> dict[str, object]:
        client = self._client
        fields: dict[str, object] = {"method": client.method, "host": self._host, "path": self._path}
        if query := self._by_name(self._query):
            fields["query"] = query
        if headers := identifying(client.headers):
            fields["headers"] = headers
        if self._json is not None:
            fields["body"] = self._json
        elif self._form:
            fields["form"] = self._by_name(self._form)
        elif self._text and "\0" not in self._text:
            fields["content"] = self._text
        elif self._content:  # a request is only compared, and nobody could read this one
            fields["content_sha256"] = sha256(in_bytes(self._content, self.secrets)).hexdigest()
        return fields

    def _by_name(self, parameters: list[tuple[str, str]]) -> dict[str, object]:
        """Parameters as an object. One that is given several times has a list."""
        found: dict[str, list[str]] = {}
        for name, value in without_credentials(parameters, self.secrets):
            found.setdefault(name, []).append(value)
        return {name: values if len(values) > 1 else values[0] for name, values in found.items()}


def _parameters_in(text: str) -> list[tuple[str, str]]:
    return parse_qsl(text, keep_blank_values=True, errors="backslashreplace")
