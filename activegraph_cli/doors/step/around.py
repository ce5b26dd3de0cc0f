"""The step within which Python code is running. A command learns the same from its environment."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar

_SCOPE: ContextVar[Mapping[str, str]] = ContextVar("active_graph_step")


def step_around() -> Mapping[str, str]:
    """The variables that the step's call would give a command, or none outside a step."""
    return _SCOPE.get({})


class WithinStep:
    """Within `with`, `step_around` gives this scope."""

    def __init__(self, scope: Mapping[str, str]) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._token = _SCOPE.set(self._scope)

    def __exit__(self, *_: object) -> None:
        _SCOPE.reset(self._token)
