"""Which payloads are large enough to be blobs. A segment stores each blob once, and both back ends keep its hash."""

from __future__ import annotations

from activegraph_cli.jsontext import byte_length, evaluate


def blob_of(payload: str, blob_min: int) -> bytes | None:
    """A payload's JSONB if that is over `blob_min` bytes, or else None."""
    # JSONB is never half as long again as its text.
    if (len(payload) if payload.isascii() else byte_length(payload)) <= (blob_min - 8) * 2 // 3:
        return None
    blob: bytes = evaluate("SELECT jsonb(?)", payload)[0]
    return blob if len(blob) > blob_min else None
