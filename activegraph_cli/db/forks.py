"""Making `fork` safe in a process that has threads and holds locks.

A child has only the thread that forked. Whatever another thread was in the middle of stays half done there, with its
locks held for ever. So a fork first waits until the other threads are out of SQLite and out of their imports.

A child also shares each open descriptor, and with it an `flock`. So it is cut off from those that are listed here.

Nothing of the parent's is closed. `db/connection.py`, `log/sqlite/lease.py` and `log/postgres/server.py` say what a
child does with its copies of the rest.
"""

from __future__ import annotations

import fcntl
import os
import sys
import time
from _thread import RLock, get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

# How long a fork waits for other threads to end their work, or their imports.
_WORK_WAIT_S = 30.0
_IMPORT_WAIT_S = 5.0
# The wait of a thread that forks in the middle of its own work, as a signal handler may. The others may be waiting
# for that work, and SQLite gives up after a second.
_INTERRUPTING_WAIT_S = 0.25
# How long new work is held up while a fork waits. It is brief, since the work in progress may depend on it.
_HOLD_WHILE_WAITING_S = 0.1
# How long it is held up once the fork goes ahead. This has an end too, since another library's hook may need a lock.
_HOLD_WHILE_FORKING_S = 5.0
_POLL_S = 0.0005

# The function through which each new module is imported, and a weak reference to the lock of each that is being
# imported. Both are private, so we do without them if they go.
_IMPORTLIB = vars(sys.modules["_frozen_importlib"])
_import: Callable[..., object] | None = _IMPORTLIB.get("_find_and_load")
_import_locks: dict[str, Callable[[], object]] = _IMPORTLIB.get("_module_locks", {})

# The work in progress, each with its thread.
_working: dict[object, int] = {}
# The threads that are about to fork, each with the time for which it holds up new work.
_forking: dict[int, float] = {}
# Imports that a fork has waited for in vain. A module's own code may run for as long as the program does.
_endless_imports: set[str] = set()
# The descriptors that no child is to have, each with the process that opened it.
_unshared: dict[int, int] = {}
_is_before_logging = False


def prepare_for_threads(environment: Mapping[str, str]) -> None:
    """Import `logging` now if PostgreSQL's driver will, perhaps in another thread, and put our hook before its own.

    If it is imported while a fork waits, only the second of its hooks runs, and prints a traceback. Its first takes a
    lock that imports need, so after that we would wait for them in vain. The hook that was registered last runs first.
    """
    global _is_before_logging
    if environment.get("AG_URL"):
        import logging  # noqa: F401
    if "logging" in sys.modules and not _is_before_logging:
        _is_before_logging = True
        os.register_at_fork(before=_wait_for_other_threads)


def begin(work: object) -> None:
    """Have forks wait for this work, until `end`. It first lets a fork pass, unless this thread is at work already."""
    thread = get_ident()
    if _forking:
        _let_forks_pass(thread)
    _working[work] = thread


def end(work: object) -> None:
    _working.pop(work, None)


def open_unshared(path: str, flags: int) -> int:
    """Open a file that is to be locked, so that no child keeps the lock alive. `close_unshared` closes it."""
    begin(opening := object())
    try:
        return unshared(os.open(path, flags, 0o600))
    finally:
        end(opening)


def unshared(descriptor: int) -> int:
    """Have each child cut off from a descriptor, until `close_unshared`."""
    _unshared[descriptor] = os.getpid()
    return descriptor


def close_unshared(descriptor: int) -> None:
    try:
        # Closing would not free the lock while a child has a copy, as one does that has not had its first turn yet.
        if _unshared.get(descriptor) == os.getpid():
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    except OSError:  # the file system has no locks
        pass
    finally:
        _unshared.pop(descriptor, None)
        os.close(descriptor)


def cut_off(descriptor: int) -> None:
    """Make a descriptor lead nowhere, so that it cannot write. It keeps its number, since its owner will close it."""
    nowhere = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nowhere, descriptor, inheritable=False)
    os.close(nowhere)


def _let_forks_pass(thread: int) -> None:
    if thread in _forking or thread in _working.values():
        return
    began = time.monotonic()
    while _forking:
        waited_s = time.monotonic() - began
        if waited_s > _HOLD_WHILE_FORKING_S:  # a signal may have cut a hook short
            _stop_holding_up(*_forking)
        elif waited_s > max(_forking.values(), default=0):
            return
        else:
            time.sleep(_POLL_S)


def _wait_for_other_threads() -> None:
    thread, began = get_ident(), time.monotonic()
    if _forking.get(thread) == _HOLD_WHILE_FORKING_S:  # it is registered twice, and has waited already
        return
    longest_s = _INTERRUPTING_WAIT_S if thread in _working.values() else _WORK_WAIT_S
    while (waited_s := time.monotonic() - began) < longest_s:
        if _are_others_idle():
            _hold_up(_HOLD_WHILE_FORKING_S)
            if _are_others_idle():  # one may have begun just before
                return
        _hold_up(_HOLD_WHILE_WAITING_S)
        if waited_s > _IMPORT_WAIT_S:
            _endless_imports.update(_imports_of_other_threads())
        time.sleep(_POLL_S)
    _hold_up(_HOLD_WHILE_FORKING_S)


def _are_others_idle() -> bool:
    return set(_working.values()) <= {get_ident()} and _imports_of_other_threads() <= _endless_imports


def _hold_up(seconds: float) -> None:
    _forking[get_ident()] = seconds
    _route_imports()


def _stop_holding_up(*threads: int) -> None:
    for thread in threads:
        _forking.pop(thread, None)
    _route_imports()


def _route_imports() -> None:
    """Hold up new imports too while a fork goes ahead, since other threads still run between our hook and the fork.

    Python's own import lock would do that with no limit, and so could deadlock with another library's hook.
    """
    if _import:
        is_going_ahead = _HOLD_WHILE_FORKING_S in _forking.values()
        _IMPORTLIB["_find_and_load"] = _import_after_forks if is_going_ahead else _import


def _import_after_forks(*arguments: object) -> object:
    assert _import
    _let_forks_pass(get_ident())
    return _import(*arguments)


def _start_child() -> None:
    _working.clear()
    _stop_holding_up(*_forking)
    while _unshared:
        cut_off(_unshared.popitem()[0])
    _forget_unfinished_imports()
    if sys.version_info < (3, 12):
        _free_cached_properties()


def _imports_of_other_threads() -> set[str]:
    found = set()
    for name, reference in _import_locks.copy().items():
        if getattr(reference(), "owner", None) not in (None, get_ident()):
            found.add(name)
    return found


def _forget_unfinished_imports() -> None:
    """Let the child import for itself what another thread had begun to. Python would wait for that thread for ever."""
    for name in _imports_of_other_threads():
        _import_locks.pop(name, None)
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]


def _free_cached_properties() -> None:
    """Give each `cached_property` of ours a new lock. Until Python 3.12, all instances of its class share one."""
    if not (functools := sys.modules.get("functools")):
        return
    for name, module in sys.modules.copy().items():
        if not name.startswith("activegraph_cli.") or not hasattr(module, "cached_property"):
            continue
        for owner in vars(module).values():
            for member in vars(owner).values() if isinstance(owner, type) else ():
                if isinstance(member, functools.cached_property):
                    member.lock = RLock()


os.register_at_fork(
    before=_wait_for_other_threads, after_in_parent=lambda: _stop_holding_up(get_ident()), after_in_child=_start_child
)
