"""The log interface, put together from the PostgreSQL parts."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING

from activegraph_cli.errors import Error
from activegraph_cli.log.model import at_work
from activegraph_cli.log.postgres import schema, usage
from activegraph_cli.log.postgres.events import PostgresEvents
from activegraph_cli.log.postgres.host import Host, SharedBehaviors
from activegraph_cli.log.postgres.locks import Locks
from activegraph_cli.log.postgres.runs import PostgresRuns
from activegraph_cli.log.postgres.server import Server
from activegraph_cli.log.postgres.writer import CHANNEL, PostgresWriter, Tail
from activegraph_cli.log.sqlite.installed_packs import SqliteInstalledPacks
from activegraph_cli.log.sqlite.lease import Lease

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from contextlib import AbstractContextManager

    from activegraph_cli.log.interface import Writer
    from activegraph_cli.log.model import Run
    from activegraph_cli.log.usage import Usage
    from activegraph_cli.settings import Settings

# A waiter also has to notice what is no event, such as a client that has gone.
_LONGEST_WAIT_S = 2.0
_MAX_TAILS = 64


def missing_store(settings: Settings) -> str | None:
    with closing(Server(settings.url, settings)) as server:
        return None if schema.exists(server) else f"there is no store at {server.place}"


class PostgresLog:
    """A `Log` whose runs and events are on a PostgreSQL server, and whose packs are in this host's folder."""

    exists = is_shared = True

    def __init__(self, url: str, folder: str, settings: Settings, warn: Callable[[str], None]) -> None:
        self.server = server = Server(url, settings)
        try:
            self._config = schema.open_config(server)
            self._host = Host(folder, settings, warn)
        except BaseException:
            server.close()
            raise
        self._settings = settings
        self._tails: dict[int, Tail] = {}
        self._folder = os.path.realpath(folder)
        self.identity = self._config["identity"]
        self._locks = Locks(server, self.identity, settings.busy_timeout_s)
        self.runs = PostgresRuns(server, self._locks)
        self.snapshots = self.runs.snapshots
        self.events = PostgresEvents(server)
        self.behaviors = SharedBehaviors(server, self._host)
        self.packs = SqliteInstalledPacks(self._host)

    def write(
        self,
        run: Run,
        types: set[str],
        actors: set[str],
        work: Callable[[Writer], None],
        durable: bool,
        is_single: bool = False,
    ) -> None:
        """Write as durably as AG_SYNC says, whatever `durable` is, since other hosts act on what they see."""
        server, blob_min, known = self.server, self._settings.blob_min, self._tails.pop(run.rid, None)
        if known and known.is_uncontended and is_single and not server.is_in_transaction:
            if PostgresWriter(server, self.events, run, blob_min, known).do_unless_moved(work):
                self._tails[run.rid] = known
                return
            known.last_seq = -1  # what it has found out may be wrong
        with server.transaction():
            tail = Tail(server, run, lock=True, known=known)
            PostgresWriter(server, self.events, run, blob_min, tail).do(work)
        if not server.is_in_transaction:
            self._tails = {} if len(self._tails) >= _MAX_TAILS else self._tails
            self._tails[run.rid] = tail

    def preview(self, run: Run) -> Writer:
        return PostgresWriter(self.server, self.events, run, self._settings.blob_min, Tail(self.server, run))

    def sync(self, run: Run) -> None:
        """Do nothing, since `write` leaves nothing to be synced."""

    def pauses(self, timeout_s: float | None) -> Iterator[None]:
        deadline = float("inf") if timeout_s is None else time.monotonic() + timeout_s
        self.server.run(f"LISTEN {CHANNEL}")
        try:
            yield
            while (left_s := deadline - time.monotonic()) > 0:
                with self.server.guarded():
                    list(self.server.connection.notifies(timeout=min(left_s, _LONGEST_WAIT_S), stop_after=1))
                yield
        finally:
            with suppress(Error):
                self.server.run(f"UNLISTEN {CHANNEL}")

    @contextmanager
    def lease(self, run: Run, job: str) -> Iterator[None]:
        with self._locks.held(f"{job} {run.rid}", at_work(job, run)), ExitStack() as local:
            if job == "exec":  # its script outlives a restart of the server, and so does this lock
                local.enter_context(Lease(self._folder, job, run.rid, at_work(job, run), self._settings.busy_timeout_s))
            yield

    def renew_leases(self) -> bool | None:
        if not self.server.is_lost():
            return None
        try:
            self.server.connect()
            return self._locks.take_again()
        except Error:
            self.server.close()
            return None

    def is_leased(self, run: Run, job: str) -> bool:
        return self._locks.is_held(f"{job} {run.rid}")

    def call_lock(self, run: Run, request_seq: int) -> AbstractContextManager[object]:
        return self._locks.held(f"call {run.rid} {request_seq}", at_work("call", run))

    def is_call_locked(self, run: Run, request_seq: int) -> bool:
        return self._locks.is_held(f"call {run.rid} {request_seq}")

    def naming_runs(self) -> AbstractContextManager[object]:
        return self._locks.held("naming", "another process is starting a run by name")

    def usage(self, run: Run | None) -> Usage:
        return usage.usage_of(self.server, run.slices_in(0, self.events.head(run)) if run else None)

    def after_erasures(self, forget: Callable[[], None]) -> None:
        if self._host.get("erasures") != (state := f"{self.identity} {self._config['erasures']}"):
            forget()
            self._host.put("erasures", state)

    def refresh(self) -> bool:
        try:
            config = schema.read_config(self.server)
        except Error:
            return False
        if config != self._config:
            self.runs.forget_lineages()
        self._config = config
        return self._config.get("identity") == self.identity and self._host.is_there()

    def close(self) -> None:
        self.server.close()
        self._host.close()
