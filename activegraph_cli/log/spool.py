"""Drafts that wait for the write lock. Any number fit, since all but the newest wait on disk."""

from __future__ import annotations

import marshal
from _operator import attrgetter
from itertools import chain, starmap

from activegraph_cli.errors import StorageError
from activegraph_cli.log.draft import Draft

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import IO

_MAX_HELD_BYTES = 4 << 20
_BYTES_PER_DRAFT = 400  # what a draft takes in memory beside its payload
_VERSION_WITHOUT_SHARING = 2  # later ones look every value up among those before it
_arguments_of = attrgetter(*Draft.__slots__)


def pack(drafts: list[Draft]) -> bytes:
    data = marshal.dumps(list(map(_arguments_of, drafts)), _VERSION_WITHOUT_SHARING)
    return len(data).to_bytes(8) + data


def unpack(file: IO[bytes]) -> Iterator[Draft]:
    """The drafts of every `pack` in the file. Raises EOFError if the last one is cut short."""
    packs = (marshal.loads(file.read(int.from_bytes(header))) for header in iter(lambda: file.read(8), b""))
    return starmap(Draft, chain.from_iterable(packs))


class Spool:
    def __init__(self, folder: str, drafts: Iterable[Draft] = ()) -> None:
        self.folder = folder
        self.count = 0
        self.types: set[str] = set()
        self.actors: set[str] = set()
        self._held: list[Draft] = []
        self._held_bytes = 0
        self._file: IO[bytes] | None = None
        for draft in drafts:
            self.add(draft)

    def add(self, draft: Draft) -> None:
        if self._held_bytes > _MAX_HELD_BYTES:
            self.spill()
        self.count += 1
        self.types.add(draft.type)
        self.actors.add(draft.actor)
        self._held.append(draft)
        self._held_bytes += len(draft.payload) + _BYTES_PER_DRAFT

    def add_packed(self, packed: bytes, count: int, types: set[str], actors: set[str]) -> None:
        self.spill()
        self._write(packed)
        self.count += count
        self.types |= types
        self.actors |= actors

    def __iter__(self) -> Iterator[Draft]:
        if self._file is None:
            return iter(self._held)
        self._file.seek(0)
        return chain(unpack(self._file), self._held)

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()

    def spill(self) -> None:
        if self._held:
            self._write(pack(self._held))
            self._held, self._held_bytes = [], 0

    def _write(self, packed: bytes) -> None:
        import tempfile

        try:
            # In the store's folder, because /tmp is often memory, and is not where users expect their data.
            self._file = self._file or tempfile.TemporaryFile(dir=self.folder, buffering=0)  # noqa: SIM115
            unwritten = memoryview(packed)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as cause:
            raise StorageError(f"cannot spool the batch in {self.folder}: {cause.strerror}") from cause
