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
from activegraph_cli.llm.api import GENERATING, PREPARATION, api_at, makes_something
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

_MADE_UP = frozenset(("metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key", "cache_control"))
_MODEL_IN_PATH = re.compile(r"(?:models|deployments)/([^/:]+)[/:]")
_BOUNDARY = re.compile(r'multipart/.*boundary="?([^";]+)')
# The types of what calls a tool, and the fields by which a result names its call.
_CALLS_BY_ID = ("function", "custom", "tool_use")
_NAMES_A_CALL = ("call_id", "tool_call_id", "tool_use_id")
_LISTS = ("messages", "input", "system", "tools")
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
        self.model = ""
        self.asks_a_model = self.generates
        self._encoding = client.headers.get("content-encoding", "").strip().lower()
        self._content = b""
        self._body = JsonBody("", ())

    def call(self, session: Session, run: Run, beginnings: Beginnings) -> Call:
        """Read its body, and make it a call. Which provider it goes to is no part of that, as with `llm`."""
        # Compressed, it would hide its secrets.
        self._content = (
            inflated(self._client.content, self._encoding, session.settings.max_value) or self._client.content
        )
        text, context = decoded(self._content), (self._path, self.secrets)
        has_turns = self.generates or self._operation == PREPARATION
        beginning = beginnings.of(text, context) if has_turns else None
        if beginning and not session.values(run).has(beginning.name):  # its request was refused, or served under a mask
            beginning = None
        self._body = body = JsonBody(text, self.api.turn_fields if has_turns else (), beginning)
        in_path = _MODEL_IN_PATH.search(self._path)
        model = string_at(body.value, "model") or (in_path and in_path[1])
        self.model = shortened(model or self._path or "/", _MAX_LABEL_CHARS)
        self.asks_a_model |= bool(model) and self._client.method == "POST" and self._operation is None
        essentials = _Essentials(body)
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
        if not asked:
            return None
        content = dumps(asked).encode(errors="backslashreplace")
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


class _Essentials:
    """Takes out of one body what its client may have made up, and numbers its tool calls in the place of their ids."""

    def __init__(self, body: JsonBody) -> None:
        self.numbers_after_turns: dict[str, str] = {}
        self._turn_field = body.field
        self._numbers = dict(body.beginning.call_numbers) if body.beginning else {}

    def of_body(self, body: Pairs) -> Pairs:
        kept = []
        for key, value in body:
            if key not in _MADE_UP:
                kept.append((key, self._each(value, key in ("messages", "input")) if key in _LISTS else value))
            if key == self._turn_field:
                self.numbers_after_turns = dict(self._numbers)
        return Pairs(kept)

    def _each(self, items: object, are_turns: bool = False) -> object:
        if not isinstance(items, list):
            return items
        return [self._of_item(item, are_turns) if isinstance(item, Pairs) else item for item in items]

    def _of_item(self, item: Pairs, is_turn: bool) -> Pairs:
        """A message, an input item, a block of content, a tool or a tool call. What is deeper is the user's own."""
        if len(item) == 2 and item[0][0] == "role" and item[1][0] == "content" and type(item[1][1]) is str:
            return item  # most turns
        fields = dict(item)
        kind = fields.get("type")
        fields.pop("cache_control", None)
        if is_turn and (kind or "role" in fields) and kind != "item_reference" and len(fields) > 2:
            fields.pop("id", None)
        own = "id" if kind in _CALLS_BY_ID else "call_id" if str(kind).endswith("_call") else None
        if own and type(call_id := fields.get(own)) is str:
            fields[own] = self._numbers.setdefault(call_id, f"#{len(self._numbers) + 1}")
        # A call that the server alone remembers keeps its id.
        for name in _NAMES_A_CALL:
            if name != own and type(call_id := fields.get(name)) is str:
                fields[name] = self._numbers.get(call_id, call_id)
        fields |= {name: self._each(fields[name]) for name in ("content", "tool_calls") if name in fields}
        return Pairs(fields.items())
