"""What a call's command writes to `>(…)`. A served call must write it again, or the file behind it would be emptied."""

from __future__ import annotations

import os
import tempfile
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from activegraph_cli.errors import StorageError
from activegraph_cli.process.output_relay import OutputRelay, write_all
from activegraph_cli.redaction import in_stream

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.session import Session

_CHUNK_BYTES = 1 << 18


class SideOutput:
    """A copy of up to `max_bytes` of what is written to a descriptor within `relayed`, kept until the end of `with`."""

    def __init__(self, session: Session, descriptor: int, max_bytes: int) -> None:
        self.size = 0
        self._session = session
        self._descriptor = descriptor
        self._max_bytes = max_bytes
        self._fault: OSError | None = None

    def __enter__(self) -> SideOutput:
        self._kept = tempfile.TemporaryFile(dir=self._session.folder)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # it tries once more to write what a full disk refused
            self._kept.close()

    def relayed(self) -> ExitStack:
        """The command finds the descriptor by its number, so for this time the relay's pipe has that number."""
        with ExitStack() as stack:
            stack.callback(os.close, target := os.dup(self._descriptor))
            relay = stack.enter_context(OutputRelay(target, self._keep))
            os.dup2(relay.descriptor, self._descriptor)
            stack.callback(os.dup2, target, self._descriptor)
            return stack.pop_all()

    def written(self, found: set[str]) -> Iterator[bytes]:
        """What was written, without secrets."""
        if self._fault:
            raise StorageError(f"cannot keep the output in {self._session.folder}: {self._fault.strerror}")
        self._kept.seek(0)
        return in_stream(iter(lambda: self._kept.read(_CHUNK_BYTES), b""), self._session.settings.secrets, found)

    def _keep(self, chunk: bytes) -> None:
        self.size += len(chunk)
        try:
            if self.size <= self._max_bytes:
                self._kept.write(chunk)
                self._kept.flush()
        except OSError as cause:
            self._fault = cause


def write_again(descriptor: int, chunks: Iterable[bytes]) -> None:
    with suppress(BrokenPipeError):  # as with `>(head -1)`
        for chunk in chunks:
            write_all(descriptor, chunk)
