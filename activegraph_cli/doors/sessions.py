"""Sessions that outlive a command, so that a resident door opens the store's files once."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from activegraph_cli.session import Session

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.caller import Caller

_MAX_IDLE = 32


class SessionPool:
    """The idle sessions of a door. Any thread may take one, and has it to itself until it gives it back."""

    def __init__(self) -> None:
        # By process: one that was forked must neither use nor close its parent's MCP servers.
        self._idle: dict[int, list[Session]] = {}

    def __reduce__(self) -> tuple[type[SessionPool], tuple[()]]:
        """A copy starts empty, so that a `Store` can be sent to the workers of a process pool."""
        return SessionPool, ()

    def take(self, environment: Mapping[str, str], caller: Caller, folder: str | None) -> Session:
        try:
            session = self._idle[os.getpid()].pop()
        except LookupError:
            return Session(environment, caller, folder)
        try:
            session.begin(environment, caller, folder)
        except BaseException:
            session.close()
            raise
        return session

    def give_back(self, session: Session) -> None:
        idle = self._idle.setdefault(session.pid, [])
        if len(idle) < _MAX_IDLE:
            session.rest()
            idle.append(session)
        else:
            session.close()

    def close(self) -> None:
        for session in self._idle.pop(os.getpid(), []):
            session.close()
