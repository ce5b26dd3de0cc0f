"""Writing the files of a snapshot into a folder."""

from __future__ import annotations

import os
import shutil
from typing import TYPE_CHECKING

from activegraph_cli.snapshots.disk import REPOSITORY, Disk, stamp_of
from activegraph_cli.snapshots.model import are_same, is_kept, named, shown

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from activegraph_cli.snapshots.kept import Kept
    from activegraph_cli.snapshots.model import Version


class Restoring:
    """Writes only the files that differ. `written` names those, and `missing` says why each other one could not be.

    `originals` are folders in which the run has worked. They may still have a file's secrets, or one that was left out.
    """

    def __init__(self, kept: Kept, disk: Disk, originals: Sequence[Disk] = ()) -> None:
        self.written: list[str] = []
        self.missing: dict[str, str] = {}
        self._kept = kept
        self._disk = disk
        self._sources = [disk, *originals]

    def write(self, versions: Mapping[str, Version | None], instead: Mapping[str, bytes] | None = None) -> None:
        """`instead` has, for some paths, other bytes than the version's own."""
        # Removals come first, since a file may have given way to a folder.
        for path in sorted(versions, key=lambda path: (versions[path] is not None, path)):
            try:
                if not path.endswith("/.git") and are_same(self._disk.look(path)[0], versions[path]):
                    continue
                if why_not := self._write(path, versions[path], (instead or {}).get(path)):
                    self.missing[path] = why_not
                else:
                    self.written.append(path)
            except OSError as cause:
                self.missing[path] = f"it cannot be written ({cause.strerror})"

    def described(self) -> dict[str, object]:
        missing = {shown(path): why for path, why in self.missing.items()}
        return {"written": sorted(map(shown, self.written)), "missing": missing}

    def complaints(self) -> Iterator[str]:
        for reason in dict.fromkeys(self.missing.values()):
            paths = [path for path, why in self.missing.items() if why == reason]
            yield f"not as the run had it, since {reason}: {named(paths)}"

    def _write(self, path: str, version: Version | None, data: bytes | None) -> str:
        """Returns why the file cannot be had, if it cannot."""
        if path.endswith("/.git"):
            return REPOSITORY if version and not os.path.lexists(f"{self._disk.root}/{path}") else ""
        if version is None:
            self._disk.remove(path)
            return ""
        if not is_kept(version):
            return "" if self._copy(path, version) else f"it was left out ({version.reason})"
        stored = self._kept.content(version.content) if data is None else data
        others = [source.bytes_at(path) for source in self._sources] if version.secrets else []
        for source in self._sources:
            if (data := source.secrets.given_back(stored, version.secrets, others)) is not None:
                self._disk.write(path, version.kind, data)
                return ""
        return f"the store holds no secrets, and no variable has {named(list(version.secrets))}"

    def _copy(self, path: str, version: Version) -> bool:
        """Take a file that was left out from a folder in which it has not changed since."""
        for source in self._sources:
            if (status := source.status(path)) and stamp_of(status) == version.content:
                if source is not self._disk:
                    self._disk.write(path, "600", b"")
                    shutil.copy2(f"{source.root}/{path}", f"{self._disk.root}/{path}")
                return True
        return False
