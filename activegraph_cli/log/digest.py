"""One hash over every field of a lineage's events, to be kept outside the store."""

from __future__ import annotations

import hashlib
from itertools import chain, repeat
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
        """Each field has its length in front, so that no two lists of fields give the same bytes."""
        encoded = [field if field is None or type(field) is bytes else str(field).encode() for field in fields]
        self._hash.update(b"".join([b"-" if data is None else b"%d:%b" % (len(data), data) for data in encoded]))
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


def stored_events(log: Log, run: Run, with_values: bool = True, known: Iterable[str] = ()) -> Iterator[Stored]:
    """A lineage's events. Unless `with_values` is set, the payload of a large value's chunk is given as {}.

    `known` are another run's payloads, in order. To save memory, an equal payload is given as that very string, and
    events of one moment share their time.
    """
    ts_ms, rows = 0, log.events.fields(run, log.events.head(run), with_values)
    for row, other in zip(rows, chain(known, repeat("")), strict=False):
        if row[-1] is None:
            log.events.at(run, row[0])  # raises the error that names the damage
        ctx, payload = row[-2] and row[-2].decode(errors="replace"), row[-1].decode(errors="replace")
        ts_ms = ts_ms if row[4] == ts_ms else row[4]
        yield Stored._make((*row[:4], ts_ms, *row[5:-2], ctx, other if other == payload else payload))
