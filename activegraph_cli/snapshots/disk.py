"""Reading and writing the files below one folder, and never through a link."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.db import scratch
from activegraph_cli.log.values import name_of
from activegraph_cli.snapshots.model import LEFT_OUT, LINK, Version
from activegraph_cli.snapshots.secrets import FileSecrets, is_for_secrets
from activegraph_cli.userfiles import dotenv

if TYPE_CHECKING:
    from activegraph_cli.session import Session

HOLDS_SECRETS, UNREADABLE, REPOSITORY = "it may hold secrets", "it cannot be read", "it is a nested repository's"
TOO_LARGE = "it is over AG_FILES_MAX_SIZE"


class Disk:
    """The files below `root`. One of more than `max_size` bytes is not read."""

    def __init__(self, root: str, secrets: FileSecrets, max_size: int) -> None:
        self.root = root
        self.secrets = secrets
        self.max_size = max_size

    def status(self, path: str) -> os.stat_result | None:
        """That of a file or a link, or None if there is neither."""
        try:
            status = os.lstat(f"{self.root}/{path}")
        except OSError:
            return None
        is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
        return status if is_file and not self._is_behind_a_link(path) else None

    def read(self, path: str, status: os.stat_result) -> bytes:
        """A file's bytes or a link's target, up to one byte more than the limit."""
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(os.fsencode(f"{self.root}/{path}"))
        with open(os.open(f"{self.root}/{path}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            data = file.read(status.st_size + 1 if status.st_size <= self.max_size else 0)
            return data + file.read(self.max_size + 1 - len(data)) if len(data) > status.st_size else data

    def bytes_at(self, path: str) -> bytes:
        """What `read` gives, or nothing if it cannot."""
        with suppress(OSError):
            if status := self.status(path):
                return self.read(path, status)
        return b""

    def look(self, path: str) -> tuple[Version | None, bytes]:
        """A file as a snapshot would have it, and the bytes that would be stored."""
        if not (status := self.status(path)):
            return None, b""
        if status.st_size > self.max_size:
            return left_out(TOO_LARGE, status), b""
        try:
            version, data = self.version_of(path, kind_of(status), self.read(path, status))
        except OSError:
            return left_out(UNREADABLE, status), b""
        return (left_out(version.reason, status) if version.reason else version), data

    def version_of(self, path: str, kind: str, data: bytes) -> tuple[Version, bytes]:
        if len(data) > self.max_size:
            return left_out(TOO_LARGE), b""
        if (kind != LINK and is_for_secrets(path)) or not (redacted := self.secrets.taken_out(data)):
            return left_out(HOLDS_SECRETS), b""
        return Version(kind, name_of(redacted[0]), redacted[1]), redacted[0]

    def write(self, path: str, kind: str, data: bytes) -> None:
        """Put a file in place, whole or not at all. It replaces a file, a link or an empty folder."""
        if self._is_behind_a_link(path):
            raise NotADirectoryError(errno.ENOTDIR, "a link is in the way")
        target, old = f"{self.root}/{path}", self.status(path)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        temporary = os.path.join(os.path.dirname(target), scratch.new_name())
        try:
            if kind == LINK:
                os.symlink(data.partition(b"\0")[0], os.fsencode(temporary))
            else:
                is_private = kind[1] == "0" or (old is not None and kind_of(old)[1] == "0")
                mode = (0o777 if kind[0] == "7" else 0o666) & (0o700 if is_private else 0o777)
                with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                    file.write(data)
            if not old and os.path.isdir(target):
                os.rmdir(target)
            os.replace(temporary, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary)

    def remove(self, path: str) -> None:
        """Remove a file or a link, and as git does the folders that are then empty, up to the working one."""
        if not self.status(path):
            return
        os.unlink(f"{self.root}/{path}")
        with suppress(OSError):
            while (path := os.path.dirname(path)) and not os.path.samefile(f"{self.root}/{path}", "."):
                os.rmdir(f"{self.root}/{path}")

    def _is_behind_a_link(self, path: str) -> bool:
        while path := os.path.dirname(path):
            if os.path.islink(f"{self.root}/{path}"):
                return True
        return False


def disk_for(session: Session, root: str) -> Disk:
    """A folder, with the secrets that a script there would have."""
    environment = session.variables
    for folder in (session.caller.working_folder(), root):
        if os.path.isfile(path := os.path.join(folder, ".env")):
            environment = dotenv.with_secrets(environment, path)
    return Disk(root, FileSecrets(environment), session.settings.files_max_size)


def kind_of(status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return LINK
    if status.st_mode & stat.S_IXUSR:
        return "755" if status.st_mode & 0o044 else "700"
    return "644" if status.st_mode & 0o044 else "600"


def left_out(reason: str, status: os.stat_result | None = None) -> Version:
    return Version(LEFT_OUT, stamp_of(status) if status else "", (), reason)


def stamp_of(status: os.stat_result) -> str:
    """What tells that a file which is left out has changed. A hash would let its secrets be guessed."""
    return f"{status.st_size} {status.st_mtime_ns}"
