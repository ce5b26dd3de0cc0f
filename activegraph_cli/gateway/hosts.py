"""The hosts whose requests the gateway records as a script's proxy: the patterns of --http."""

from __future__ import annotations

import ipaddress
import re
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError

if TYPE_CHECKING:
    from collections.abc import Iterable

_PATTERN = re.compile(r"([a-z0-9_*-]+(?:\.[a-z0-9_*-]+)*|\[[0-9a-f:.]+\])\.?(?::([0-9]{1,5}))?")
_MAX_CHARS, _MAX_STARS, _MAX_PORT = 260, 4, 65535


def checked_pattern(text: str) -> str:
    """A value of --http, in the spelling that requests have."""
    host, port = _parts_of(text)
    return f"{host}:{port}" if port else host


def _parts_of(text: str) -> tuple[str, int]:
    """A pattern's host, and its port or 0."""
    try:
        found = _PATTERN.fullmatch((text if text.isascii() else text.encode("idna").decode()).lower())
    except UnicodeError:
        found = None
    is_bounded = len(text) <= _MAX_CHARS and text.count("*") <= _MAX_STARS
    if not (found and is_bounded and 0 < int(found[2] or 1) <= _MAX_PORT):
        # It is not shown, since it may be a URL with a password.
        raise InvalidError(
            "--http must be a host, such as api.example.com, *.example.com or localhost:8080",
            hint="leave out the scheme and the path",
        )
    return found[1], int(found[2] or 0)


class Hosts:
    """Some patterns. One without a port stands for every port. `expression` matches each HOST:PORT that they name."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = list(patterns)
        parts = list(map(_parts_of, self.patterns))
        self._hosts = [host.strip("[]") for host, _ in parts]
        self.expression = "|".join(
            f"{'.*'.join(part.replace('.', '[.]') for part in host.strip('[]').split('*'))}:{port or '[0-9]+'}"
            for host, port in parts
        )

    def has(self, host: str, port: int) -> bool:
        return len(host) <= _MAX_CHARS and bool(re.fullmatch(self.expression, f"{host.lower().rstrip('.')}:{port}"))

    def may_be_exempted_by(self, entry: str) -> bool:
        """Whether some client may take this entry of NO_PROXY to cover one of the hosts. They all read it otherwise."""
        entry = entry.lower().rpartition("://")[2]
        if entry.count(":") == 1 or "]:" in entry:
            entry = entry.rpartition(":")[0]
        entry = entry.lstrip("*").strip(".[]")
        return "*" in entry or any(_overlap(entry, host) for host in self._hosts)


def _overlap(entry: str, host: str) -> bool:
    _, star, end = host.rpartition("*")
    if "/" not in entry:
        return end.endswith(entry) or bool(star and entry.endswith(end))
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return bool(star) and not any(map(str.isalpha, end))
