"""Addresses of the form `s3://bucket/key`."""

from __future__ import annotations

import re
from typing import NamedTuple

from activegraph_cli.errors import InvalidError

_URL = re.compile(r"s3://([A-Za-z0-9._-]{3,255})(?:/(.*))?", re.S)
# A key has at most 1024 bytes, and our own names go after the prefix.
_MAX_PREFIX_BYTES = 800


class Address(NamedTuple):
    """A bucket, and a key or a prefix in it."""

    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> Address:
        return Address(self.bucket, f"{self.key}/{name}" if self.key else name)


def is_url(text: str) -> bool:
    """Whether it is a URL of any scheme, so that a mistyped one is refused, and does not become a folder."""
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", text))


def parse(text: str) -> Address:
    """Parse an address. The error never repeats the text, which may hold a password."""
    if not (found := _URL.fullmatch(text)):
        hint = "credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and the server in AWS_ENDPOINT_URL"
        raise InvalidError("the address must have the form s3://BUCKET/PREFIX", hint=hint)
    return Address(found[1], (found[2] or "").rstrip("/"))


def prefix(text: str) -> Address:
    """Parse a prefix that a user gives. Odd ones are refused, since servers disagree on what they mean."""
    address = parse(text)
    key = address.key
    if not key.isprintable() or len(key.encode()) > _MAX_PREFIX_BYTES:
        raise InvalidError(f"the prefix must be printable text of at most {_MAX_PREFIX_BYTES} bytes")
    if key and {"", ".", ".."} & set(key.split("/")):
        raise InvalidError("no part of the prefix may be empty, . or ..")
    return address
