"""Bytes as a field of a JSON object."""

from __future__ import annotations


def as_field(name: str, data: bytes) -> dict[str, object]:
    """Bytes as the field `name` if they are text, and else as `name_base64`."""
    try:
        if b"\0" not in data:
            return {name: data.decode()}
    except UnicodeDecodeError:
        pass
    from binascii import b2a_base64

    return {f"{name}_base64": b2a_base64(data, newline=False).decode()}


def from_field(name: str, fields: dict[str, object]) -> bytes:
    """The bytes that `as_field` was given."""
    if f"{name}_base64" in fields:
        from binascii import a2b_base64

        return a2b_base64(str(fields[f"{name}_base64"]))
    return str(fields.get(name, "")).encode(errors="replace")
