"""Advisory locks. The server frees one when its connection ends, so another host can take over from one that died."""

from __future__ import annotations

from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from activegraph_cli.db.locks import busy
from activegraph_cli.errors import BusyError, Error
from activegraph_cli.hashing import sha3

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.log.postgres.server import Server


class Locks:
    """One store's advisory locks, by name."""

    def __init__(self, server: Server, identity: str, timeout_s: float) -> None:
        self._server = server
        self._identity = identity
        self._timeout_s = timeout_s

    def key(self, name: str) -> int:
        """The number of a named lock. It includes the store's identity, so stores in other schemas have other keys."""
        return int.from_bytes(sha3(f"{self._identity} {name}".encode())[:8], signed=True)

    def is_held(self, name: str) -> bool:
        """Whether any connection holds it. The lock that this takes ends with the statement."""
        sql = "SELECT pg_try_advisory_xact_lock_shared(%s)"
        return name in self._server.locks or not self._server.value(sql, self.key(name))

    def take_again(self) -> bool:
        """On a new connection, take the locks of the lost one. Returns whether nobody else has one of them."""
        return all(self._server.value("SELECT pg_try_advisory_lock(%s)", self.key(name)) for name in self._server.locks)

    @contextmanager
    def held(self, name: str, holder: str) -> Iterator[None]:
        try:
            self._server.run("SELECT pg_advisory_lock(%s)", self.key(name))
        except BusyError:
            if self._server.connection.closed:
                raise
            raise busy(holder, self._timeout_s) from None
        self._server.locks.append(name)
        try:
            yield
        finally:
            if name in self._server.locks:  # in a forked process it is not
                self._server.locks.remove(name)
                with suppress(Error):
                    self._server.run("SELECT pg_advisory_unlock(%s)", self.key(name))
