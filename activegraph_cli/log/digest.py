"""One hash over every field of a lineage's events, to be kept outside the store."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run


def digest_of(log: Log, run: Run, until: int, progress: Callable[[int, int], None]) -> bytes:
    digest = hashlib.sha3_256()
    for count, fields in enumerate(log.events.fields(run, until), 1):
        digest.update(b"".join(map(_framed, fields)))
        progress(count, until)
    return digest.digest()


def _framed(field: int | str | bytes | None) -> bytes:
    """With its length in front, so that no two lists of fields give the same bytes."""
    if field is None:
        return b"-"
    data = field if isinstance(field, bytes) else str(field).encode()
    return b"%d:%b" % (len(data), data)
