"""Telling that a task has been cancelled by its own time limit. The cancellation itself does not say."""

from __future__ import annotations

import asyncio
import gc
from types import CoroutineType


def has_timed_out() -> bool:
    """Whether an `asyncio.timeout` or a `wait_for` of the running task has expired."""
    task = asyncio.current_task()
    for holder in gc.get_referrers(task):
        if isinstance(holder, asyncio.Timeout) and holder.expired():
            return True
        # Before Python 3.12, `wait_for` has a task of its own, and a future that its timer completes.
        if type(holder) is CoroutineType and holder.cr_code is asyncio.wait_for.__code__ and holder.cr_frame:
            waiter = holder.cr_frame.f_locals.get("waiter")
            if waiter and waiter.done() and not waiter.cancelled():
                return True
    return False
