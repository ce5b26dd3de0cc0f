"""The connection to PostgreSQL, which turns the driver's errors into ours and keeps the password out of them."""

from __future__ import annotations

import logging
import os
import re
from _thread import get_ident
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote
from weakref import WeakSet

import psycopg
from psycopg.conninfo import conninfo_to_dict

from activegraph_cli.db import forks
from activegraph_cli.errors import BusyError, Error, InvalidError, StorageError, UnauthorizedError
from activegraph_cli.log.postgres.pooler import shares_its_session

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.settings import Settings

# A peer that has gone is noticed within about a minute, from either end. Keepalives do that only on an idle
# connection: once a query or a notification is on its way, it takes the user timeout.
_DEFAULTS = {
    "connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}  # fmt: skip
# Every query has an index, and a plan that was made for an empty table must not become a scan.
# A lock lasts as long as its connection, which is idle while a script or a call runs. So time limits are off.
_SESSION = """
SET enable_seqscan = off; SET jit = off; SET default_transaction_isolation = 'read committed';
SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
SET tcp_user_timeout = 60000; SET lock_timeout = {lock_ms};
SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0;
SELECT set_config(name, '0', false) FROM unnest(ARRAY['idle_session_timeout', 'transaction_timeout']) name
WHERE current_setting(name, true) <> '0';
SELECT set_config('synchronous_commit', '{sync}', false)
WHERE '{sync}' = 'off' OR current_setting('synchronous_commit') = 'off'"""
_REFUSALS = ("authentication failed", "no password supplied", "pg_hba.conf", "permission denied", 'role "')
_BAD_OPTION = r'invalid "?\w+"? value|bad value for|invalid port number'

# Without a handler, the driver's warnings (as when a COPY is cut off) land on stderr between our JSON lines.
logging.getLogger("psycopg").addHandler(logging.NullHandler())


class Server:
    """One connection to the server.

    It never reconnects by itself: a process that loses it has lost its leases, and must stop writing. A forked
    process gets a connection of its own, unless the fork came in the middle of a transaction.
    """

    def __init__(self, url: str, settings: Settings) -> None:
        url, self._schema = _without_schema(url)
        try:
            given: dict[str, Any] = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):  # libpq would quote it
            hint = "it has the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with % escapes in the password"
            raise InvalidError("the PostgreSQL URL is malformed", hint=hint) from None
        # An unescaped @ or / makes libpq take part of the password for the host, and quote it as that.
        if url.count("@") > 1 or "@" in str(given.get("dbname", "")):
            raise InvalidError("the PostgreSQL URL is ambiguous", hint="write @ as %40 and / as %2F in the password")
        self._password = str(given.get("password", ""))
        self._options: dict[str, Any] = {"application_name": "active-graph"} | _DEFAULTS | given
        self._options |= {"client_encoding": "UTF8", "autocommit": True}
        lock_ms, sync = max(int(1000 * settings.busy_timeout_s), 1), "on" if settings.sync == "full" else "off"
        self._session = _SESSION.format(lock_ms=lock_ms, sync=sync)
        # Whether the connection is one that a fork has left to the parent, and whether it was idle then.
        self._is_parents = self._was_idle = False
        self._last_thread = get_ident()
        # The names of the advisory locks that this process holds.
        self.locks: list[str] = []
        self.connect()

    def __del__(self, pid: Callable[[], int] = os.getpid) -> None:
        # What other threads had is collected in a child even before `_start_child`.
        if getattr(self, "_connected_by", pid()) != pid():
            self._leave_to_parent()

    @property
    def connection(self) -> psycopg.Connection[Any]:
        if self._is_parents:
            if not self._was_idle:
                raise BusyError("this process was forked in the middle of a request to PostgreSQL", hint="try again")
            self.connect()
        return self._connection

    def connect(self) -> None:
        forks.begin(self)  # until it is listed, a child would keep the socket open
        try:
            self._connect()
        finally:
            forks.end(self)

    def _connect(self) -> None:
        try:
            connection = psycopg.connect(**self._options)
        except psycopg.Error as cause:
            raise self.translate(cause, "cannot connect to PostgreSQL") from None
        self._connection, self._is_parents, info = connection, False, connection.info
        self._connected_by = os.getpid()
        _servers.add(self)
        self.place = f"{info.host}:{info.port}/{info.dbname}"
        with self.guarded():
            if shares_its_session(connection, self._options):  # before any setting, which would reach other clients
                connection.close()
                message = f"{self.place} is a pooler in transaction or statement mode, where a lock keeps nobody out"
                raise InvalidError(message, hint="connect to the server itself, or to a pool in session mode")
        self.run(self._session)
        if self._schema:
            self.run("SELECT set_config('search_path', quote_ident(%s), false)", self._schema)

    def is_lost(self) -> bool:
        """Whether the server has closed the connection. It sends nothing, and does not wait."""
        with suppress(psycopg.Error):
            for _ in range(2):  # its last words, and then the end
                self.connection.pgconn.consume_input()
        return self._connection.closed

    def run(self, sql: str, *values: object) -> psycopg.Cursor[Any]:
        with self.guarded():
            return self.connection.execute(sql, values or None)

    def rows(self, sql: str, *values: object) -> list[Any]:
        return self.run(sql, *values).fetchall()

    def one(self, sql: str, *values: object) -> Any:
        return self.run(sql, *values).fetchone()

    def value(self, sql: str, *values: object) -> Any:
        found = self.one(sql, *values)
        return found[0] if found else None

    @property
    def is_in_transaction(self) -> bool:
        return self.connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.INTRANS

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run a transaction. A nested one is part of the outer one."""
        if self.is_in_transaction:
            yield
            return
        self.run("BEGIN")
        try:
            yield
        except BaseException:
            with suppress(Error):
                self.run("ROLLBACK")
            raise
        self.run("COMMIT")

    @contextmanager
    def guarded(self) -> Iterator[None]:
        self._last_thread = get_ident()
        try:
            yield
        except psycopg.Error as cause:
            raise self.translate(cause, "PostgreSQL") from None
        except Exception:
            raise
        except BaseException:  # a signal leaves the protocol at an unknown point
            self.close()
            raise

    def translate(self, cause: psycopg.Error, prefix: str) -> Error:
        said, state = " ".join(re.split("\n(?:DETAIL|LINE )", str(cause))[0].split()), cause.sqlstate or ""
        message = f"{prefix}: {said.replace(self._password, '…') if self._password else said}"
        if state in ("42501", "25006"):
            return UnauthorizedError(message, hint="to write, AG_URL must name the primary, and a role that may write")
        if not state and re.search(_BAD_OPTION, said):
            return InvalidError(message)
        if state.startswith("28") or (not state and any(sign in said for sign in _REFUSALS)):
            return UnauthorizedError(message)
        if state == "55P03":
            return BusyError(message, hint="try again, or raise AG_BUSY_TIMEOUT_S")
        is_lost = not state and isinstance(cause, (psycopg.OperationalError, psycopg.InterfaceError))
        if (is_lost and "does not exist" not in said) or state[:2] in ("08", "40", "57") or state == "53300":
            return BusyError(message, hint="try again; with the same idem key, a write is not stored twice")
        return StorageError(message)

    def close(self) -> None:
        if self._is_parents:
            self._was_idle = False
        else:
            self._connection.close()

    def _leave_to_parent(self) -> None:
        """Let go of the socket without a word, since a goodbye would end the parent's session.

        If a child kept it open, the parent's locks would outlive the parent.
        """
        if self._is_parents or self._connection.closed:
            return
        pgconn = self._connection.pgconn
        forks.cut_off(pgconn.socket)
        self._is_parents, self.locks = True, []
        self._was_idle = pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE
        # Another thread may have been inside libpq. But if this one was waiting for an answer and now exits, the
        # driver must not be able to cancel the parent's query.
        if self._was_idle or self._last_thread == get_ident():
            pgconn.finish()


_servers: WeakSet[Server] = WeakSet()


def _start_child() -> None:
    for server in _servers:
        server._leave_to_parent()


os.register_at_fork(after_in_child=_start_child)


def _without_schema(url: str) -> tuple[str, str]:
    """`schema` is a parameter of our own, since a pooler refuses a search path in `options`."""
    place, _, query = url.partition("?")
    given = [part for part in query.split("&") if part.startswith("schema=")]
    if "schema=" in given:
        raise InvalidError("the URL's `schema=` is empty")
    rest = "&".join(part for part in query.split("&") if part not in given)
    return (f"{place}?{rest}".removesuffix("?"), unquote(given[-1].partition("=")[2])) if given else (url, "")
