"""A backup on S3, which has no rename. Each file is `files/NAME.SHA256`, so a new one never replaces an old one.

Writing `ag-backup.json` is the commit. Only after it do the files that it no longer names go.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.errors import BusyError, DamagedError, Error, InvalidError
from activegraph_cli.s3.objects import Objects
from activegraph_cli.upkeep import backup_manifest

if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.s3.address import Address
    from activegraph_cli.s3.objects import SmallObject
    from activegraph_cli.settings import Settings

_OUR_NAME = re.compile(r"(ag-catalog|seg-[0-9]+)\.db\.[0-9a-f]{64}")


class RemoteBackup:
    """The backup at one S3 prefix. To write it, call `begin`, `add` for each file that it lacks, and `commit`."""

    def __init__(self, settings: Settings, place: Address) -> None:
        self._objects = Objects(settings.aws)
        self._place = place
        self._manifest = place / layout.MANIFEST
        self._files = place / "files/"
        self._seen: SmallObject | None = None
        self._in_bucket: dict[str, str] = {}  # key -> ETag, as listed
        self._trusted: dict[str, str | None] = {}  # key -> ETag, when it was last read back

    def listed(self) -> backup_manifest.Manifest | None:
        self._seen = self._objects.read(self._manifest, backup_manifest.MAX_BYTES)
        return backup_manifest.decode(self._seen.data, str(self._manifest)) if self._seen else None

    def fetch(self, name: str, file_hash: bytes, path: str) -> None:
        try:
            self._objects.fetch(self._address(name, file_hash), path, file_hash, 0o600)
        except DamagedError:
            if self._objects.read(self._manifest, backup_manifest.MAX_BYTES) != self._seen:
                raise BusyError(f"a new backup has replaced the one in {self._place}", hint="try again") from None
            raise

    def begin(self, identity: str, warn: Callable[[str], None]) -> None:
        try:
            earlier = self.listed()
        except DamagedError:
            earlier = None
            warn(f"{self._place} has no sound {layout.MANIFEST}; whatever was written to it is being replaced")
        if earlier and earlier.store != identity:
            raise InvalidError(f"{self._place} holds another store", hint="choose another prefix, or empty that one")
        self._in_bucket = self._objects.etags(self._files)
        if earlier and earlier.etags:
            self._trusted = {
                self._address(name, sha).key: earlier.etags.get(name) for name, sha in earlier.hashes.items()
            }

    def has(self, name: str, file_hash: bytes) -> bool:
        """Whether the bucket has this file. An object whose ETag has changed since it was checked is read again."""
        address = self._address(name, file_hash)
        if not (etag := self._in_bucket.get(address.key)):
            return False
        return etag == self._trusted.get(address.key) or self._objects.has_hash(address, file_hash)

    def add(self, name: str, path: str, file_hash: bytes) -> None:
        self._objects.send(path, self._address(name, file_hash), file_hash)

    def commit(self, identity: str, hashes: dict[str, bytes], warn: Callable[[str], None]) -> None:
        keys = {self._address(name, file_hash).key: name for name, file_hash in hashes.items()}
        in_bucket = self._objects.etags(self._files)
        if lost := keys.keys() - in_bucket.keys():
            raise BusyError(f"another process has removed {keys[min(lost)]} from {self._place}", hint="try again")
        made = backup_manifest.Manifest(identity, hashes, {name: in_bucket[key] for key, name in keys.items()})
        self._objects.replace(self._manifest, backup_manifest.encode(made), self._seen)
        try:
            self._objects.erase(self._files, lambda key: key not in keys and self._is_ours(key))
        except Error as error:
            warn(f"the backup is complete, but older files stay, with any runs that were erased: {error.message}")

    def _is_ours(self, key: str) -> bool:
        return bool(_OUR_NAME.fullmatch(key.removeprefix(self._files.key)))

    def _address(self, name: str, file_hash: bytes) -> Address:
        return self._place / f"files/{name}.{file_hash.hex()}"
