"""Telling that what ended a step came from a signal to its process, and not from the step's own work."""

from __future__ import annotations

import signal
import sys
import traceback
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from types import FrameType

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_MAX_CAUSES = 10


def signal_behind(error: BaseException | None, earlier: BaseException | None = None) -> int:
    """The signal whose handler raised this exception, or one that led to it. Otherwise 0.

    `earlier` is the exception that was being handled when the step began, as it is in a `finally` block.
    """
    for _ in range(_MAX_CAUSES):
        if error is None or error is earlier:
            break
        if isinstance(error, KeyboardInterrupt):
            return signal.SIGINT
        found = [_signal_handled_in(frame) for frame, _ in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, BaseExceptionGroup):
            found += [signal_behind(member, earlier) for member in error.exceptions]
        if any(found):
            return max(found)
        error = error.__context__
    return 0


def signal_ending_the_loop() -> int:
    """The signal for which `asyncio.run` is cancelling this thread's tasks, or 0."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "asyncio.runners":
            names = frame.f_locals
            # It turns Ctrl-C into a cancellation of the main task, and cancels the rest when a handler raises.
            if getattr(names.get("self"), "_interrupt_count", 0):
                return signal.SIGINT
            if found := signal_behind(names.get("exc_val")):
                return found
    return 0


def _signal_handled_in(frame: FrameType) -> int:
    """A handler is known by its two arguments: a signal's number, and the very frame that it has interrupted."""
    values: list[object] = []
    for value in frame.f_locals.values() if frame.f_code.co_name != "<module>" else ():
        values += value[-2:] if type(value) is tuple else (value,)
    for number, following in pairwise(values):
        if following is frame.f_back and following is not None and isinstance(number, int) and number in _STOPPING:
            return number
    return 0
