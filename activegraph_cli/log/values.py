"""Large values: bytes that are stored in chunks, each once in a lineage, and that a payload refers to.

A chunk is a `value.stored` event with the idem key `value:HASH`, by which it is found. A reference is the JSON object
{"$chunks":[HASH,...],"size":BYTES}. Nothing here holds more than a few chunks in memory.
"""

from __future__ import annotations

import hashlib
import re
from typing import TYPE_CHECKING

from activegraph_cli.errors import DamagedError
from activegraph_cli.jsontext import Pairs, dumps, fields_in
from activegraph_cli.jsontext.binary import as_field, from_field
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import VALUE

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run

CHUNK_BYTES = 512 << 10
_KEY_PREFIX = "value:"
# Inside a string the quotes would be escaped, so this finds only real members.
_REFERENCE = re.compile(r'[{,]"\$chunks":\[([0-9a-f",]*)\]')


def chunked(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, cut at places that depend on nothing else, and that are not within a UTF-8 character."""
    held = bytearray()
    for piece in pieces:
        held += piece
        while len(held) > CHUNK_BYTES:
            end = next((end for end in range(CHUNK_BYTES, CHUNK_BYTES - 4, -1) if held[end] >> 6 != 2), CHUNK_BYTES)
            yield bytes(held[:end])
            del held[:end]
    if held:
        yield bytes(held)


def name_of(chunk: bytes) -> str:
    return hashlib.sha256(chunk).hexdigest()


def chunks_named_in(payload: str) -> list[str]:
    """The chunks to which a payload refers."""
    return [name for listed in _REFERENCE.findall(payload) for name in re.findall(r"\w+", listed)]


def chunks_of(reference: object) -> list[str]:
    """The chunks of one parsed reference."""
    names = dict(reference).get("$chunks") if isinstance(reference, Pairs) else None
    return list(map(str, names)) if isinstance(names, list) else []


class Values:
    """The large values of one run's lineage."""

    def __init__(self, log: Log, run: Run) -> None:
        self._log = log
        self._run = run

    def put(self, pieces: Iterable[bytes], write: Callable[[Draft], object]) -> dict[str, object]:
        """Give `write` each chunk that the lineage lacks, and return the reference."""
        names, size = [], 0
        for chunk in chunked(pieces):
            names.append(name := name_of(chunk))
            size += len(chunk)
            if not self._seq_of(name):
                write(Draft(VALUE, dumps(as_field("data", chunk)), idem=_KEY_PREFIX + name))
        return {"$chunks": names, "size": size}

    def read(self, names: Iterable[str]) -> Iterator[bytes]:
        for name in names:
            try:
                chunk = from_field("data", fields_in(self._payload_of(name)))
            except ValueError:
                chunk = b""
            if name_of(chunk) != name:
                raise DamagedError(f"run {self._run.id} has a damaged chunk {name[:12]} of a large value")
            yield chunk

    def copy_from(self, source: Values, names: Iterable[str], write: Callable[[Draft], object]) -> None:
        for name in names:
            if not self._seq_of(name):
                write(Draft(VALUE, source._payload_of(name), idem=_KEY_PREFIX + name))

    def _payload_of(self, name: str) -> str:
        if not (seq := self._seq_of(name)):
            raise DamagedError(f"run {self._run.id} lacks the chunk {name[:12]} of a large value")
        return self._log.events.at(self._run, seq).payload

    def _seq_of(self, name: str) -> int | None:
        return self._log.preview(self._run).seq_of_idem(_KEY_PREFIX + name, True)
