"""Sending, reading and erasing objects. All of it streams."""

from __future__ import annotations

import base64
import hashlib
import os
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from activegraph_cli.errors import DamagedError, Error, StorageError, UnauthorizedError
from activegraph_cli.s3.address import Address
from activegraph_cli.s3.connection import ChangedError, MissingError, S3Connection, UnreachableError, UnsupportedError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping

# S3 takes at most 10,000 parts, of at least 5 MiB but for the last.
PART_BYTES = 16 << 20
_MAX_PARTS = 10_000
_CHUNK_BYTES = 1 << 20
_MAX_FRUITLESS_READS = 3


class SmallObject(NamedTuple):
    """An object that was read whole, with its ETag."""

    data: bytes
    etag: str


class Objects:
    """The operations on objects that archives and backups need."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        connection = S3Connection(variables)
        self._s3, self._reaching = connection.client, connection.reaching

    def send(self, path: str, to: Address, sha256: bytes) -> None:
        """Upload a file, and read it back. The object appears whole or not at all."""
        part_bytes = max(PART_BYTES, -(-(size := os.path.getsize(path)) // _MAX_PARTS))
        with open(path, "rb") as file, self._reaching(to):
            if size <= part_bytes:
                self._s3.put_object(**_named(to), **_content(file.read()))
            else:
                upload = _named(to) | {"UploadId": self._s3.create_multipart_upload(**_named(to))["UploadId"]}
                try:
                    parts = [
                        {"PartNumber": n, "ETag": self._send_part(upload, n, file.read(part_bytes))}
                        for n in range(1, -(-size // part_bytes) + 1)
                    ]
                    self._s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
                except BaseException:
                    with suppress(Error), self._reaching(to):
                        self._s3.abort_multipart_upload(**upload)
                    raise
        if not self.has_hash(to, sha256):
            raise DamagedError(f"cannot write {to}: what the server gives back is not what was sent")

    def _send_part(self, upload: dict[str, str], number: int, data: bytes) -> str:
        return str(self._s3.upload_part(**upload, PartNumber=number, **_content(data))["ETag"])

    def has_hash(self, address: Address, sha256: bytes) -> bool:
        digest = hashlib.sha256()
        try:
            for chunk in self._chunks(address):
                digest.update(chunk)
        except MissingError:
            return False
        return digest.digest() == sha256

    def fetch(self, address: Address, path: str, sha256: bytes, mode: int = 0o400) -> None:
        """Download an object into a new file, and check its hash. The caller removes the file if this fails."""
        digest = hashlib.sha256()
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                for chunk in self._chunks(address):
                    digest.update(chunk)
                    file.write(chunk)
        except OSError as cause:
            raise StorageError(f"cannot copy {address} to {path}: {cause.strerror}") from cause
        if digest.digest() != sha256:
            raise DamagedError(f"cannot open {address}: it does not match its hash")

    def _chunks(self, address: Address) -> Iterator[bytes]:
        """Yield an object's bytes. A download that breaks off goes on from where it was, which boto3 does not do."""
        at = fruitless = 0
        while True:
            with self._reaching(address):
                answer = self._s3.get_object(**_named(address), **({"Range": f"bytes={at}-"} if at else {}))
            began_at = at
            try:
                with self._reaching(address), closing(answer["Body"]) as stream:
                    while chunk := stream.read(_CHUNK_BYTES):
                        at += len(chunk)
                        yield chunk
                return
            except UnreachableError:
                if (fruitless := 0 if at > began_at else fruitless + 1) == _MAX_FRUITLESS_READS:
                    raise

    def read(self, address: Address, max_bytes: int) -> SmallObject | None:
        with suppress(MissingError), self._reaching(address):
            answer = self._s3.get_object(**_named(address))
            with closing(answer["Body"]) as stream:
                # Only a read without a size checks that all of it came.
                return SmallObject(
                    stream.read(max_bytes if answer["ContentLength"] > max_bytes else None), answer["ETag"]
                )
        return None

    def replace(self, address: Address, data: bytes, old: SmallObject | None) -> None:
        """Write an object only if it is still `old`. A server that has no conditional writes gets a plain one."""
        condition = {"IfMatch": old.etag} if old else {"IfNoneMatch": "*"}
        try:
            with self._reaching(address):
                self._s3.put_object(**_named(address), **_content(data), **condition)
        except UnsupportedError:
            with self._reaching(address):
                self._s3.put_object(**_named(address), **_content(data))
        except ChangedError:
            # If an answer was lost, boto3 sent the request again, and the change that it met may be our own.
            if not ((now := self.read(address, len(data) + 1)) and now.data == data):
                raise

    def etags(self, start: Address) -> dict[str, str]:
        """The ETag of each object whose key begins with `start`, by key."""
        return {entry["Key"]: entry["ETag"] for entry in self._list("list_objects_v2", start, "Contents")}

    def erase(self, start: Address, is_unwanted: Callable[[str], bool], sent_to: Iterable[Address] = ()) -> None:
        """Among the keys that begin with `start`, delete each version of the unwanted ones, and all open uploads.

        MinIO lists those by no other prefix than a whole key, which `sent_to` gives, or none at all.
        """
        prefixes = dict.fromkeys([start, start._replace(key=""), *sent_to])
        listed = (upload for prefix in prefixes for upload in self._uploads(prefix, is_needed=prefix == start))
        for upload_id, key in {u["UploadId"]: u["Key"] for u in listed if u["Key"].startswith(start.key)}.items():
            with suppress(MissingError), self._reaching(address := Address(start.bucket, key)):
                self._s3.abort_multipart_upload(**_named(address), UploadId=upload_id)
        if not (doomed := [entry for entry in self._versions(start) if is_unwanted(entry["Key"])]):
            return
        for entry in doomed:
            version = {"VersionId": entry["VersionId"]} if entry.get("VersionId") else {}
            with suppress(MissingError), self._reaching(address := Address(start.bucket, entry["Key"])):
                self._s3.delete_object(**_named(address), **version)
        if left := {entry["Key"] for entry in doomed} & {entry["Key"] for entry in self._versions(start)}:
            raise StorageError(f"cannot remove {Address(start.bucket, min(left))}: the server still lists it")

    def _uploads(self, prefix: Address, is_needed: bool) -> list[dict[str, Any]]:
        try:
            return self._list("list_multipart_uploads", prefix, "Uploads")
        except UnauthorizedError:  # a policy may allow one prefix alone
            if is_needed:
                raise
            return []

    def _versions(self, start: Address) -> list[dict[str, Any]]:
        try:
            return self._list("list_object_versions", start, "Versions", "DeleteMarkers")
        except UnsupportedError:  # such a server keeps none
            return self._list("list_objects_v2", start, "Contents")

    def _list(self, operation: str, start: Address, *fields: str) -> list[dict[str, Any]]:
        with self._reaching(start):
            pages = self._s3.get_paginator(operation).paginate(Bucket=start.bucket, Prefix=start.key)
            entries = [entry for page in pages for field in fields for entry in page.get(field, ())]
        return [entry for entry in entries if entry["Key"].startswith(start.key)]


def _named(address: Address) -> dict[str, str]:
    return {"Bucket": address.bucket, "Key": address.key}


def _content(data: bytes) -> dict[str, object]:
    return {"Body": data, "ContentMD5": base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()}
