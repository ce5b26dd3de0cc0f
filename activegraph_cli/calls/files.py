"""A call's files: those whose content is part of its request (`--in`), and those that it makes (`--out`)."""

from __future__ import annotations

import fcntl
import hashlib
import os
import stat
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from activegraph_cli.db import scratch
from activegraph_cli.errors import InvalidError, StorageError, quoted
from activegraph_cli.jsontext import Pairs
from activegraph_cli.log.values import CHUNK_BYTES, chunked, chunks_of, name_of
from activegraph_cli.redaction import in_stream

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from activegraph_cli.session import Session

# Up to this many files of an --in folder are listed one by one, so that a check can name the one that changed.
_MAX_LISTED_FILES = 200
MAX_OUTPUT_FILES = 10_000
_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class CallFiles:
    """The files of one call. Secrets are taken out of all content, and `.git` and the store are passed over."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._store = os.path.realpath(session.folder)

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        """The SHA-256 of each file at or under these paths."""
        found: dict[str, str] = {}
        for given in sorted(set(paths)):
            path = self._session.caller.absolute(given)
            try:
                names = [name for name in self._names_under(path) if os.path.isfile(_joined(path, name))]
                if not names and not os.path.isdir(path):
                    os.stat(path)
                    raise InvalidError(f"--in {given} is neither a file nor a folder")
                listed = {_joined(given, name): _digest(self._content(_joined(path, name))) for name in names}
            except OSError as cause:
                raise InvalidError(f"--in: cannot read {cause.filename or given}: {cause.strerror}") from None
            if not 0 < len(listed) <= _MAX_LISTED_FILES:
                lines = (os.fsencode(f"{name}\0{digest}") for name, digest in zip(names, listed.values(), strict=True))
                listed = {given: _digest(lines)}
            found |= {name.encode(errors="backslashreplace").decode(): digest for name, digest in listed.items()}
        return found

    def require_writable(self, given: str) -> None:
        """Refuse an --out path to which a served call could not write."""
        base, parts = self._split(given)
        for count in range(1, len(parts) + 1):
            if os.path.islink(link := os.path.join(base, *parts[:count])):
                raise InvalidError(f"--out {given} leads through the link {link}", hint="name the link's target")
        if f"{os.path.realpath(os.path.join(base, *parts))}/".startswith(f"{self._store}/"):
            raise InvalidError(f"--out {given} is part of the store")

    def made(self, given: str, must_exist: bool) -> list[tuple[str, int]]:
        """The name below an --out path, and the size, of each file that is there now. The path itself is ""."""
        path, found = self._session.caller.absolute(given), []
        for name in self._names_under(path) if os.path.lexists(path) and not os.path.islink(path) else ():
            status = os.lstat(_joined(path, name))
            if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                found.append((name, status.st_size))
            else:
                self._session.warn(f"{_joined(given, name)} is not recorded, since it is no regular file")
        if must_exist and not found:
            self._session.warn(f"the command made no file or folder at --out {given}")
        return found

    def record(self, given: str, names: Iterable[str], put: Callable[[Iterable[bytes]], object]) -> list[object]:
        """The entries for a response: each file's name, content and mode, or an empty folder."""
        path, entries = self._session.caller.absolute(given), list[object]()
        for name in names:
            if os.path.isdir(file := _joined(path, name)):
                entries.append({"name": name, "folder": True})
            else:
                bits = os.stat(file).st_mode
                mode = {
                    name: True
                    for name, is_so in (("executable", bits & stat.S_IXUSR), ("private", not bits & 0o077))
                    if is_so
                }
                entries.append({"name": name, "content": put(self._content(file)), **mode})
        return entries

    def restore(self, given: str, entries: object, read: Callable[[list[str]], Iterable[bytes]]) -> None:
        """Put recorded entries back under an --out path. They come from a recording, and so are not trusted."""
        self.require_writable(given)
        base, parts = self._split(given)
        for entry in (dict(item) for item in entries if isinstance(item, Pairs)) if isinstance(entries, list) else ():
            below = name.split("/") if (name := str(entry.get("name", ""))) else []
            if "\0" in name or {"", ".", "..", ".git"} & {part.lower() for part in below} or not [*parts, *below]:
                raise InvalidError(f"the recorded file name {quoted(name)} does not stay within --out {given}")
            self.require_writable(shown := _joined(given, name))
            try:
                if entry.get("folder") is True:
                    with _opened_folder(base, [*parts, *below]):
                        continue
                chunks = chunks_of(entry.get("content"))
                if not self._has_content(file := os.path.join(base, *parts, *below), chunks):
                    if os.path.isfile(file):
                        self._session.warn(f"{shown} has other content than the served call gave it, and is replaced")
                    with _opened_folder(base, [*parts, *below][:-1]) as folder:
                        content = self._warning_of_markers(shown, read(chunks))
                        _replace(folder, [*parts, *below][-1], content, _mode_of(entry))
            except OSError as cause:
                raise StorageError(f"cannot write {shown}: {cause.strerror}") from cause

    def _has_content(self, file: str, chunks: list[str]) -> bool:
        """Whether a file is as the command left it. It is then not touched, and keeps its secrets and its time."""
        return os.path.isfile(file) and [*map(name_of, chunked(self._content(file)))] == chunks

    def _warning_of_markers(self, shown: str, content: Iterable[bytes]) -> Iterator[bytes]:
        has_marker = False
        for chunk in content:
            has_marker = has_marker or b"[REDACTED:" in chunk
            yield chunk
        if has_marker:
            self._session.warn(f"{shown} is put back with a [REDACTED:...] marker in the place of a secret")

    def _content(self, file: str) -> Iterator[bytes]:
        with open(file, "rb") as opened:
            yield from in_stream(iter(lambda: opened.read(CHUNK_BYTES), b""), self._session.settings.secrets)

    def _names_under(self, path: str, name: str = "") -> Iterator[str]:
        """In a fixed order, all that is not a folder, and the folders that are empty. Links are not followed."""
        here = _joined(path, name)
        if not os.path.isdir(here) or (name and os.path.islink(here)) or not (listed := sorted(os.listdir(here))):
            yield name
            return
        for entry in listed:
            if entry != ".git" and os.path.realpath(os.path.join(here, entry)) != self._store:
                yield from self._names_under(path, f"{name}/{entry}" if name else entry)

    def _split(self, given: str) -> tuple[str, list[str]]:
        """Split a path into a folder that the user works in, to which links may lead, and the parts below that."""
        path, environment = self._session.caller.absolute(given), self._session.environment
        trusted = (self._session.caller.absolute("."), environment.get("PWD", "/"), tempfile.gettempdir(), "/tmp", "/")
        base = max((folder for folder in trusted if f"{path}/".startswith(f"{folder.rstrip('/')}/")), key=len)
        return base, [part for part in path.removeprefix(base).split("/") if part]


def _joined(path: str, name: str) -> str:
    return os.path.join(path, name) if name else path


def _digest(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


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
