"""Putting the files of a repository that we have made through git's filters, as a checkout does."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections import defaultdict
from typing import TYPE_CHECKING

from activegraph_cli.snapshots.git import GitError

if TYPE_CHECKING:
    from activegraph_cli.snapshots.git import Git

_FILTERING_S = 3600
_LFS_POINTER = re.compile(rb"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)
_MAX_POINTER_BYTES = 1024
_SETTLED_S = 2


def apply_filters(git: Git, source: Git, paths: list[str]) -> list[str]:
    """Filter these files, which are as the index has them. Returns those that have a filter and stay as they were.

    The filters are those that are set up for the `source`, but they run only in the new repository.
    """
    settings: dict[str, dict[str, str]] = defaultdict(dict)
    for item in source.items("config", "-z", "--get-regexp", r"^filter\."):
        key, has_value, value = item.partition("\n")
        settings[key.removeprefix("filter.").rpartition(".")[0]][key] = value if has_value else "true"
    unfiltered = []
    for driver, own in _by_driver(git, paths).items() if settings else ():
        if driver in settings:
            # LFS would download what it lacks.
            ready = _with_lfs_contents(git, source, own) if driver == "lfs" else own
            done = ready if _filter(git, driver, settings[driver], ready) else []
            unfiltered += sorted(set(own).difference(done))
    return unfiltered


def _by_driver(git: Git, paths: list[str]) -> dict[str, list[str]]:
    listed = b"".join(os.fsencode(path) + b"\0" for path in paths)
    fields = os.fsdecode(git.run("check-attr", "-z", "--stdin", "filter", stdin=listed)).split("\0")[:-1]
    found = defaultdict(list)
    for path, driver in zip(fields[::3], fields[2::3], strict=True):
        if driver != "unspecified" and not os.path.islink(file := f"{git.folder}/{path}") and os.path.isfile(file):
            found[driver].append(path)
    return found


def _with_lfs_contents(git: Git, source: Git, paths: list[str]) -> list[str]:
    """Copy the contents that these files point to, and return those for which the source has one."""
    common = os.path.join(source.folder, source.line("rev-parse", "--git-common-dir"))
    storage, ready = os.path.join(common, source.line("config", "lfs.storage") or "lfs"), []
    for path in paths:
        with open(f"{git.folder}/{path}", "rb") as file:
            pointer = _LFS_POINTER.search(file.read(_MAX_POINTER_BYTES))
        if not pointer:
            continue
        name = pointer[1].decode()
        place = f"objects/{name[:2]}/{name[2:4]}/{name}"
        theirs, ours = f"{storage}/{place}", f"{git.folder}/.git/lfs/{place}"
        if os.path.isfile(theirs):
            if not (os.path.isfile(ours) and os.path.getsize(ours) == os.path.getsize(theirs)):
                os.makedirs(os.path.dirname(ours), exist_ok=True)
                shutil.copyfile(theirs, ours)
            ready.append(path)
    return ready


def _filter(git: Git, driver: str, settings: dict[str, str], paths: list[str]) -> bool:
    """Whether the filter works here. One that needs a key from the other repository does not, and is not set up."""
    required = settings | {f"filter.{driver}.required": "true"}
    options = [word for key, value in required.items() for word in ("-c", f"{key}={value}")]
    for path in paths:  # git would take them for checked out
        os.unlink(f"{git.folder}/{path}")
    try:
        git.on_paths(*options, "checkout-index", "--force", "--index", paths=paths, timeout_s=_FILTERING_S)
        # Git does not trust the index about a file that is as new as it, and a snapshot compares without filters.
        earlier = time.time() - _SETTLED_S
        for path in paths:
            os.utime(f"{git.folder}/{path}", (earlier, earlier))
        git.run(*options, "update-index", "-q", "--refresh", timeout_s=_FILTERING_S)
    except GitError:
        git.on_paths(*git.without_filters, "checkout-index", "--force", "--index", paths=paths, timeout_s=_FILTERING_S)
        return False
    for key, value in settings.items():
        git.run("config", "--", key, value)
    return True
