"""Having a worker's step claim a change as soon as it has made it.

Suppose that four threads each count their call and then wait for a server. The first to end would claim all four
counts. If the script were then killed, a resume would be served those, and the other three steps would count again. So
a step's first moments are traced. Only those, since tracing is slow, and a step claims its last changes when it ends.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

from activegraph_cli.doors.step import bytecode
from activegraph_cli.doors.step.parts import Parts

_MAX_EVENTS, _EVENTS_FOR_A_CLAIM = 2000, 100
_Claim = Callable[[frozenset[str]], None]
# For each traced step around the running code: its `Parts`, and the function that claims what is under some names.
_STEPS: ContextVar[tuple[tuple[Parts, _Claim], ...]] = ContextVar("active_graph_traced", default=())


class _OfThread(threading.local):
    steps = 0
    events_left = 0


_thread = _OfThread()


@contextmanager
def traced(parts: Parts, claim: _Claim) -> Iterator[None]:
    """Within `with`, `claim` is given the names that a line of the script has changed, once the line is done."""
    if sys.gettrace() not in (None, _on_call):  # a debugger has the thread
        yield
        return
    before = _STEPS.get()
    _STEPS.set((*before, (parts, claim)))
    _thread.steps, _thread.events_left = _thread.steps + 1, _MAX_EVENTS
    sys.settrace(_on_call)
    try:
        yield
    finally:
        _STEPS.set(before)
        _thread.steps -= 1
        if not _thread.steps and sys.gettrace() is _on_call:
            sys.settrace(None)


def _spend(events: int) -> None:
    _thread.events_left -= events
    if _thread.events_left < 0:
        sys.settrace(None)


def _on_call(frame: FrameType, event: str, arg: Any) -> Any:
    _spend(1)
    steps = _STEPS.get()
    if not (steps and steps[-1][0].is_own_file(frame.f_code.co_filename)):
        return None
    if not (lines := bytecode.scan(frame.f_code).lines):
        return None
    line = frame.f_lineno

    def on_line(frame: FrameType, event: str, arg: Any) -> Any:
        nonlocal line
        if names := lines.get(line):
            for _, claim in steps:
                claim(names)
        line = frame.f_lineno
        _spend(_EVENTS_FOR_A_CLAIM if names else 1)
        return on_line

    return on_line
