"""The lines of a recording that hold a run's snapshots. Only `export --files` writes them.

{"file_content":NAME,"data":TEXT}     a piece of a content, or with data_base64. Its pieces follow each other.
{"file_entry":{...}}                  an entry, after all the contents that it needs
"""

from __future__ import annotations

import hashlib
import tempfile
from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import compact, dumps, raw_members
from activegraph_cli.jsontext.binary import as_field, from_field
from activegraph_cli.log.values import chunked, name_of
from activegraph_cli.redaction import first_named
from activegraph_cli.snapshots.kept import MAX_CONTENT_BYTES, Kept
from activegraph_cli.snapshots.model import Entry, Snapshot

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

CONTENT, ENTRY = "file_content", "file_entry"


def require_no_secret_in_files(session: Session, run: Run) -> None:
    kept = Kept(session.log, run)
    for name in kept.needed_by(kept.entries()) if session.settings.secrets else ():
        if variable := _secret_in(kept.content(name), session.settings.secrets):
            raise InvalidError(
                f"a file of run {run.id} holds the value of {variable}, which was no secret when it was stored",
                hint=f"leave out --files, or if that value is no secret, put `env -u {variable}` before this command",
            )


class FileLines:
    """Writes or reads these lines. `digest` is for the closing record."""

    def __init__(self, session: Session, only_listed_secrets: bool = False) -> None:
        self._secrets = session.settings.listed_secrets if only_listed_secrets else session.settings.secrets
        self._session = session
        self._hash = hashlib.sha256()
        self._entries: list[Entry] = []
        # Contents wait in a file, by name at a place and with a size, until all of the recording has been checked.
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this does
        self._places: dict[str, tuple[int, int]] = {}
        self._checked_snapshots = {""}
        self._needed: set[str] = set()
        self._name, self._data = "", bytearray()

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def of_run(self, run: Run) -> Iterator[str]:
        kept = Kept(self._session.log, run)
        entries = [entry._replace(root="", start="") for entry in kept.entries() if entry.snapshot]
        for name in kept.needed_by(entries):
            for chunk in list(chunked([kept.content(name)])) or [b""]:
                yield dumps({CONTENT: name} | as_field("data", chunk))
        for entry in entries:
            self._hash.update(entry.stored().encode())
            yield f'{{"{ENTRY}":{entry.stored()}}}'

    def take(self, fields: dict[str, Any], text: str, last_seq: int) -> None:
        """Read and check one line. `last_seq` is that of the run's events."""
        try:
            if fields.get(CONTENT) != self._name:
                self._end_content()
            if CONTENT in fields:
                self._name = str(fields[CONTENT]) or "-"
                self._data += from_field("data", fields)
                if len(self._data) > MAX_CONTENT_BYTES:
                    raise ValueError(f"a content is over {MAX_CONTENT_BYTES} bytes")
            else:
                self._take_entry(Entry.read(raw_members(compact(text)).get(ENTRY, "")), last_seq)
        except ValueError as fault:
            raise InvalidError(f"the recording's files are malformed: {fault}") from None

    def store(self, run: Run) -> None:
        kept = Kept(self._session.log, run)
        for name in self._needed:
            kept.add(self._content(name))
        kept.save(self._entries)

    def _end_content(self) -> None:
        if self._name:
            if name_of(data := bytes(self._data)) != self._name:
                raise ValueError("a content does not match its name")
            if variable := _secret_in(data, self._secrets):
                raise InvalidError(f"a file holds a secret, the value of {variable}")
            self._places[self._name] = (self._spool.seek(0, 2), self._spool.write(data))
        self._name, self._data = "", bytearray()

    def _take_entry(self, entry: Entry, last_seq: int) -> None:
        if entry.root or entry.start or entry.fault or not 0 < entry.seq <= last_seq + 1:
            raise ValueError("an entry names a folder, or a seq that the run lacks")
        snapshot_id = entry.snapshot
        while snapshot_id not in self._checked_snapshots:
            snapshot = Snapshot.read(self._content(snapshot_id))
            if not snapshot.contents() <= self._places.keys():
                raise ValueError("a content is missing")
            self._checked_snapshots.add(snapshot_id)
            self._needed |= {snapshot_id, *snapshot.contents()}
            snapshot_id = snapshot.parent
        self._entries.append(entry)
        self._hash.update(entry.stored().encode())

    def _content(self, name: str) -> bytes:
        if name not in self._places:
            raise ValueError("a content is missing")
        self._spool.seek(self._places[name][0])
        return self._spool.read(self._places[name][1])


def _secret_in(data: bytes, secrets: dict[str, str]) -> str | None:
    return first_named(data.decode(errors="surrogateescape"), secrets)
