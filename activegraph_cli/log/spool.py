"""Drafts that wait for the write lock. Any number fit, since all but the newest wait on disk."""

from __future__ import annotations

import marshal
from itertools import chain, starmap

from activegraph_cli.errors import StorageError
from activegraph_cli.log.draft import Draft

try:
    from _operator import attrgetter
except ImportError:
    from operator import attrgetter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import IO

_MAX_HELD_BYTES = 40 << 20
_SPILL_BYTES = 1 << 20  # the limit once there is a file
_BYTES_PER_DRAFT = 300  # what a draft takes in memory beside its payload
_VERSION_WITHOUT_SHARING = 2  # of marshal: later versions look every value up among those before it
_arguments_of = attrgetter(*Draft.__slots__)


def serialize(drafts: list[Draft]) -> bytes:
    data = marshal.dumps(list(map(_arguments_of, drafts)), _VERSION_WITHOUT_SHARING)
    return len(data).to_bytes(8) + data


def deserialize(file: IO[bytes]) -> Iterator[Draft]:
    """The drafts of every serialized list in the file. Raises EOFError if the last one is cut short."""
    lists = (marshal.loads(file.read(int.from_bytes(header))) for header in iter(lambda: file.read(8), b""))
    return starmap(Draft, chain.from_iterable(lists))


class Spool:
    """An ordered collection of drafts that spills to a temporary file, with the types and actors that they use."""

    _file: IO[bytes] | None = None  # set here, since `__del__` also runs if a signal has cut `__init__` short

    def __init__(self, folder: str, drafts: Iterable[Draft] = ()) -> None:
        self.folder = folder
        self.count = 0
        self.types: set[str] = set()
        self.actors: set[str] = set()
        self._held: list[list[Draft]] = []
        self._held_bytes = 0
        if type(drafts) is list:  # it is in memory already
            self.extend(drafts)
        else:
            for draft in drafts:
                self.extend([draft])

    def extend(self, drafts: list[Draft]) -> None:
        if self._held_bytes > (_MAX_HELD_BYTES if self._file is None else _SPILL_BYTES):
            self._spill()
        for draft in drafts:
            self.types.add(draft.type)
            self.actors.add(draft.actor)
            self._held_bytes += len(draft.payload) + len(draft.ctx or "") + _BYTES_PER_DRAFT
        self._held.append(drafts)
        self.count += len(drafts)

    def __iter__(self) -> Iterator[Draft]:
        held = chain.from_iterable(self._held)
        if self._file is None:
            return held
        self._file.seek(0)
        return chain(deserialize(self._file), held)

    def __del__(self) -> None:
        if self._file is not None:
            try:  # noqa: SIM105 - importing contextlib costs start-up time
                self._file.close()
            except OSError:
                pass  # it tries once more to write what a full disk refused

    def _spill(self) -> None:
        import tempfile

        try:
            # In the store's folder, because /tmp is often memory, and is not where users expect their data.
            self._file = self._file or tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
            self._file.writelines(map(serialize, self._held))
            self._file.flush()
        except OSError as cause:
            raise StorageError(f"cannot spool the batch in {self.folder}: {cause.strerror}") from cause
        self._held, self._held_bytes = [], 0
