"""A check of the machine and the store that changes nothing, and works however broken they are."""

from __future__ import annotations

import hashlib
import os
import socket
import stat
import sys

from activegraph_cli import __version__
from activegraph_cli.confinement.ladder import best_kind
from activegraph_cli.db import driver, layout
from activegraph_cli.db.driver import sqlite
from activegraph_cli.errors import UNREADABLE, Error, as_error, require_extra
from activegraph_cli.log.sqlite import archived
from activegraph_cli.log.sqlite.files import LOCAL, Files
from activegraph_cli.log.sqlite.fingerprint import check_version

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from activegraph_cli.settings import Settings

_SHA256_OF_NOTHING = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"


def examine(folder: str, settings: Settings) -> dict[str, Any]:
    nearest = folder
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    status, exists = os.stat(nearest), nearest == folder
    file_system = layout.file_system(status.st_dev)
    folder_problem = _folder_problem(nearest, status, exists)
    fs_ok = file_system not in layout.REFUSED_FILE_SYSTEMS
    hash_ok = hashlib.sha256().hexdigest() == _SHA256_OF_NOTHING
    has_store = os.path.lexists(os.path.join(folder, layout.CATALOG))
    checks = {
        folder_problem: folder_problem is None,
        f"a store cannot live on {file_system}": fs_ok,
        "SHA-256 gives wrong results": hash_ok,
        driver.FAULT: not driver.FAULT,
    }
    problems = [problem for problem, passed in checks.items() if not passed]
    if has_store and not problems:
        problems += _store_problems(folder, settings)
    elif exists and not problems and layout.holds_store(folder):
        problems.append(f"a restore or backup into {folder} was cut short; `active-graph init` finishes it")
    elif exists and not problems and any(name.startswith("seg-") for name in os.listdir(folder)):
        problems.append(f"{folder} holds segments, and no {layout.CATALOG}")
    return {
        "ok": not problems,
        "sqlite": {"found": True, "version": sqlite.sqlite_version, "driver": driver.name},
        "dir": folder,
        "dir_mode": f"{stat.S_IMODE(status.st_mode):o}" if exists else None,
        "dir_ok": folder_problem is None,
        "fs": file_system or "unknown",
        "fs_ok": fs_ok,
        "file_hash": "sha256",
        "hash_ok": hash_ok,
        "serve_ok": hasattr(socket, "AF_UNIX"),
        "confinement": best_kind(),
        "chain": int(settings.chain),
        "readers": settings.readers,
        "version": __version__,
        "python": sys.version.split()[0],
        "store": has_store,
        "problems": problems,
    }


def _folder_problem(path: str, status: os.stat_result, is_the_folder: bool) -> str | None:
    if not stat.S_ISDIR(status.st_mode):
        return f"{path} is not a folder"
    if is_the_folder and status.st_uid != os.geteuid():
        return f"{path} belongs to another user (uid {status.st_uid})"
    return None if os.access(path, os.W_OK | os.X_OK) else f"{path} is not writable"


def _store_problems(folder: str, settings: Settings) -> list[str]:
    try:
        files = Files(folder, settings, mend=False)
    except (Error, OSError) as cause:
        return [as_error(cause).message]
    except UNREADABLE as cause:
        return [f"the store in {folder} is damaged: {cause!r}"]
    problems = []
    try:
        for seg_id, state in files.catalog.rows("SELECT seg_id, state FROM segments"):
            if state in (*LOCAL, "quarantined"):
                try:
                    check_version(files.segment(seg_id))
                except Error as error:
                    problems.append(error.message)
            elif state == "archived" and (problem := _archive_problem(files, seg_id)) and problem not in problems:
                problems.append(problem)
    finally:
        files.close()
    return problems


def _archive_problem(files: Files, seg_id: int) -> str | None:
    """Why an archived segment could not be read from here, or None.

    The server is not asked: `verify-files` does that.
    """
    try:
        archived.object_of(files.catalog, seg_id, files.file_hash(seg_id))
        require_extra("s3", "boto3")
    except Error as error:
        return f"archived runs cannot be read: {error.message}"
    return None
