"""What a request's signature covers, and must therefore reach the server as it is. Names are in lower case."""

from __future__ import annotations

from collections.abc import Mapping

_OF_THE_BODY = ("signature", "content-digest", "content-md5", "x-amz-content-sha256")


def signed_headers(headers: Mapping[str, str]) -> list[str]:
    """The names of those that AWS's signature covers."""
    names = headers.get("authorization", "").partition("SignedHeaders=")[2].partition(",")[0]
    return [name for name in names.split(";") if name in headers or name == "host"]


def has_signed_body(headers: Mapping[str, str]) -> bool:
    return bool(signed_headers(headers)) or any(name in headers for name in _OF_THE_BODY)
