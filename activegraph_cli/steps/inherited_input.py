"""The standard input that a call's command inherits, as a part of its identity.

How much of it belongs to the call is known only once the command has run. So what it read is the field `input` of the
response: its `bytes`, its `text` or else its `sha256`, and `ended` if there was no more.
"""

from __future__ import annotations

import os

from activegraph_cli.jsontext import Pairs, dumps, fields_in, parse
from activegraph_cli.log.calls import Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from typing import IO, Any

    from activegraph_cli.steps.identity import Identity

_MAX_TEXT_BYTES = _CHUNK_BYTES = 1 << 16
_KEPT_IN_MEMORY_BYTES = 1 << 20


class InheritedInput:
    """Today's input. What has to be read from a stream in order to compare it is kept, in case the call is made."""

    def __init__(self, secrets: Mapping[str, str], folder: str) -> None:
        # Whether a recorded call was found to have read today's input, and how much of it.
        self.has_matched = False
        self._matched_bytes = 0
        # What the first recorded call with other input read, and what it would read today.
        self.mismatched: tuple[Mapping[str, Any], Mapping[str, Any]] | None = None
        self._secrets = secrets
        self._folder = folder
        self._taken: IO[bytes] | None = None
        self._known: dict[int, dict[str, Any]] = {}

    def matches(self, response: str, identity: Identity) -> bool:
        """Whether the command of a response would read the same today. If nothing is fed to us, that is not known."""
        from activegraph_cli.process import stdin

        recorded = dict(fields_in(response).get("input", ())) if '"input":' in response else {}
        if not (recorded and stdin.is_fed()):
            return True
        # Under a mask, the same input may be longer than it was.
        size = int(recorded["bytes"])
        if (size := 2 * size + _CHUNK_BYTES if "ended" in recorded else size) not in self._known:
            self._known[size] = self.described(self.first_bytes(size))
        today = self._known[size]
        if not today["bytes"] and stdin.is_parents_input():
            return True
        if identity.what_counts(dumps({"input": _shown(recorded)})) == identity.what_counts(
            dumps({"input": _shown(today)})
        ):
            self.has_matched, self._matched_bytes = True, today["bytes"]
            return True
        self.mismatched = self.mismatched or (recorded, today)
        return False

    def pass_over(self) -> None:
        """The call is served. Leave a file where its command left it, as comparing has done for a stream."""
        if self._matched_bytes and self._taken is None:
            os.lseek(0, self._matched_bytes, os.SEEK_CUR)

    def with_inputs(self, request: Request) -> tuple[Request, Request]:
        """For a message: the request with the input that was recorded, and with today's."""
        assert self.mismatched
        return _with(request, self.mismatched[0]), _with(request, self.mismatched[1])

    def described(self, chunks: Iterable[bytes]) -> dict[str, Any]:
        """Input as it is recorded, without secrets."""
        from activegraph_cli.jsontext.binary import as_field
        from activegraph_cli.redaction import in_stream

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
        if not digest and "text" in (text := as_field("text", start)):
            from activegraph_cli.steps.credentials import without_shapes

            return {"bytes": size, "text": without_shapes(str(text["text"]), is_data=True)}
        return {"bytes": size, "sha256": (digest or _sha256(start)).hexdigest()}

    def taken(self) -> Iterator[bytes]:
        """What has been read from a stream so far."""
        if taken := self._taken:
            taken.seek(0)
            yield from iter(lambda: taken.read(_CHUNK_BYTES), b"")

    def first_bytes(self, size: int, offset: int | None = None) -> Iterator[bytes]:
        """Up to `size` bytes from the start of the input, or from `offset` in a file."""
        from activegraph_cli.process import stdin

        if stdin.is_file():
            offset = os.lseek(0, 0, os.SEEK_CUR) if offset is None else offset
            while size and (chunk := os.pread(0, min(size, _CHUNK_BYTES), offset)):
                size, offset = size - len(chunk), offset + len(chunk)
                yield chunk
            return
        import tempfile

        self._taken = taken = self._taken or tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY_BYTES, dir=self._folder)  # noqa: SIM115
        taken.seek(0)
        while size:
            if not (chunk := taken.read(min(size, _CHUNK_BYTES))):
                if not (chunk := stdin.read(min(size, _CHUNK_BYTES))):
                    return
                taken.write(chunk)
            size -= len(chunk)
            yield chunk


def with_input(request: Request, response: str) -> Request:
    """A request with what its command read as a field, as it is compared and shown."""
    return _with(request, dict(fields_in(response)["input"]))


def _with(request: Request, described: Mapping[str, Any]) -> Request:
    return Request(dumps(Pairs([*parse(request.text), ("input", _shown(described))])), request.values)


def _shown(described: Mapping[str, Any]) -> object:
    return described["text"] if "text" in described else Pairs([("sha256", described.get("sha256"))])


def _sha256(start: bytes) -> Any:
    import hashlib

    return hashlib.sha256(start)
