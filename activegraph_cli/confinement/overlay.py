"""A view of some folders, each at its own path, whose changes are thrown away."""

from __future__ import annotations

import errno
import os
import re
import stat
import struct
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from activegraph_cli.confinement import kernel
from activegraph_cli.confinement.copy import copy_file, copy_status
from activegraph_cli.confinement.places import is_within, parents_of

if TYPE_CHECKING:
    from collections.abc import Sequence

    from activegraph_cli.confinement.places import Places

_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_AT_FDCWD, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = -100, 0x8000, 1
# Where an overlay may keep its notes, with the option for that. Only the first lets it move a folder.
_NOTES = {"trusted": "redirect_dir=on", "user": "userxattr"}
# Beside a mount, files are copied into memory. Outside the working folder a larger one is read-only instead.
_MAX_BYTES_AROUND = 8 << 20


def mount_view(places: Places, area: str, kept: Sequence[str]) -> None:
    """In a new mount namespace, cover the places. Their changes go into `area`, except those under `kept`."""
    _mount("none", "/", "", _MS_REC | _MS_SLAVE)
    mounts = _mount_points()
    # The one that holds the area comes last, since covering it hides the other views.
    folders = sorted(places.outermost, key=lambda folder: is_within(area, folder))
    os.mkdir(memory := os.path.join(area, "memory"))
    _mount("tmpfs", memory, "tmpfs", 0, "mode=700")
    # Memory needs no tidying, and may lie within a place. But before 6.6, Linux lets only root keep notes there.
    area = memory if _option_for(memory) or is_within(area, folders[-1]) else area
    if not (option := _option_for(area)):
        raise OSError(errno.ENOTSUP, "no file system here can hold an overlay's changes")
    layers = _Layers(area, mounts, option, places.folder)
    views = {folder: os.path.join(area, f"view-{number}") for number, folder in enumerate(folders)}
    for folder, view in views.items():
        os.mkdir(view)
        layers.cover(folder, view)
        for path in kept:
            if is_within(path, folder):
                _mount(path, view + path.removeprefix(folder), "", _MS_BIND)
    for folder, view in views.items():
        _mount(view, folder, "", _MS_BIND | _MS_REC)


def has_other_owners(places: Places) -> bool:
    """Whether the places show signs of being shared. An ordinary user's overlay cannot change other owners' files."""
    own = (os.geteuid(), os.getegid())
    if own[0] == 0:
        return False
    # Nor can it change anything below another owner's folder.
    for path in (places.folder, *parents_of(places.folder)):
        if any(path != top and is_within(path, top) for top in places.work_trees):
            if ((status := os.stat(path)).st_uid, status.st_gid) != own:
                return True
    return any(_is_shared(folder, own) for folder in {places.folder, *places.work_trees, *places.of_git})


def _is_shared(folder: str, own: tuple[int, int]) -> bool:
    if os.stat(folder).st_mode & stat.S_ISVTX:
        return False
    for name in [".", *os.listdir(folder)]:
        with suppress(FileNotFoundError):
            status = os.lstat(path := os.path.join(folder, name))
            if (status.st_uid, status.st_gid) != own and not stat.S_ISLNK(status.st_mode) and os.access(path, os.W_OK):
                return True
    return False


def can_move_folders(area: str) -> bool:
    """Whether this user's overlay can by itself."""
    return _option_for(area) == _NOTES["trusted"]


def make_movable(path: str) -> None:
    """Rebuild a folder of an ordinary user's overlay among its changes. Until then, moving it fails with EXDEV."""
    spare = os.path.join(os.path.dirname(path), f".moving-{os.urandom(6).hex()}")
    _move(path, spare)
    os.rename(spare, path)


def _move(source: str, target: str) -> None:
    try:
        os.rename(source, target)
    except OSError as cause:
        if cause.errno != errno.EXDEV:
            raise
        status = os.lstat(source)
        os.mkdir(target)
        os.chmod(source, 0o700)
        for name in os.listdir(source):
            _move(os.path.join(source, name), os.path.join(target, name))
        copy_status(status, target)
        os.rmdir(source)


class _Layers:
    """The overlays of one view. An overlay shows one file system, so each mount within the folder needs another."""

    def __init__(self, area: str, mounts: set[str], option: str, working_folder: str) -> None:
        self._working_folder = working_folder
        self._names = (os.path.join(area, str(number)) for number in count())
        self._mounts = mounts
        self._option = option

    def cover(self, source: str, target: str) -> None:
        below = {path for path in self._mounts if path != source and is_within(path, source)}
        inner = [path for path in below if not any(path != other and is_within(path, other) for other in below)]
        try:
            _overlay(source, target, next(self._names), self._option)
        except OSError:
            if not inner:
                raise
            # In a user namespace, Linux refuses an overlay that would uncover what lies beneath a mount.
            inner = self._copy_top_level(source, target)
        for path in filter(os.path.lexists, inner):
            self._cover_inner(path, target + path.removeprefix(source))

    def _cover_inner(self, source: str, target: str) -> None:
        try:
            if os.path.isdir(source):
                self.cover(source, target)
                return
            if os.path.isfile(source) and self._is_to_be_copied(source):
                copy_file(source, copy := next(self._names), os.stat(source))
                _mount(copy, target, "", _MS_BIND)
                return
        except OSError:
            # It cannot be read, or its file system takes no overlay. Another kind can still copy the working folder.
            if is_within(self._working_folder, source):
                raise
        _mount(source, target, "", _MS_BIND | _MS_REC)
        attributes = struct.pack("4Q", _MOUNT_ATTR_RDONLY, 0, 0, 0)
        kernel.call("mount_setattr", _AT_FDCWD, os.fsencode(target), _AT_RECURSIVE, attributes, len(attributes))

    def _is_to_be_copied(self, file: str) -> bool:
        return is_within(file, self._working_folder) or os.path.getsize(file) <= _MAX_BYTES_AROUND

    def _copy_top_level(self, source: str, target: str) -> list[str]:
        """Copy the files of a folder, and return its other entries, for each of which there is now a mount point."""
        os.mkdir(top := next(self._names))
        others = []
        for name in os.listdir(source):
            path, copy = os.path.join(source, name), os.path.join(top, name)
            with suppress(FileNotFoundError):
                status = os.lstat(path)
                if stat.S_ISLNK(status.st_mode):
                    os.symlink(os.readlink(path), copy)
                elif stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK) and self._is_to_be_copied(path):
                    copy_file(path, copy, status)
                else:
                    os.mkdir(copy) if stat.S_ISDIR(status.st_mode) else os.mknod(copy)
                    others.append(path)
        copy_status(os.stat(source), top)
        _mount(top, target, "", _MS_BIND)
        return others


def _overlay(source: str, target: str, layer: str, option: str) -> None:
    upper, work = os.path.join(layer, "upper"), os.path.join(layer, "work")
    os.makedirs(upper)
    os.mkdir(work)
    copy_status(os.stat(source), upper)
    # Descriptors stand for the paths, in which a comma or a colon would have a meaning.
    held = [os.open(path, os.O_PATH) for path in (source, upper, work)]
    try:
        layers = "lowerdir=/proc/self/fd/{},upperdir=/proc/self/fd/{},workdir=/proc/self/fd/{}".format(*held)
        # Without `volatile`, its end would wait until the whole disk is synced.
        _mount("overlay", target, "overlay", 0, f"{layers},{option},volatile")
    finally:
        for descriptor in held:
            os.close(descriptor)
    with suppress(OSError):  # it is made with no rights at all, and has to be removed even after a kill
        os.chmod(os.path.join(work, "work"), 0o700)


def _option_for(area: str) -> str:
    for prefix, option in _NOTES.items():
        with suppress(OSError):
            os.setxattr(area, f"{prefix}.active-graph", b"")
            return option
    return ""


def _mount_points() -> set[str]:
    with open("/proc/self/mountinfo", "rb") as file:
        spelled = [line.split(b" ")[4] for line in file]
    return {os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path)) for path in spelled}


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    kernel.call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode() or None)
