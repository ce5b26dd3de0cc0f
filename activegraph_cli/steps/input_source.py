"""One input that a call's command inherits, and how it is described in a response."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from typing import IO, Any

    from activegraph_cli.process.incoming import Incoming

_MAX_TEXT_BYTES = _CHUNK_BYTES = 1 << 16
_KEPT_IN_MEMORY_BYTES = 1 << 20
# Input that was read in part may end within a secret. Fewer of its characters may be what all keys begin with.
_CUT_SECRET_CHARS = 10
_PAUSE_S = 1.0


class InputSource:
    """Today's input at a descriptor. What is read from a stream to compare it is kept, in case the call is made.

    `field` is its name in a response.
    """

    def __init__(self, field: str, descriptor: int, secrets: Mapping[str, str], folder: str) -> None:
        self.field = field
        self._descriptor = descriptor
        self._secrets = secrets
        self._folder = folder
        self._taken: IO[bytes] | None = None
        self._known: dict[int, dict[str, Any]] = {}

    @property
    def incoming(self) -> Incoming:
        from activegraph_cli.process.incoming import Incoming

        return Incoming(self._descriptor)

    def in_place_of(self, recorded: Mapping[str, Any]) -> dict[str, Any] | None:
        """What a command that read `recorded` would read today. If nothing is fed to us, that is not known."""
        if not self.incoming.is_fed():
            return None
        size = int(recorded["bytes"])
        if "ended" in recorded:  # under a mask, the same input may be longer than it was
            size = 2 * size + _CHUNK_BYTES
        if size not in self._known:
            self._known[size] = self.described(self.first_bytes(size))
        today = self._known[size]
        return None if not today["bytes"] and self.incoming.is_parents_input() else today

    def pass_over(self, size: int) -> None:
        """Move a file on by what a served call had read, as comparing has done for a stream."""
        if size and self._taken is None:
            os.lseek(self._descriptor, size, os.SEEK_CUR)

    def described(self, chunks: Iterable[bytes]) -> dict[str, Any]:
        """Input as it is recorded, without secrets: its `bytes`, and its `text` or else its `sha256`."""
        from activegraph_cli.jsontext.binary import as_field
        from activegraph_cli.redaction import at_the_end, in_stream

        size, start, digest = 0, b"", None

        def counted() -> Iterator[bytes]:
            nonlocal size
            for chunk in chunks:
                size += len(chunk)
                yield chunk

        for chunk in in_stream(counted(), self._secrets):
            if digest:
                digest.update(chunk)
            elif len(start := start + chunk) > _MAX_TEXT_BYTES:
                digest = _sha256(start)
        if not digest and "text" in (field := as_field("text", start)):
            from activegraph_cli.steps.credentials import without_parameters

            text = without_parameters(at_the_end(str(field["text"]), self._secrets, _CUT_SECRET_CHARS), is_data=True)
            if not self._descriptor:
                return {"bytes": size, "text": text}
            # `<(…)` is the usual way to keep a secret off a command line, so its text is not stored.
            start = text.encode()
        return {"bytes": size, "sha256": (digest or _sha256(start)).hexdigest()}

    def taken(self) -> Iterator[bytes]:
        """What has been read from a stream so far."""
        if taken := self._taken:
            taken.seek(0)
            yield from iter(lambda: taken.read(_CHUNK_BYTES), b"")

    def waiting(self) -> bytes:
        """The start of the input, without waiting long for a stream that is still being written."""
        from select import select

        from activegraph_cli.process.input_relay import can_relay

        incoming = self.incoming
        if incoming.is_file():
            return b"".join(self.first_bytes(_KEPT_IN_MEMORY_BYTES))
        data = b"".join(self.taken())
        while (
            can_relay(incoming)
            and len(data) < _KEPT_IN_MEMORY_BYTES
            and select([self._descriptor], [], [], _PAUSE_S)[0]
        ):
            if not (more := incoming.unread()):
                break
            data = b"".join(self.first_bytes(len(data) + more))
        return data

    def first_bytes(self, size: int, offset: int | None = None) -> Iterator[bytes]:
        """Up to `size` bytes from the start of the input, or from `offset` in a file."""
        incoming = self.incoming
        if incoming.is_file():
            offset = incoming.position() if offset is None else offset
            while size and (chunk := os.pread(self._descriptor, min(size, _CHUNK_BYTES), offset)):
                size, offset = size - len(chunk), offset + len(chunk)
                yield chunk
            return
        import tempfile

        self._taken = taken = self._taken or tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY_BYTES, dir=self._folder)  # noqa: SIM115
        taken.seek(0)
        while size:
            if not (chunk := taken.read(min(size, _CHUNK_BYTES))):
                if not (chunk := incoming.read(min(size, _CHUNK_BYTES))):
                    return
                taken.write(chunk)
            size -= len(chunk)
            yield chunk


def _sha256(start: bytes) -> Any:
    import hashlib

    return hashlib.sha256(start)
