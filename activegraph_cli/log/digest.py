"""One hash over every field of a lineage's events, to be kept outside the store."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run


class Stored(NamedTuple):
    """All that the log holds of an event, in the digest's order."""

    seq: int
    type: str
    actor: str
    caused_by: int | None
    ts_ms: int
    idem: str | None
    model: str | None
    tool: str | None
    hash: bytes | None
    req_hash: bytes | None
    chain: bytes | None
    ctx: str | None
    payload: str


class Digest:
    """A running hash over events, with their count."""

    def __init__(self) -> None:
        self._hash = hashlib.sha3_256()
        self.count = 0

    def add(self, fields: Iterable[int | str | bytes | None]) -> None:
        self._hash.update(b"".join(map(_framed, fields)))
        self.count += 1

    @property
    def value(self) -> bytes:
        return self._hash.digest()


def digest_of(log: Log, run: Run, until: int, progress: Callable[[int, int], None]) -> bytes:
    digest = Digest()
    for fields in log.events.fields(run, until):
        digest.add(fields)
        progress(digest.count, until)
    return digest.value


def stored_events(log: Log, run: Run, with_values: bool = True) -> Iterator[Stored]:
    """A lineage's events. Unless `with_values` is set, the payload of a large value's chunk is given as {}."""
    for *fields, ctx, payload in log.events.fields(run, log.events.head(run), with_values):
        if payload is None:
            log.events.at(run, fields[0])  # raises the error that names the damage
        yield Stored._make((*fields, ctx and ctx.decode(errors="replace"), payload.decode(errors="replace")))


def _framed(field: int | str | bytes | None) -> bytes:
    """A field with its length in front, so that no two lists of fields give the same bytes."""
    if field is None:
        return b"-"
    data = field if isinstance(field, bytes) else str(field).encode()
    return b"%d:%b" % (len(data), data)
