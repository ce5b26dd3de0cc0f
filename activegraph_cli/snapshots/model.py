"""What a snapshot is made of, and its stored form.

A snapshot lists what has changed since the one before it, which is its parent. The first lists what differs from a
commit, its base, or without one every file. A snapshot is stored as a content, and its id is that content's name.
Reading one checks all of it, since it may have come from a recording.
"""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

# Kinds of version. The others are modes, as 644, 755, 600 and 700.
LINK, LEFT_OUT = "link", "left out"
# Kinds of entry. At one seq they are in the order of the alphabet.
END_OF_ATTEMPT, STEP, TURN = "end", "step", "turn"
_KINDS = ("644", "755", "600", "700", LINK, LEFT_OUT)
_NAME, _COMMIT = re.compile("[0-9a-f]{32}"), re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
# Some file systems take these for `.git` too.
_GIT_FOLDER = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.I | re.S)
_UNSEEN_CHARS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_MAX_PATH_CHARS = 4096
_MAX_NAMED = 5


class Version(NamedTuple):
    """A file at one time. `content` names its bytes, in which the secrets that `secrets` names are markers.

    One that is left out has the `reason`, and in the place of a content its size and time.
    """

    kind: str
    content: str
    secrets: tuple[str, ...] = ()
    reason: str = ""

    @property
    def is_executable(self) -> bool:
        return self.kind[0] == "7"


class Change(NamedTuple):
    """Two versions of a file. None means that there is no such file."""

    before: Version | None
    after: Version | None


class Snapshot(NamedTuple):
    """`size` counts the bytes that it and those before it have added."""

    parent: str
    base: str
    size: int
    changes: dict[str, Change]

    def stored(self) -> bytes:
        return json.dumps(self._asdict(), separators=(",", ":"), sort_keys=True).encode()

    @classmethod
    def read(cls, data: bytes) -> Snapshot:
        """Raises ValueError if this is none."""
        try:
            fields = json.loads(data)
            changes = {path: Change(*map(_version, pair)) for path, pair in fields["changes"].items()}
            snapshot = cls(
                _fitting(_NAME, fields["parent"]), _fitting(_COMMIT, fields["base"]), fields["size"], changes
            )
        except (KeyError, TypeError, AttributeError, RecursionError):
            raise ValueError("it is no snapshot") from None
        if type(snapshot.size) is not int:
            raise ValueError("its size is no number")
        for path, change in changes.items():
            # The `.git` of a nested repository is named, and never written.
            _require_safe(path if any(map(is_kept, change)) else path.removesuffix("/.git"))
        return snapshot

    def contents(self) -> set[str]:
        """The names of the files' contents."""
        return {
            version.content for change in self.changes.values() for version in change if version and is_kept(version)
        }


class Entry(NamedTuple):
    """Says that a run took a snapshot at a seq, or else has the `fault` that kept it from that.

    `root` is the folder, and `start` the script's working folder. Neither goes into a recording. In a repository,
    `head` and `branch` are git's at that time, and `staged` the paths that were added for the next commit.
    `nth` orders the entries of one kind at one seq.
    """

    seq: int
    kind: str
    snapshot: str = ""
    fault: str = ""
    root: str = ""
    start: str = ""
    is_repository: bool = False
    head: str = ""
    branch: str = ""
    staged: tuple[str, ...] = ()
    nth: int = 0

    def stored(self) -> str:
        return json.dumps({name: value for name, value in self._asdict().items() if value}, separators=(",", ":"))

    @classmethod
    def read(cls, text: str) -> Entry:
        """Raises ValueError if this is none."""
        try:
            fields = json.loads(text)
            entry = cls(**fields | {"staged": tuple(fields.get("staged", ()))})
        except (TypeError, AttributeError, RecursionError):
            raise ValueError("it is no entry") from None
        if list(map(type, entry)) != list(map(type, cls(0, ""))) or entry.kind not in (END_OF_ATTEMPT, STEP, TURN):
            raise ValueError("it is no entry")
        if "\0" in entry.branch or not (entry.snapshot or entry.fault):
            raise ValueError("it is no entry")
        _fitting(_NAME, entry.snapshot)
        _fitting(_COMMIT, entry.head)
        for path in entry.staged:
            _require_safe(path)
        return entry


def is_commit(name: str) -> bool:
    """Whether it is a commit's whole id, which is longer than a snapshot's."""
    return bool(_COMMIT.fullmatch(name))


def is_kept(version: Version | None) -> bool:
    """Whether there is such a file, and the store has its content."""
    return version is not None and version.kind != LEFT_OUT


def is_left_out(version: Version | None) -> bool:
    return version is not None and version.kind == LEFT_OUT


def are_same(one: Version | None, other: Version | None) -> bool:
    """Whether git would call two versions the same. It does not say who may read a file."""
    if one is None or other is None:
        return one is other
    return (one.content, one.kind == LINK, one.is_executable) == (
        other.content,
        other.kind == LINK,
        other.is_executable,
    )


def is_safe(path: str) -> bool:
    """Whether a path stays within its folder, and outside any `.git`."""
    parts = path.split("/")
    if len(path) > _MAX_PATH_CHARS or "\0" in path or not {"", ".", ".."}.isdisjoint(parts):
        return False
    try:
        path.encode(errors="surrogateescape")
    except UnicodeError:
        return False
    return not any(_GIT_FOLDER.fullmatch(_UNSEEN_CHARS.sub("", part)) for part in parts)


def shown(path: str) -> str:
    """A path for a message or a diff. One with a line end or with bytes that are no text is quoted."""
    return path if path.isprintable() else repr(path.encode(errors="surrogateescape"))[1:]


def named(texts: list[str]) -> str:
    """The first few of a list, for a message."""
    more = f" and {len(texts) - _MAX_NAMED:,} more" if len(texts) > _MAX_NAMED else ""
    return ", ".join(map(shown, texts[:_MAX_NAMED])) + more


def _require_safe(path: object) -> None:
    if not (isinstance(path, str) and is_safe(path)):
        raise ValueError(f"the path {ascii(path)[:200]} leads out of the folder, or into .git")


def _fitting(pattern: re.Pattern[str], text: object) -> str:
    if not isinstance(text, str) or (text and not pattern.fullmatch(text)):
        raise ValueError("it has a malformed id")
    return text


def _version(fields: Any) -> Version | None:
    if fields is None:
        return None
    kind, content, secrets, reason = fields
    if kind not in _KINDS or not all(
        isinstance(text, str) and text.isprintable() for text in (content, reason, *secrets)
    ):
        raise ValueError("it has a malformed file")
    return Version(kind, content if kind == LEFT_OUT else _fitting(_NAME, content or None), tuple(secrets), reason)
