"""Which payloads are large enough to be blobs. A segment stores each blob once, and both back ends keep its hash."""

from __future__ import annotations

from activegraph_cli.jsontext import byte_length, evaluate
from activegraph_cli.log.model import VALUE

# A value is in its lineage only once anyway, and a short one would take a third more room as a blob.
_SHORT_VALUE_BYTES = 1900


def blob_of(type: str, payload: str, blob_min: int) -> bytes | None:
    """A payload's JSONB if that is over `blob_min` bytes, or else None."""
    if type == VALUE:
        blob_min = max(blob_min, _SHORT_VALUE_BYTES)
    # JSONB is never half as long again as its text.
    if (len(payload) if payload.isascii() else byte_length(payload)) <= (blob_min - 8) * 2 // 3:
        return None
    blob: bytes = evaluate("SELECT jsonb(?)", payload)[0]
    return blob if len(blob) > blob_min else None
