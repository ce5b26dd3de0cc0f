"""The step within which Python code is running. A command learns the same from its environment."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextvars import ContextVar

_STEP: ContextVar[WithinStep | None] = ContextVar("active_graph_step", default=None)
_stepping_pid = 0


def step_around() -> Mapping[str, str]:
    """The variables that the step's call would give a command, or none outside a step."""
    step = _STEP.get()
    return step.scope if step else {}


def is_step_running() -> bool:
    """Whether the step around this code is still running, in this process. A task or a fork may outlive it."""
    step = _STEP.get()
    return step is not None and step.running_in == os.getpid()


def has_run_a_step() -> bool:
    """Whether this very process has begun to run a step."""
    return _stepping_pid == os.getpid()


class WithinStep:
    """Within `with`, `step_around` gives this scope."""

    def __init__(self, scope: Mapping[str, str]) -> None:
        self.scope = scope
        self.running_in = 0

    def __enter__(self) -> None:
        global _stepping_pid
        self.running_in = _stepping_pid = os.getpid()
        self._token = _STEP.set(self)

    def __exit__(self, *_: object) -> None:
        self.running_in = 0
        if _STEP.get() is self:  # a task that was left pending is closed later, outside its context
            _STEP.reset(self._token)
