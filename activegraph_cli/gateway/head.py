"""The head of an HTTP message that the proxy passes on, which stays as it is spelled."""

from __future__ import annotations

import re

MAX_HEAD_BYTES = 64 << 10
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_ORIGIN = re.compile(r"^[A-Za-z]+://[^/?]*/?")


def from_the_root(target: str) -> str:
    """A request's target without its scheme and its host, if it has those."""
    return _ORIGIN.sub("/", target)


class Head:
    """A request's or a response's first line and headers. A response has its `status` where a request has `target`."""

    def __init__(self, data: bytes) -> None:
        self.first_line, *self._lines = data.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
        self.method, self.target, self.version = [*self.first_line.split(" ", 2), "", ""][:3]
        self.status = self.target

    def value_of(self, name: str) -> str:
        return next((line.partition(":")[2].strip() for line in self._lines if _name_in(line) == name), "")

    def changed(self, first_line: str, left_out: tuple[str, ...], added: list[str]) -> bytes:
        kept = [line for line in self._lines if _name_in(line) not in left_out]
        return "\r\n".join([first_line, *kept, *added, "", ""]).encode("latin-1")


def _name_in(line: str) -> str:
    return line.partition(":")[0].lower()
