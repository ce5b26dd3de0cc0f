"""Running a command that is killed, or meets a full disk, at its nth step that changes the disk."""

import errno
import os
import resource
import signal

from activegraph_cli.db.database import Database

_UNREACHED = 99
_CHANGES = ("COMMIT", "VACUUM", "PRAGMA wal_checkpoint", "PRAGMA journal_mode = WAL")
_NEED_ROOM = ("mkdir", "rename", "replace")


def _arm(fault, step):
    steps = [0]

    def wrap(owner, name, counts=lambda *_: True):
        original = getattr(owner, name)

        def wrapped(*args, **options):
            if counts(*args):
                steps[0] += 1
                if steps[0] == step and fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                if steps[0] == step:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # from now on every write fails
                if steps[0] >= step and name in _NEED_ROOM:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), args[0])
            return original(*args, **options)

        setattr(owner, name, wrapped)

    for name in (*_NEED_ROOM, "chmod", "rmdir"):
        wrap(os, name)
    wrap(os, "unlink", os.path.exists)
    wrap(os, "fsync", lambda _: fault == "kill" or steps[0] < step)
    wrap(Database, "run", lambda _, sql, *__: sql.startswith(_CHANGES))
    wrap(Database, "value", lambda _, sql, *__: sql.startswith(_CHANGES))
    wrap(Database, "has_changed")
    wrap(Database, "overwrite_with")
    return steps


def interrupted(fault, step, command):
    """The exit status, or None if the command has fewer steps. `command` runs in a child process."""
    if not (pid := os.fork()):
        status = 1
        try:
            steps = _arm(fault, step)
            status = command().status
            status = _UNREACHED if steps[0] < step and status == 0 else status
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None if status == _UNREACHED else status
