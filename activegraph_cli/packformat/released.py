"""The bundled packs as earlier releases had them, so that a run or a recording that names one by its hash still works.

`scripts/keep_released_packs.py` adds a release to the archive, in which each pack is a folder with its hash for a name.
"""

from __future__ import annotations

import os

ARCHIVE = os.path.join(os.path.dirname(__file__), "released.zip")


def released_files(content_hash: str) -> dict[str, bytes]:
    """A pack's files by path, or none if no release had that pack."""
    from zipfile import ZipFile

    with ZipFile(ARCHIVE) as archive:
        names = (name.partition("/") for name in archive.namelist())
        return {path: archive.read(f"{folder}/{path}") for folder, _, path in names if folder == content_hash}
