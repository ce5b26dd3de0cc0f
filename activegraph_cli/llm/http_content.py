"""The body of an HTTP message: its Content-Encoding, and its form in a response that is stored byte for byte."""

from __future__ import annotations

import zlib
from typing import Any

from activegraph_cli.jsontext.binary import from_field

# The `wbits` by which zlib knows each Content-Encoding.
ZLIB_FORMATS = {"gzip": 31, "x-gzip": 31, "deflate": 15}


def inflated(content: bytes, encoding: str, max_bytes: int, is_cut: bool = False) -> bytes | None:
    """Content without its Content-Encoding, or None if that is unknown or broken, or the result is too long."""
    if not (wbits := ZLIB_FORMATS.get(encoding.strip().lower())):
        return None
    inflater = zlib.decompressobj(wbits)
    try:
        plain = inflater.decompress(content, max_bytes)
    except zlib.error:
        return None
    return plain if (inflater.eof or is_cut) and not inflater.unused_data else None


def deflated(content: bytes, encoding: str) -> bytes:
    """Content with a Content-Encoding, if that is known."""
    wbits = ZLIB_FORMATS.get(encoding.strip().lower())
    return zlib.compress(content, wbits=wbits) if wbits else content


def is_verbatim(response: dict[str, Any]) -> bool:
    """Whether a response is stored byte for byte. Any other has its few headers in an object."""
    return type(response.get("headers")) is list


def headers_in(response: dict[str, Any]) -> list[tuple[str, str]]:
    pairs = response["headers"] if is_verbatim(response) else []
    return [(str(pair[0]), str(pair[1])) for pair in pairs if isinstance(pair, list) and len(pair) == 2]


def sent_content(response: dict[str, Any]) -> tuple[bytes, bool]:
    """Its body, and whether that is stored without its Content-Encoding."""
    is_inflated = "inflated" in response or "inflated_base64" in response
    return from_field("inflated" if is_inflated else "content", response), is_inflated
