"""An HTTP request as the request of a call: what decides the answer, without what the client made up for it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode

from activegraph_cli.errors import shortened
from activegraph_cli.jsontext import JsonError, Pairs, check_depth, dumps, parse
from activegraph_cli.jsontext.access import string_at
from activegraph_cli.jsontext.binary import as_field
from activegraph_cli.llm.api import GENERATING, PREPARATION, api_at
from activegraph_cli.log.packing import MAX_DEPTH
from activegraph_cli.redaction import in_bytes
from activegraph_cli.settings import MIN_SECRET_CHARS

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.gateway.client import Client

_MADE_UP = frozenset(("metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key", "cache_control"))
_CREDENTIAL = re.compile(r"(?:.*[-_])?(?:authorization|cookie|key|apikey|token|secret|password|signature|sig)")
_MODEL_IN_PATH = re.compile(r"(?:models|deployments)/([^/:]+)[/:]")
_BOUNDARY = re.compile(r'multipart/.*boundary="?([^";]+)')
# The types of what calls a tool, and the fields by which a result names its call.
_CALLS_BY_ID = ("function", "custom", "tool_use")
_NAMES_A_CALL = ("call_id", "tool_call_id", "tool_use_id")
_LISTS = ("messages", "input", "system", "tools")
_MAX_LABEL_CHARS = 256


def json_in(content: bytes) -> object:
    """The content parsed, if it is a JSON object or array that can be packed."""
    try:
        check_depth(value := parse(text := content.decode("utf-8-sig")), text, MAX_DEPTH - 2)
    except (UnicodeDecodeError, JsonError):
        return None
    return value if isinstance(value, (Pairs, list)) else None


class HttpRequest:
    """One request to a provider. `rest` is its path after the route, and `known` the secrets of the script.

    `secrets` also has the credentials that it carries, since a server may repeat one.
    """

    def __init__(self, client: Client, rest: str, known: Mapping[str, str]) -> None:
        self._client = client
        self._path = rest.removeprefix("/v1/").lstrip("/")
        self._query = parse_qsl(client.query, keep_blank_values=True)
        given = [pair for pair in (*client.headers.items(), *self._query) if _CREDENTIAL.fullmatch(pair[0].lower())]
        found = {value.rpartition(" ")[2]: name for name, value in given if not name.endswith("idempotency-key")}
        secrets = {value: name for value, name in (found | dict(known)).items() if len(value) >= MIN_SECRET_CHARS}
        self.secrets = {value: secrets[value] for value in sorted(secrets, key=len, reverse=True)}
        self.body = json_in(client.content)
        self.api, self._operation = api_at(self._path)
        self.generates = client.method == "POST" and self._operation in GENERATING
        in_path = _MODEL_IN_PATH.search(self._path)
        model = string_at(self.body, "model") or (in_path and in_path[1]) or self._path or "/"
        self.model = shortened(model, _MAX_LABEL_CHARS)

    @property
    def fields(self) -> dict[str, object]:
        """The fields of its call's request. Which provider it goes to is no part of that, as with `llm`."""
        client, body = self._client, self.body
        query = urlencode([pair for pair in self._query if not _CREDENTIAL.fullmatch(pair[0].lower())])
        fields: dict[str, object] = {"api": (self._path or "/") + (query and f"?{query}")}
        fields |= {} if client.method == "POST" else {"method": client.method}
        if isinstance(body, Pairs) and (self.generates or self._operation == PREPARATION):
            body = _Essentials().of_body(body)
        if body is not None:
            fields["body"] = body
        elif content := client.content:
            if boundary := _BOUNDARY.match(client.headers.get("content-type", "")):
                content = content.replace(boundary[1].encode("latin-1"), b"boundary")
            fields |= as_field("content", in_bytes(content, self.secrets))
        return fields

    def asking_for_usage(self) -> bytes | None:
        """Its content changed so that the reply says what it cost, if that would otherwise not."""
        asked = self.api.asking_for_usage(self._path, self.body) if self.generates else None
        return dumps(asked).encode(errors="backslashreplace") if asked else None


class _Essentials:
    """Takes out of one body what its client may have made up, and numbers its tool calls in the place of their ids."""

    def __init__(self) -> None:
        self._numbers: dict[str, str] = {}

    def of_body(self, body: Pairs) -> Pairs:
        return Pairs(
            (key, self._each(value, key in ("messages", "input")) if key in _LISTS else value)
            for key, value in body
            if key not in _MADE_UP
        )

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
