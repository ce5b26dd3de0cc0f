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
_KEPT_BYTES = 1 << 17


class StderrTail:
    """The end of a stream, without secrets."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets
        self._kept = b""

    def add(self, chunk: bytes) -> None:
        # Enough is kept for a secret that begins before the part that is shown, and for what shows it to be one.
        self._kept = (self._kept + chunk)[-_KEPT_BYTES:]

    @property
    def text(self) -> str:
        kept = in_bytes(self._kept, self._secrets)
        if len(self._kept) == _KEPT_BYTES:  # it may begin within a secret
            kept = kept[max(map(len, self._secrets), default=0) :] or b"[REDACTED]"
        text = kept[-_TAIL_BYTES:].decode(errors="replace")
        while len(dumps(text).encode()) > _MAX_JSON_BYTES:
            text = text[len(text) // 8 :]
        return text


def relayed_stderr(tail: StderrTail) -> OutputRelay:
    """A relay to our stderr, which adds to a tail."""
    return OutputRelay(STDERR, tail.add)
