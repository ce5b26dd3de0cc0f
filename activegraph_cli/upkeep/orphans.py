"""Archived objects that no catalog names: a replaced store's, and those of a restore that was cut short.

They are listed in a file of the store's folder, since a restore has no catalog to write to. Erasure deletes them.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.log.sqlite import archived
from activegraph_cli.s3 import address
from activegraph_cli.s3.objects import Objects

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.log.sqlite.files import Files

# A restore holds this lock, since what it has uploaded looks like an orphan until its catalog is in place.
LOCK = "restore"


def note(folder: str, stems: Iterable[address.Address]) -> None:
    if text := "".join(f"\n{stem}\n" for stem in stems):
        with open(path := os.path.join(folder, layout.ORPHANS), "a", encoding="utf-8") as file:
            file.write(text)
        layout.sync(path)
        layout.sync(folder)


def erase(files: Files) -> None:
    if not os.path.exists(path := os.path.join(files.folder, layout.ORPHANS)):
        return
    with files.lock(LOCK), open(path, encoding="utf-8") as file:
        # A line that was cut short could be the start of other objects' names.
        listed = {address.parse(line.strip()) for line in file if archived.is_stem(line.strip())}
        for stem in listed - set(archived.stems(files.catalog).values()):
            Objects(files.settings.aws).erase(stem, lambda _: True)
        layout.remove(path)
