"""Holding back a script's signal handlers while our own code has a lock or a transaction on its main thread.

Python runs a handler between any two instructions. One that raises there would leave the lock held, and the step in the
script's `finally` block would wait for it for ever.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, which cost ten times the call
import sys
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

# Those whose handlers commonly raise: to stop the script, or to keep a time limit.
_NUMBERS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGQUIT, _signal.SIGALRM)


class HeldSignals:
    """A signal that comes within `with` is handled at its end. On any thread but the main one this does nothing."""

    def __init__(self) -> None:
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
        self._came: list[int] = []
        self._is_holding = False

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in _NUMBERS:
                if callable(handler := _signal.getsignal(number)):
                    self._handlers[number] = handler
                    _signal.signal(number, self._handle)
            self._is_holding = True

    def __exit__(self, *_: object) -> None:
        self._is_holding = False
        for number, handler in self._handlers.items():
            _signal.signal(number, handler)
        for number in self._came:
            self._handlers[number](number, sys._getframe())

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # It passes a signal on when it is not holding, since another's handler may raise before this one is put back.
        if self._is_holding:
            self._came.append(number)
        else:
            self._handlers[number](number, frame)
