"""A program's stderr: its end is kept, and it still reaches our own as it is written."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.jsontext import dumps
from activegraph_cli.process.output_relay import OutputRelay
from activegraph_cli.process.pipes import STDERR
from activegraph_cli.redaction import in_bytes

if TYPE_CHECKING:
    from collections.abc import Mapping

_TAIL_BYTES = 2000
# With its escapes it must fit into a ctx.
_MAX_JSON_BYTES = 3000
_CHUNK_BYTES = 1 << 16


class StderrTail:
    """The end of a stream, without secrets."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets
        self._kept = b""

    def add(self, chunk: bytes) -> None:
        # Secrets go before any cut, and enough is kept for one that the next chunk completes.
        self._kept = in_bytes(self._kept[-_CHUNK_BYTES:] + chunk, self._secrets)

    @property
    def text(self) -> str:
        text = self._kept[-_TAIL_BYTES:].decode(errors="replace")
        while len(dumps(text).encode()) > _MAX_JSON_BYTES:
            text = text[len(text) // 8 :]
        return text


def relayed_stderr(tail: StderrTail) -> OutputRelay:
    """A relay to our stderr, which adds to a tail."""
    return OutputRelay(STDERR, tail.add)
