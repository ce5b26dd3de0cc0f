"""A call's files: those whose content is part of its request (`--in`), and those that it makes (`--out`)."""

from __future__ import annotations

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError
from activegraph_cli.log.values import CHUNK_BYTES
from activegraph_cli.redaction import in_stream

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from activegraph_cli.session import Session

# Up to this many files of an --in folder are listed one by one, so that a check can name the one that changed.
_MAX_LISTED_FILES = 200
MAX_OUTPUT_FILES = 10_000


class CallFiles:
    """The files of one call. Secrets are taken out of all content, and `.git` and the store are passed over."""

    def __init__(self, session: Session, found: set[str] | None = None, as_released: bool = False) -> None:
        """`found` is as `redaction` has it. `as_released` takes out only the listed secrets, as 0.4.0 did."""
        self._found = found
        self._shapes = not as_released
        self._secrets = session.settings.listed_secrets if as_released else session.settings.secrets
        self._session = session
        self._store = os.path.realpath(session.folder)
        self._before: dict[str, str] = {}

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        """The SHA-256 of each file at or under these paths."""
        found: dict[str, str] = {}
        for given in sorted(set(paths)):
            path = self._session.caller.absolute(given)
            try:
                names = [name for name in self._names_under(path) if os.path.isfile(joined(path, name))]
                if not names and not os.path.isdir(path):
                    os.stat(path)
                    raise InvalidError(f"--in {given} is neither a file nor a folder")
                listed = {joined(given, name): digest_of(self.content(joined(path, name))) for name in names}
            except OSError as cause:
                raise InvalidError(f"--in: cannot read {cause.filename or given}: {cause.strerror}") from None
            if not 0 < len(listed) <= _MAX_LISTED_FILES:
                lines = (os.fsencode(f"{name}\0{digest}") for name, digest in zip(names, listed.values(), strict=True))
                listed = {given: digest_of(lines)}
            found |= {name.encode(errors="backslashreplace").decode(): digest for name, digest in listed.items()}
        return found

    def require_writable(self, given: str) -> None:
        """Refuse an --out path to which a served call could not write."""
        base, parts = self.split(given)
        for count in range(1, len(parts) + 1):
            if os.path.islink(link := os.path.join(base, *parts[:count])):
                raise InvalidError(f"--out {given} leads through the link {link}", hint="name the link's target")
        if f"{os.path.realpath(os.path.join(base, *parts))}/".startswith(f"{self._store}/"):
            raise InvalidError(f"--out {given} is part of the store")

    def note_before(self, paths: Iterable[str]) -> None:
        """Note the digest of each file under the --out paths. A served call may replace what its command replaced."""
        for path in map(self._session.caller.absolute, paths):
            with suppress(OSError):
                for name in islice(self._names_under(path), MAX_OUTPUT_FILES):
                    if os.path.isfile(file := joined(path, name)):
                        self._before[file] = digest_of(CallFiles(self._session).content(file))

    def made(self, given: str, must_exist: bool) -> list[tuple[str, int]]:
        """The name below an --out path, and the size, of each file that is there now. The path itself is ""."""
        path, found = self._session.caller.absolute(given), []
        for name in self._names_under(path) if os.path.lexists(path) and not os.path.islink(path) else ():
            status = os.lstat(joined(path, name))
            if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                found.append((name, status.st_size))
            else:
                self._session.warn(f"{joined(given, name)} is not recorded, since it is no regular file")
        if must_exist and not found:
            self._session.warn(f"the command made no file or folder at --out {given}")
        return found

    def record(self, given: str, names: Iterable[str], put: Callable[[Iterable[bytes]], object]) -> list[object]:
        """The entries for a response: each file's name, content and mode, or an empty folder."""
        path, entries = self._session.caller.absolute(given), list[object]()
        for name in names:
            if os.path.isdir(file := joined(path, name)):
                entries.append({"name": name, "folder": True})
            else:
                bits = os.stat(file).st_mode
                mode = {
                    name: True
                    for name, is_so in (("executable", bits & stat.S_IXUSR), ("private", not bits & 0o077))
                    if is_so
                }
                before = {"replaced": self._before[file]} if file in self._before else {}
                entries.append({"name": name, "content": put(self.content(file)), **mode, **before})
        return entries

    def content(self, file: str) -> Iterator[bytes]:
        with open(file, "rb") as opened:
            yield from in_stream(iter(lambda: opened.read(CHUNK_BYTES), b""), self._secrets, self._found, self._shapes)

    def _names_under(self, path: str, name: str = "") -> Iterator[str]:
        """In a fixed order, all that is not a folder, and the folders that are empty. Links are not followed."""
        here = joined(path, name)
        if not os.path.isdir(here) or (name and os.path.islink(here)) or not (listed := sorted(os.listdir(here))):
            yield name
            return
        for entry in listed:
            if entry != ".git" and os.path.realpath(os.path.join(here, entry)) != self._store:
                yield from self._names_under(path, f"{name}/{entry}" if name else entry)

    def split(self, given: str) -> tuple[str, list[str]]:
        """Split a path into a folder that the user works in, to which links may lead, and the parts below that."""
        path, environment = self._session.caller.absolute(given), self._session.environment
        trusted = (self._session.caller.absolute("."), environment.get("PWD", "/"), tempfile.gettempdir(), "/tmp", "/")
        base = max((folder for folder in trusted if f"{path}/".startswith(f"{folder.rstrip('/')}/")), key=len)
        return base, [part for part in path.removeprefix(base).split("/") if part]


def joined(path: str, name: str) -> str:
    return os.path.join(path, name) if name else path


def digest_of(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()
