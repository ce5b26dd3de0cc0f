"""Which payloads are large. A segment stores each of those once, and both back ends keep its hash."""

from __future__ import annotations

from activegraph_cli.jsontext import byte_length, evaluate


def large_body(payload: str, blob_min: int) -> bytes | None:
    """Its JSONB, if that is over the limit."""
    # JSONB is never half as long again as its text.
    if (len(payload) if payload.isascii() else byte_length(payload)) <= (blob_min - 8) * 2 // 3:
        return None
    body: bytes = evaluate("SELECT jsonb(?)", payload)[0]
    return body if len(body) > blob_min else None
