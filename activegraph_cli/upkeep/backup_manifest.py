"""`ag-backup.json`: the SHA-256 of each file of a backup. SQLite alone would miss a changed byte in a payload."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

from activegraph_cli.db import layout
from activegraph_cli.errors import DamagedError, SchemaError
from activegraph_cli.log.model import now_ms

FORMAT = 1
MAX_BYTES = 64 << 20


class Manifest(NamedTuple):
    """A backup's list of files: the identity of its store, and each file's hash by name."""

    store: str
    hashes: dict[str, bytes]
    etags: dict[str, str] | None = None  # on S3: what each object had when it was read back


def encode(manifest: Manifest) -> bytes:
    hashes = {name: digest.hex() for name, digest in sorted(manifest.hashes.items())}
    fields = {"format": FORMAT, "store": manifest.store, "taken_ms": now_ms(), "sha256": hashes}
    return json.dumps(fields | ({"etag": manifest.etags} if manifest.etags else {}), indent=1).encode()


def write(folder: str, manifest: Manifest) -> None:
    path = os.path.join(folder, layout.MANIFEST)
    layout.create_empty(path)
    with open(path, "wb") as file:
        file.write(encode(manifest))


def read(path: str) -> Manifest | None:
    try:
        with open(path, "rb") as file:
            return decode(file.read(MAX_BYTES), path)
    except FileNotFoundError:
        return None


def decode(data: bytes, path: str) -> Manifest:
    try:
        fields = json.loads(data)
        if fields["format"] > FORMAT:
            raise SchemaError(f"{path} has format {fields['format']}, which is NEWER than this version can read")
        hashes = {name: bytes.fromhex(digest) for name, digest in fields["sha256"].items()}
        if layout.CATALOG in hashes and all(name == layout.CATALOG or layout.segment_number(name) for name in hashes):
            return Manifest(str(fields["store"]), hashes, dict(fields.get("etag", {})))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise DamagedError(f"cannot open {path}: it is not a backup's list of files")
