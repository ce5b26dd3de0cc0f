"""The commit from which a run's snapshots begin. Files that are as it has them are not stored."""

from __future__ import annotations

import hashlib
import io
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.snapshots.model import LINK

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.snapshots.folder import Folder

_KINDS = {"100644": "644", "100664": "644", "100755": "755", "120000": LINK}
_BYTES_PER_BATCH = 16 << 20


class Blob(NamedTuple):
    """A file of a commit."""

    kind: str
    id: str


class Base:
    """The files of a commit, or with no commit none."""

    def __init__(self, folder: Folder, commit: str) -> None:
        self.commit = commit
        self.blobs: dict[str, Blob] = {}
        self._folder = folder
        self._git = folder.git
        for item in self._git.items("ls-tree", "-rz", commit, *folder.pathspec) if commit else ():
            about, _, path = item.partition("\t")
            mode, _, blob_id = about.split()
            if mode in _KINDS and not folder.is_of_the_store(path):
                self.blobs[path] = Blob(_KINDS[mode], blob_id)

    def surely_unchanged(self) -> set[str]:
        """The paths for which git's index says that the file is the commit's. That spares reading them all."""
        if not self.blobs:
            return set()
        asked = ("diff-index", "-z", "--name-only", "--no-renames", "--ignore-submodules", self.commit)
        return self.blobs.keys() - self._git.items(*self._git.without_filters, *asked, *self._folder.pathspec)

    def has(self, path: str, kind: str, data: bytes) -> bool:
        """Whether the commit has just this file."""
        if not (blob := self.blobs.get(path)) or (blob.kind == LINK, blob.kind[0] == "7") != (
            kind == LINK,
            kind[0] == "7",
        ):
            return False
        algorithm = "sha1" if len(blob.id) == 40 else "sha256"
        return hashlib.new(algorithm, b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest() == blob.id

    def read(self, paths: list[str], max_size: int) -> Iterator[tuple[str, bytes | None]]:
        """Each of these files with its bytes, or with None if it has more than `max_size`, or git lacks it."""
        batch, size = list[str](), 0
        lines = self._git.run("cat-file", "--batch-check", stdin=self._ids(paths)).splitlines() if paths else []
        for path, line in zip(paths, lines, strict=True):
            if not (own := line.split()[-1]).isdigit() or int(own) > max_size:
                yield path, None
                continue
            batch.append(path)
            if (size := size + int(own)) > _BYTES_PER_BATCH:
                yield from self._read_batch(batch)
                batch, size = [], 0
        yield from self._read_batch(batch)

    def checked_out(self, path: str) -> bytes:
        """A file with the line ends that git gives it in this folder."""
        return self._git.run(*self._git.without_filters, "cat-file", "--filters", f"--path={path}", self.blobs[path].id)

    def _read_batch(self, paths: list[str]) -> Iterator[tuple[str, bytes]]:
        output = io.BytesIO(self._git.run("cat-file", "--batch", stdin=self._ids(paths)) if paths else b"")
        for path in paths:
            yield path, output.read(int(output.readline().split()[-1]) + 1)[:-1]

    def _ids(self, paths: list[str]) -> bytes:
        return "".join(f"{self.blobs[path].id}\n" for path in paths).encode()
