"""The store's folder: the names of its files, who may use it, and how to add and remove a file safely."""

from __future__ import annotations

import fcntl
import os
import sys

from activegraph_cli.errors import StorageError, UnauthorizedError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

DEFAULT_FOLDER = ".activegraph"
IGNORE_FILE = ".gitignore"
CATALOG = "ag-catalog.db"
PROJECTION = "ag-proj.db"
ACCESS_LOG = "ag-access.log"
MANIFEST = "ag-backup.json"
INCOMING = "ag-incoming"
ORPHANS = "ag-orphans"
FETCHED = "ag-fetched"
# Scratch files, each named PREFIX RUN-NAME.tmp: the databases of attempts, and the outboxes of firings.
ATTEMPT_PREFIX, OUTBOX_PREFIX = "ag-attempt-", "ag-firing-"
# Beside an attempt's database: the file that says why its script was stopped, and the one that `exec` keeps locked.
STOP_SUFFIX, LIFELINE_SUFFIX = "-stop", "-exec"
# And the one that names the functions which its script has made steps.
DECLARED_SUFFIX = "-steps"
SIDE_SUFFIXES = ("-wal", "-shm", "-journal")
# SQLite's locks and shared memory do not work on the first kind, and may not on the second.
REFUSED_FILE_SYSTEMS = ("9p", "drvfs")
NETWORK_FILE_SYSTEMS = ("nfs", "nfs4", "cifs", "smb3", "smbfs")


def segment_name(seg_id: int) -> str:
    return f"seg-{seg_id:06d}.db"


def segment_number(name: str) -> int | None:
    digits = name.removeprefix("seg-").removesuffix(".db")
    return int(digits) if digits.isdecimal() and segment_name(int(digits)) == name else None


def recorded_path(folder: str, seg_id: int) -> str:
    """The value for `segments.path`. The Bash port finds a segment by it, while we use the file's name."""
    return os.fsencode(os.path.join(folder, segment_name(seg_id))).decode(errors="replace")


def attempt_path(folder: str, run_id: str, name: str) -> str:
    return os.path.join(folder, f"{ATTEMPT_PREFIX}{run_id}-{name}.tmp")


def attempt_at(path: str) -> tuple[str, str, str] | None:
    """What `attempt_path` was given, if this is an attempt's database or its lifeline."""
    folder, name = os.path.split(path.removesuffix(LIFELINE_SUFFIX))
    if not (name.startswith(ATTEMPT_PREFIX) and name.endswith(".tmp")):
        return None
    run_id, _, attempt_name = name.removeprefix(ATTEMPT_PREFIX).removesuffix(".tmp").rpartition("-")
    return (folder, run_id, attempt_name) if run_id and attempt_name.isalnum() else None


def remove_attempt(path: str) -> None:
    remove_database(path)
    remove(path + STOP_SUFFIX)
    remove(path + DECLARED_SUFFIX)
    remove(path + LIFELINE_SUFFIX)


def outbox_path(folder: str, run_id: str, name: object) -> str:
    return os.path.join(folder, f"{OUTBOX_PREFIX}{run_id}-{name}.tmp")


def remove_scratch_files(
    folder: str, of_run: Callable[[str], bool], prefixes: tuple[str, ...] = (OUTBOX_PREFIX, ATTEMPT_PREFIX)
) -> None:
    """Remove what a killed process left. A body or a script that outlived it then finds that its work has ended."""
    for name in sorted(os.listdir(folder)):  # a database goes before its side files
        if name.startswith(prefixes) and of_run("-".join(name.split("-")[2:4])):
            remove(os.path.join(folder, name))


def inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def holds_store(folder: str) -> bool:
    """Whether the folder has a store. A swap may be moving the catalog out of `ag-incoming`, so look twice."""
    if any(inode(os.path.join(folder, place, CATALOG)) is not None for place in ("", INCOMING, "")):
        return True
    if os.path.isdir(folder):
        _check_owner(folder, os.stat(folder))
    return False


def admit(folder: str, warn: Callable[[str], None]) -> None:
    """Refuse a folder that is not ours or cannot hold a store, and keep other users and git out of it."""
    status = os.stat(folder)
    _check_owner(folder, status)
    # Only file systems without a block device can be remote, which spares most calls the mount table.
    kind = file_system(status.st_dev) if os.major(status.st_dev) == 0 else None
    if kind in REFUSED_FILE_SYSTEMS:
        raise StorageError(f"cannot open {folder}: {kind} mounts lack the locks a store needs", hint="use a local disk")
    if kind in NETWORK_FILE_SYSTEMS:
        warn(f"{folder} is on {kind}; a store is only safe there if a single machine uses it")
    if status.st_mode & 0o077 and os.access(folder, os.W_OK):
        os.chmod(folder, status.st_mode & 0o700)
    # A folder of any other name, or one that a link leads to, may hold the user's own files too.
    if os.path.basename(folder) == DEFAULT_FOLDER and not os.path.islink(folder):
        _hide_from_git(folder)


def _hide_from_git(folder: str) -> None:
    """Write the ignore file, unless there is one. An empty one is what a kill or a full disk leaves."""
    path = os.path.join(folder, IGNORE_FILE)
    try:
        if not (os.path.lexists(path) and os.lstat(path).st_size):
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(b"# Made by active-graph, since a store holds all that its runs have seen.\n*\n")
    except OSError:
        pass  # a store on a full or read-only disk can still be read


def _check_owner(folder: str, status: os.stat_result) -> None:
    if status.st_uid != os.geteuid():
        raise UnauthorizedError(f"{folder} belongs to another user (uid {status.st_uid})")


def file_system(device: int, mount_table: str = "/proc/self/mountinfo") -> str | None:
    """The type of the file system on a device, where the OS lists it as proc(5) describes."""
    wanted = f"{os.major(device)}:{os.minor(device)}".encode()
    try:
        with open(mount_table, "rb") as mounts:
            for mount in mounts:
                if mount.split(b" ", 3)[2] == wanted:
                    return mount.partition(b" - ")[2].split()[0].decode()
    except OSError:
        pass
    return None


def create_empty(path: str) -> None:
    """Create a file that only its owner can read.

    SQLite would let all read it, and copies its mode to the side files.
    """
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


def remove(path: str) -> None:
    try:  # noqa: SIM105 - importing contextlib costs start-up time
        os.unlink(path)
    except FileNotFoundError:
        pass


def remove_side_files(path: str) -> None:
    for suffix in SIDE_SUFFIXES:
        remove(path + suffix)


def remove_database(path: str) -> None:
    """Remove a database, and then its side files.

    In this order, a process that still managed to open the file has only side files that are about to be removed too.
    """
    remove(path)
    remove_side_files(path)


def sync(path: str) -> None:
    """Flush a folder, or a file that SQLite does not have open in this process."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def flush(descriptor: int, data_only: bool = False) -> None:
    if sys.platform == "darwin":
        try:  # there a plain fsync stops at the drive's cache
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError:  # a network share may not have it
            os.fsync(descriptor)
    else:
        (os.fdatasync if data_only else os.fsync)(descriptor)


def sync_wal(path: str) -> None:
    """Flush a database's commits. SQLite has no lock on the WAL that closing this descriptor could drop."""
    try:
        descriptor = os.open(path + "-wal", os.O_RDONLY)
    except FileNotFoundError:
        return  # a checkpoint has flushed them
    try:
        flush(descriptor, data_only=True)
    finally:
        os.close(descriptor)


def publish(temporary: str, path: str) -> None:
    sync(temporary)
    os.replace(temporary, path)
    sync(os.path.dirname(path))
