"""Putting back the `--out` files of a served call, without destroying what the run has never seen."""

from __future__ import annotations

import fcntl
import os
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.calls.files import CallFiles, digest_of, joined
from activegraph_cli.db import scratch
from activegraph_cli.errors import DivergedError, InvalidError, StorageError, quoted
from activegraph_cli.jsontext import Pairs
from activegraph_cli.log.values import chunked, chunks_of, name_of
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.call import Call

_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class _Entry(NamedTuple):
    """A recorded file or empty folder, which is at `parts` below `base`. `shown` is its path for a message."""

    shown: str
    base: str
    parts: list[str]
    fields: dict[str, object]

    @property
    def path(self) -> str:
        return os.path.join(self.base, *self.parts)


class ServedFiles:
    def __init__(self, session: Session, run: Run, call: Call) -> None:
        self._session = session
        self._call = call
        self._files = CallFiles(session)
        attempt = Scope(session).attempt_on(run)
        self._is_strict = not attempt or attempt.is_strict
        self._thrown_away = attempt.thrown_away if attempt else ""
        self._values = session.values(attempt.still_to_come()[0] if attempt else run)

    def put_back(self, recorded: Iterable[tuple[str, object]]) -> None:
        """Write the entries of each --out path. If one of them must not be replaced, none is written."""
        entries = [entry for given, listed in recorded for entry in self._entries(given, listed)]
        shown = ""
        try:
            due = []
            for entry in entries:
                shown = entry.shown
                due += [entry] if self._is_due(entry) else []
            for entry in due:
                shown = entry.shown
                self._write(entry)
        except OSError as cause:
            raise StorageError(f"cannot write {shown}: {cause.strerror}") from cause

    def _entries(self, given: str, listed: object) -> Iterator[_Entry]:
        """They may come from a recording, and so are not trusted."""
        self._files.require_writable(given)
        base, parts = self._files.split(given)
        for fields in (dict(item) for item in listed if isinstance(item, Pairs)) if isinstance(listed, list) else ():
            below = name.split("/") if (name := str(fields.get("name", ""))) else []
            if "\0" in name or {"", ".", "..", ".git"} & {part.lower() for part in below} or not [*parts, *below]:
                raise InvalidError(f"the recorded file name {quoted(name)} does not stay within --out {given}")
            self._files.require_writable(shown := joined(given, name))
            yield _Entry(shown, base, [*parts, *below], fields)

    def _is_due(self, entry: _Entry) -> bool:
        """Whether it is to be written. One that is as the command left it keeps its secrets and its time."""
        if entry.fields.get("folder") is True or not os.path.isfile(entry.path):
            return True
        chunks = [*map(name_of, chunked(self._files.content(entry.path)))]
        if chunks == chunks_of(entry.fields.get("content")):
            return False
        as_released = CallFiles(self._session, as_released=True).content(entry.path)
        if [*map(name_of, chunked(as_released))] == chunks_of(entry.fields.get("content")):
            return False
        if all(map(self._values.has, chunks)):
            return True
        if digest_of(self._files.content(entry.path)) == entry.fields.get("replaced"):
            return True
        if self._thrown_away and os.path.realpath(entry.path).startswith(f"{self._thrown_away}/"):
            return True
        if not self._is_strict:
            self._session.warn(f"{entry.shown} is left as it is, though the served call gave it other content")
            return False
        error = DivergedError(
            f"{entry.shown} holds content that the run has not recorded, so the served call does not replace it",
            hint="move it away, and the recorded file is put back",
        )
        error.facts = {"file": entry.path}
        raise self._call.stop_script(error)

    def _write(self, entry: _Entry) -> None:
        is_folder = entry.fields.get("folder") is True
        with _opened_folder(entry.base, entry.parts if is_folder else entry.parts[:-1]) as folder:
            if not is_folder:
                content = self._call.read_file(chunks_of(entry.fields.get("content")), entry.shown)
                _replace(folder, entry.parts[-1], content, _mode_of(entry.fields))


@contextmanager
def _opened_folder(base: str, parts: list[str]) -> Iterator[int]:
    """A folder, made if need be. It is reached step by step, so that a link that appears meanwhile is not followed."""
    with ExitStack() as opened:
        opened.callback(os.close, folder := os.open(base, os.O_RDONLY | os.O_DIRECTORY))
        for part in parts:
            with suppress(FileExistsError):
                os.mkdir(part, dir_fd=folder)
            opened.callback(os.close, folder := os.open(part, _FOLDER_FLAGS, dir_fd=folder))
        yield folder


def _mode_of(entry: dict[str, object]) -> int:
    return (0o777 if entry.get("executable") is True else 0o666) & (0o700 if entry.get("private") is True else 0o777)


def _replace(folder: int, name: str, content: Iterable[bytes], mode: int) -> None:
    """Write a file whole or not at all. One that its owner made private stays so."""
    temporary = scratch.new_name()
    with suppress(FileNotFoundError):
        mode &= os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode | 0o700
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)  # or it would pass for an abandoned one
            file.writelines(content)
            file.flush()
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary, dir_fd=folder)
