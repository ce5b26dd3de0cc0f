"""A pack's files, from a folder or from the store, and the hash that names them."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.errors import InvalidError
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext.decode import read_text, reader_of
from activegraph_cli.log.validate import is_text

if TYPE_CHECKING:
    from activegraph_cli.log.interface import InstalledPacks

MANIFEST = "pack.toml"
# This folder is left out of a pack's hash, since a recording names that hash.
RECORDINGS = "recordings"
MAX_BYTES, MAX_FILES = 16 << 20, 2000
UNPACKED = "ag-packs"


def as_text(data: bytes) -> str:
    """Decode a file, whatever encoding and line ends its editor chose."""
    return read_text(reader_of(data), MAX_BYTES).replace("\r\n", "\n").replace("\r", "\n")


def read_folder(folder: str) -> dict[str, bytes]:
    if not os.path.lexists(os.path.join(folder, MANIFEST)):
        raise InvalidError(f"there is no {MANIFEST}", hint="`active-graph pack-new` makes a pack")
    paths, size = [], 0
    for path, entry in _walk(folder, ""):
        status = entry.stat(follow_symlinks=False)
        if not stat.S_ISREG(status.st_mode) or not is_text(path):
            raise InvalidError(f"{path!r} is a link or a device, or its name is not UTF-8; a pack has only plain files")
        paths.append(path)
        if (size := size + status.st_size) > MAX_BYTES or len(paths) > MAX_FILES:
            raise InvalidError(f"a pack has at most {MAX_FILES} files and {MAX_BYTES >> 20} MiB; {path} is past that")
    files = {}
    for path in sorted(paths):
        with open(os.path.join(folder, path), "rb") as file:
            files[path] = file.read(MAX_BYTES)
    try:
        return files | {MANIFEST: as_text(files.get(MANIFEST, b"")).encode()}
    except InvalidError as error:
        raise error.at(MANIFEST) from None


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            path = prefix + entry.name
            if entry.name.startswith(".") or entry.name.endswith(("__pycache__", "~")) or path == RECORDINGS:
                continue
            if not entry.is_dir(follow_symlinks=False):
                yield path, entry
            elif not os.path.exists(os.path.join(entry.path, "ag-catalog.db")):  # a store is no part of it
                yield from _walk(entry.path, f"{path}/")


def hash_of(files: Mapping[str, bytes]) -> str:
    return sha3(b"".join(b"%b\0%b" % (path.encode(), sha3(files[path])) for path in sorted(files))).hex()


class Installed(Mapping[str, bytes]):
    """The files of an installed pack, by path. Each is read from the store when it is asked for."""

    def __init__(self, packs: InstalledPacks, content_hash: str) -> None:
        self._packs = packs
        self._hash = content_hash
        self._paths = set(packs.paths(content_hash))

    def __getitem__(self, path: str) -> bytes:
        if path not in self._paths:
            raise KeyError(path)
        return self._packs.read(self._hash, path)

    def __contains__(self, path: object) -> bool:
        return path in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def unpacked(store: str, content_hash: str, files: Mapping[str, bytes]) -> str:
    """A folder in the store with these files, which is made if it is not there."""
    folder = os.path.join(store, UNPACKED, content_hash)
    if os.path.isdir(folder):
        return folder
    import tempfile

    os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(".tmp", dir=os.path.dirname(folder)) as scratch:
        for path, data in files.items():
            os.makedirs(os.path.dirname(target := os.path.join(scratch, "pack", path)), 0o700, exist_ok=True)
            # By content, since modes do not survive every way of copying a pack.
            mode = 0o500 if data.startswith((b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe")) else 0o400
            with open(os.open(target, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                file.write(data)
                file.flush()
                layout.flush(file.fileno())
        try:
            os.rename(os.path.join(scratch, "pack"), folder)
        except OSError:
            if not os.path.isdir(folder):  # or else another process was quicker
                raise
    return folder
