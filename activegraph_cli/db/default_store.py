"""Where the store is when nobody has named one."""

from __future__ import annotations

import os

from activegraph_cli.db.layout import DEFAULT_FOLDER


def default_store(here: str, home: str | None) -> str:
    """The nearest store from this folder up to the top of its git work tree, or else the place for a new one.

    A new one goes to the top, where every folder of the work tree finds it. Outside a work tree only `here` counts.
    """
    own = os.path.join(here, DEFAULT_FOLDER)
    if os.path.lexists(own) or not (folders := _up_to_the_top(here)):
        return own
    for folder in folders:
        if _is_ours(store := os.path.join(folder, DEFAULT_FOLDER)):
            return store
    return os.path.join(folders[-1], DEFAULT_FOLDER) if _may_get_a_store(folders[-1], home) else own


def top_of_work_tree(folder: str) -> str | None:
    """The top of the git work tree around a folder, if it is in one."""
    return next(reversed(_up_to_the_top(folder)), None)


def _up_to_the_top(folder: str) -> list[str]:
    """This folder and those above it in its work tree, or none. In a linked one or a submodule, .git is a file."""
    folders = [folder]
    while not os.path.lexists(os.path.join(folders[-1], ".git")):
        if (above := os.path.dirname(folders[-1])) == folders[-1]:
            return []
        folders.append(above)
    return folders


def _is_ours(store: str) -> bool:
    """A link counts only if it is ours too, since another user could point one at any store of ours."""
    try:
        return os.lstat(store).st_uid == os.stat(store).st_uid == os.geteuid() and os.path.isdir(store)
    except OSError:
        return False


def _may_get_a_store(top: str, home: str | None) -> bool:
    # A home whose dot files are in git holds unrelated projects, whose keys must not meet in one store.
    if home and os.path.realpath(home) == os.path.realpath(top):
        return False
    # In a folder such as /tmp, anyone could have left a .git.
    if os.lstat(os.path.join(top, ".git")).st_uid not in (os.stat(top).st_uid, os.geteuid()):
        return False
    return os.access(top, os.W_OK) and not os.path.lexists(os.path.join(top, DEFAULT_FOLDER))
