"""The gateway's life: it listens at once, and loads its HTTP libraries only when a request comes."""

from __future__ import annotations

import os
import select
import signal
import threading
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from activegraph_cli.confinement.loopback import listening_socket
from activegraph_cli.gateway.routes import Routes
from activegraph_cli.gateway.upstreams import pointing_at, upstreams_in, without_gateway
from activegraph_cli.userfiles import dotenv

if TYPE_CHECKING:
    import socket
    from collections.abc import Callable, Iterator, Mapping

    from activegraph_cli.gateway.app import App
    from activegraph_cli.gateway.interception import Interception

THREAD_NAME = "active-graph gateway"


@contextmanager
def with_gateway(
    variables: dict[str, str],
    upstreams: Mapping[str, str],
    warn: Callable[[str], None],
    listener: socket.socket | None = None,
    interception: Interception | None = None,
    secrets: dict[str, str] | None = None,
) -> Iterator[dict[str, str]]:
    """A script's variables, with a gateway of its own. That records the calls until the end of `with`.

    The credentials that servers have issued to the script are then added to `secrets`.
    """
    with closing(Gateway(warn, listener, interception)) as gateway:
        yield gateway.point(variables, upstreams, records=True)
    if secrets is not None:
        secrets.update(gateway.routes.issued)


class Gateway:
    """A server on a free port of loopback. Its secret is in its address, which every SDK can be given."""

    def __init__(
        self,
        warn: Callable[[str], None],
        listener: socket.socket | None = None,
        interception: Interception | None = None,
    ) -> None:
        self._socket = listener or listening_socket()
        origin = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.routes = Routes(origin, os.urandom(16).hex(), warn, interception)
        self._app: App | None = None
        self._is_closed = False
        closed, self._closing = os.pipe()
        threading.Thread(target=self._serve, args=(closed,), name=THREAD_NAME, daemon=True).start()

    def point(self, variables: Mapping[str, str], upstreams: Mapping[str, str], records: bool) -> dict[str, str]:
        """Forward as these variables say, and return them as they are for the script.

        `upstreams` are more variables, each with a URL that outranks its value, or with nothing. If it `records`, the
        variables name the script's attempt.
        """
        environment = without_gateway(variables) | {name: url for name, url in upstreams.items() if url}
        found = upstreams_in(environment, upstreams)
        self.routes.change(dotenv.with_secrets(environment), found, records)
        address, interception = self.routes.address, self.routes.interception
        as_proxy = interception.variables(address, environment) if interception else {}
        return environment | pointing_at(address, found, environment) | as_proxy

    def end_calls(self) -> None:
        """Cut off the calls that are still being made, and wait until each has its response."""
        if self._app:
            self._app.end_calls()
        self.routes.close_session()

    def close(self) -> None:
        self._is_closed = True
        self.routes.upstreams = {}
        self.end_calls()
        if self._app:
            self._app.stop()
        os.close(self._closing)

    def _serve(self, closed: int) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are for the thread that waits
        with self._socket:
            waiting = select.poll()
            for descriptor in (self._socket.fileno(), closed):
                waiting.register(descriptor, select.POLLIN)
            waiting.poll()
            os.close(closed)
            if self._is_closed:
                return
            try:
                from activegraph_cli.gateway.app import App

                self._app = App(self.routes)
                if not self._is_closed:
                    self._app.serve(self._socket)
            except Exception as cause:
                self.routes.warn(f"the gateway has stopped: {cause!r}")
