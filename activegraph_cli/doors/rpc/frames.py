"""Cutting bytes into frames, and a frame into requests. Values stay the text that the client sent."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli import jsontext
from activegraph_cli.errors import Error
from activegraph_cli.jsontext import MAX_DEPTH, JsonError, Pairs

if TYPE_CHECKING:
    from collections.abc import Iterator

# Five levels may enclose a payload: a batch, a request, its params, their events, and one event.
_MAX_FRAME_DEPTH = MAX_DEPTH + 5


class ParseError(Error):
    """The frame is not JSON."""

    code = -32700


class RequestError(Error):
    """The frame is no valid request or batch."""

    code = -32600


class NoMethodError(Error):
    """The request names a method that is not offered."""

    code = -32601


class Splitter:
    """Cuts a stream of bytes into frames, one a line. It never holds more than one frame and one chunk."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._begun = bytearray()
        self._is_skipping = False

    def feed(self, chunk: bytes) -> Iterator[bytes | None]:
        """The frames that the chunk ends, with None for one that is too long. An empty chunk ends the input."""
        *ends, rest = (chunk or b"\n").split(b"\n")
        for end in ends:
            frame = b"".join((self._begun, end)).removesuffix(b"\r")
            was_reported, self._is_skipping = self._is_skipping, False
            self._begun.clear()
            if not was_reported and (len(frame) > self._max_bytes or frame.strip()):
                yield frame if len(frame) <= self._max_bytes else None
        if not self._is_skipping:
            self._begun += rest
            if len(self._begun) - self._begun.endswith(b"\r") > self._max_bytes:
                self._begun.clear()
                self._is_skipping = True
                yield None


def requests_in(frame: bytes, max_batch: int) -> tuple[list[str], bool]:
    """The compact text of each request in a frame, and whether they are a batch."""
    try:
        text = frame.decode().removeprefix("\ufeff")
        value = jsontext.parse(text)
        jsontext.check_depth(value, text, _MAX_FRAME_DEPTH)
    except UnicodeDecodeError as fault:
        raise ParseError(f"parse error: byte {fault.start + 1} is not valid UTF-8") from None
    except JsonError as fault:
        place = "" if fault.position is None else f" at column {fault.position + 1}"
        raise ParseError(f"parse error: {fault.reason}{place}") from None
    if "\\u0000" in text and "\\u0000" in text.replace("\\\\", ""):
        raise RequestError("a frame cannot hold the escape \\u0000")
    if isinstance(value, list) and not 0 < len(value) <= max_batch:
        raise RequestError(f"a batch has 1 to {max_batch} requests (AG_MAX_BATCH), not {len(value)}")
    if not isinstance(value, (Pairs, list)):
        raise RequestError("a request is a JSON object")
    text = jsontext.compact(text)
    return (jsontext.items(text), True) if isinstance(value, list) else ([text], False)


class RpcRequest:
    """One request. `id` is JSON text, or None for a notification. `fault` is set if it is no valid request."""

    def __init__(self, text: str) -> None:
        self.id: str | None = "null"
        self.method = ""
        self.params = "{}"
        self.fault: Error | None = None
        fields = jsontext.member_texts(text) if text[0] == "{" else None
        if fields is None:
            self.fault = RequestError("a request is a JSON object")
        elif fields.get("id", "0")[0] in "{[tf":
            self.fault = RequestError("id must be a string, a number or null")
        elif _string(fields.get("jsonrpc", "")) != "2.0" or not (method := _string(fields.get("method", ""))):
            self.id = fields.get("id", "null")
            self.fault = RequestError('a request has "jsonrpc":"2.0", and a method that is a string')
        else:
            self.id, self.method, self.params = fields.get("id"), method, fields.get("params", "{}")


def _string(text: str) -> str | None:
    return jsontext.value_at(text, 0)[0] if text[:1] == '"' else None
