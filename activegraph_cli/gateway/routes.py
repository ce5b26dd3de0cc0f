"""What a gateway does at the moment: where it forwards, and on which run it records."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.settings import Settings

if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.gateway.upstreams import Upstream
    from activegraph_cli.loops.steering import Loops
    from activegraph_cli.steps.shared_session import SharedSession


class Routes:
    """A gateway's secret, its upstreams by route, and the environment by which it reaches them and its run."""

    def __init__(self, secret: str, warn: Callable[[str], None]) -> None:
        self.secret = secret
        # The address and its secret are new at each attempt, and so must be in no request.
        self.own_secrets = {secret: "AG_GATEWAY.2"}
        self.warn = warn
        self.upstreams: dict[str, Upstream] = {}
        self.environment: dict[str, str] = {}
        self.settings = Settings({})
        self._records = False
        self._session: SharedSession | None = None
        self._loops: Loops | None = None

    def change(self, environment: dict[str, str], upstreams: list[Upstream], records: bool) -> None:
        self.close_session()
        self._loops = None
        self.environment, self.settings, self._records = environment, Settings(environment), records
        self.upstreams = {upstream.route: upstream for upstream in upstreams}

    @property
    def loops(self) -> Loops:
        """The tool loops of the script whose calls are recorded."""
        if not self._loops:
            from activegraph_cli.loops.steering import Loops

            self._loops = Loops()
        return self._loops

    @property
    def session(self) -> SharedSession | None:
        """The session in which calls are recorded, or None if the gateway only forwards."""
        if self._records and not self._session:
            from activegraph_cli.steps.shared_session import SharedSession

            self._session = SharedSession.of_script(self.environment, self.warn)
        return self._session

    def close_session(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()
