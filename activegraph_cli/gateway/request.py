"""An HTTP request as the request of a call: what decides the answer, without what the client made up for it."""

from __future__ import annotations

import re
import zlib
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode

from activegraph_cli.errors import shortened
from activegraph_cli.gateway.body import ZLIB_FORMATS, JsonBody, decoded, inflated
from activegraph_cli.jsontext import Pairs, dumps, parse
from activegraph_cli.jsontext.access import string_at
from activegraph_cli.jsontext.binary import as_field
from activegraph_cli.llm.api import CHAT, GENERATING, PREPARATION, api_at, makes_something
from activegraph_cli.llm.essentials import Essentials
from activegraph_cli.log.calls import HTTP
from activegraph_cli.redaction import MARKER_WORD, in_bytes
from activegraph_cli.redaction.markers import lost_in
from activegraph_cli.redaction.names import is_credential_field
from activegraph_cli.steps.answers import Terms
from activegraph_cli.steps.call import Call
from activegraph_cli.steps.sender import SCRIPT

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.gateway.body import Beginnings
    from activegraph_cli.gateway.client import Client
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_MODEL_IN_PATH = re.compile(r"(?:models|deployments)/([^/:]+)[/:]")
_BOUNDARY = re.compile(r'multipart/.*boundary="?([^";]+)')
_MAX_LABEL_CHARS = 256


class HttpRequest:
    """One request to a provider. `rest` is its path after the route, and `known` the secrets of the script.

    `secrets` also has the credentials that it carries, since a server may repeat one.
    """

    def __init__(self, client: Client, rest: str, known: Mapping[str, str]) -> None:
        self._client = client
        self._path = rest.removeprefix("/v1/").lstrip("/")
        self._query = parse_qsl(client.query, keep_blank_values=True)
        given = [pair for pair in (*client.headers.items(), *self._query) if is_credential_field(pair[0])]
        found = {value.rpartition(" ")[2]: name for name, value in given if not name.endswith("idempotency-key")}
        self.secrets = {value: name for value, name in found.items() if value and MARKER_WORD not in value} | dict(
            known
        )
        self.api, self._operation = api_at(self._path)
        self.generates = client.method == "POST" and self._operation in GENERATING
        self.is_chat = self.generates and self._operation == CHAT
        self.model = ""
        self.asks_a_model = self.generates
        self._encoding = client.headers.get("content-encoding", "").strip().lower()
        self._content = b""
        self._body = JsonBody("", ())

    def text(self, session: Session) -> str:
        """Its body, or nothing if that is no text. Compressed, it would hide its secrets."""
        sent = self._client.content
        self._content = self._content or inflated(sent, self._encoding, session.settings.max_value) or sent
        return decoded(self._content)

    def replace_body(self, text: str) -> None:
        """Have this recorded and sent in the place of the script's own body."""
        self._content = text.encode(errors="backslashreplace")
        self._client.content = self._compressed(self._content)

    def call(self, session: Session, run: Run, beginnings: Beginnings) -> Call:
        """Read its body, and make it a call. Which provider it goes to is no part of that, as with `llm`."""
        text, context = self.text(session), (self._path, self.secrets)
        has_turns = self.generates or self._operation == PREPARATION
        beginning = beginnings.of(text, context) if has_turns else None
        if beginning and not session.values(run).has(beginning.name):  # its request was refused, or served under a mask
            beginning = None
        self._body = body = JsonBody(text, self.api.turn_fields if has_turns else (), beginning)
        in_path = _MODEL_IN_PATH.search(self._path)
        model = string_at(body.value, "model") or (in_path and in_path[1])
        self.model = shortened(model or self._path or "/", _MAX_LABEL_CHARS)
        self.asks_a_model |= bool(model) and self._client.method == "POST" and self._operation is None
        essentials = Essentials(body.field, body.beginning and body.beginning.call_numbers)
        value = essentials.of_body(body.value) if has_turns and isinstance(body.value, Pairs) else body.value
        earlier = (("body", body.field), body.beginning.name) if body.beginning else None
        terms = Terms(worker=self._client.sender.worker, is_by_script=self._client.sender.name == SCRIPT)
        terms.for_tool(None, self.is_repeatable)
        call = Call(session, run, HTTP, self.model, self._fields(value), terms, self.secrets, earlier)
        # Not all that is sent is in the request's fields.
        client = self._client
        for sent in (text or self._content.decode("latin-1"), client.query, *client.headers.values()):
            if MARKER_WORD in sent and (lost := lost_in(sent)):
                call.came_with.add(lost)
        if body.field and (name := string_at(parse(call.request.text), "body", body.field, "$list")):
            beginnings.add(body.as_beginning(context, name, essentials.numbers_after_turns), body.beginning)
        return call

    @property
    def is_repeatable(self) -> bool:
        return not makes_something(self._client.method, self._path, self.asks_a_model)

    def asking_for_usage(self) -> bytes | None:
        """Its content changed so that the reply says what it cost, if that would otherwise not."""
        if not (self.generates and self.api.is_streamed(self._path, self._body.value)):
            return None
        asked = self.api.asking_for_usage(self._path, self._body.whole)
        return self._compressed(dumps(asked).encode(errors="backslashreplace")) if asked else None

    def _compressed(self, content: bytes) -> bytes:
        return zlib.compress(content, wbits=ZLIB_FORMATS[self._encoding]) if self._encoding in ZLIB_FORMATS else content

    def _fields(self, body: object) -> dict[str, object]:
        client = self._client
        query = urlencode([pair for pair in self._query if not is_credential_field(pair[0])])
        fields: dict[str, object] = {"api": (self._path or "/") + (query and f"?{query}")}
        if client.method != "POST":
            fields["method"] = client.method
        if body is not None:
            fields["body"] = body
        elif content := self._content:
            if boundary := _BOUNDARY.match(client.headers.get("content-type", "")):
                content = content.replace(boundary[1].encode("latin-1"), b"boundary")
            fields |= as_field("content", in_bytes(content, self.secrets))
        return fields
