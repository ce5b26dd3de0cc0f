"""Which of a script's workers is taking a step, and what that worker is busy with.

Workers that make the same request reach it in an order that is chance. What tells them apart at each attempt is not
their thread or their process, which a pool hands out as it likes, but the values that their code is working on.
"""

from __future__ import annotations

import os
import sys
import threading
import zlib
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from activegraph_cli.doors.step import forks
from activegraph_cli.doors.step.ownership import number_of_work
from activegraph_cli.log.marks import JOB, MAIN_WORKER, OF_PROCESSES
from activegraph_cli.redaction.names import is_secret_name

if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

_LIBRARIES = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "<frozen")
_PROCESS_POOLS = ("multiprocessing/pool.py", "concurrent/futures/process.py")
_MAX_FRAMES, _MAX_MEMBERS, _MAX_CHARS = 6, 16, 200


class Worker(NamedTuple):
    """The marks `worker` and `errand` of a request. A script that does one thing at a time has no errand."""

    name: str
    errand: str


_ALONE = Worker("", "")
_tasks = threading.local()
_lane_numbers = count(1)


def this_worker() -> Worker:
    is_main = threading.current_thread() is threading.main_thread() and not forks.is_child()
    name = MAIN_WORKER if is_main else str(threading.get_native_id())
    loops = sys.modules.get("asyncio.events")
    if loops and loops._get_running_loop():
        lane, has_other_tasks = _lane()
        name += lane
        if is_main and not (has_other_tasks or _has_company()):
            return Worker(name, "")
    elif is_main and not _has_company():
        return _ALONE
    errand, job = _errand()
    return Worker(f"{name}{JOB}{job}" if job else name, errand)


def _lane() -> tuple[str, bool]:
    """What the running task adds to its thread's name, and whether it has been seen beside other tasks.

    Tasks that only follow one another have the same lane. So a task gets one of its own if it was there when another
    took its first step, and else that of the last step.
    """
    import asyncio

    if (task := asyncio.current_task()) is None:
        return "", False
    lanes = _tasks.__dict__.setdefault("lanes", WeakKeyDictionary())
    accompanied = _tasks.__dict__.setdefault("accompanied", WeakSet())
    if task not in accompanied:  # listing the tasks at each step would be quadratic
        lanes.setdefault(task, getattr(_tasks, "latest", ""))
        if len(tasks := asyncio.all_tasks()) > 1:
            accompanied.update(tasks)
            lanes.update({other: f"t{next(_lane_numbers)}" for other in tasks if other not in lanes})
    _tasks.latest = lanes[task]
    return str(lanes[task]), task in accompanied


def _has_company() -> bool:
    """Whether the main thread has started threads or processes that may be taking steps too."""
    if forks.has_children():
        return True
    if threading.active_count() == 1:
        return False
    return sum(not (thread.daemon or thread.name.startswith("active-graph")) for thread in threading.enumerate()) > 1


def _errand() -> tuple[str, str]:
    """Two short hashes in one word: of the arguments of the script's own functions on the stack, and of their locals.

    The second tells more workers apart, and is more likely to hold something that is new at each attempt. With that
    word comes the number of the pool's job that this is part of, if any.
    """
    arguments: list[object] = []
    others: list[object] = []
    frames_left, has_item, job = _MAX_FRAMES, False, str(number_of_work() or "")
    frame: FrameType | None = sys._getframe()
    while frame and frames_left:
        code = frame.f_code
        if code.co_name in ("worker", "_process_worker") and code.co_filename.endswith(_PROCESS_POOLS):
            # A process pool numbers its items, and may call a step with no function of the script's in between.
            names = frame.f_locals
            work_id = getattr(names.get("call_item"), "work_id", None)
            job = f"{names.get('job')}x{names.get('i')}" if work_id is None else f"{OF_PROCESSES}{work_id}"
            others.append(job)
            has_item = True
        elif code.co_name != "<module>" and not _is_library(code.co_filename):
            frames_left -= 1
            parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            arguments.append(code.co_name)
            for name, value in frame.f_locals.items():
                telling = list(_telling(name, value))
                (arguments if name in parameters else others).extend(telling)
                has_item |= bool(telling) and name not in parameters and name not in code.co_freevars
        frame = frame.f_back
    # Where the script's own functions show nothing, the order in which it handed out the work may.
    if not has_item:
        others.append(job or threading.current_thread().name)
    return "".join(f"{zlib.crc32(ascii(values).encode()) >> 8:06x}" for values in (arguments, others)), job


def _is_library(path: str) -> bool:
    return path.startswith(_LIBRARIES) or "-packages/" in path


def _telling(name: object, value: object, is_member: bool = False) -> Iterator[object]:
    """The strings and whole numbers of a value. A float is often a time, and a list is often filled by others."""
    if type(value) is int or type(value) is str:
        if not is_secret_name(str(name)):
            yield value[:_MAX_CHARS] if type(value) is str else value % 2**64
    elif not is_member and type(value) is tuple:
        for member in value[:_MAX_MEMBERS]:
            yield from _telling(name, member, True)
    elif not is_member and type(value) is dict and len(value) <= _MAX_MEMBERS:
        for key, member in value.copy().items():
            yield from _telling(key, member, True)
    elif not is_member and not callable(value) and type(value).__dictoffset__:
        with suppress(AttributeError):
            yield from _telling(name, object.__getattribute__(value, "__dict__"))
