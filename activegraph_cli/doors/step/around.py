"""The step within which Python code is running. A command learns the same from its environment."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_SCOPE: ContextVar[Mapping[str, str]] = ContextVar("active_graph_step")


def step_around() -> Mapping[str, str]:
    """The variables that the step's call would give a command, or none outside a step."""
    return _SCOPE.get({})


@contextmanager
def within_step(scope: Mapping[str, str]) -> Iterator[None]:
    token = _SCOPE.set(scope)
    try:
        yield
    finally:
        _SCOPE.reset(token)
