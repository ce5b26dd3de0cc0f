"""Whether this process is one of several that a script has made of itself."""

from __future__ import annotations

import os
import sys

_FIRST_PID = os.getpid()
_has_forked = False


def _note_fork() -> None:
    global _has_forked
    _has_forked = True


os.register_at_fork(after_in_parent=_note_fork)


def is_child() -> bool:
    processes = sys.modules.get("multiprocessing.process")
    return os.getpid() != _FIRST_PID or bool(processes and processes.parent_process())


def has_children() -> bool:
    global _has_forked
    if _has_forked and hasattr(os, "waitid"):
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # this reaps none
        except ChildProcessError:
            _has_forked = False
    processes = sys.modules.get("multiprocessing.process")
    return _has_forked or bool(processes and processes.active_children())
