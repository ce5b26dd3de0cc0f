"""The log interface, put together from the SQLite parts."""

from __future__ import annotations

import os

from activegraph_cli.db import layout
from activegraph_cli.db.locks import FileLock, polls
from activegraph_cli.log.model import END, at_work
from activegraph_cli.log.sqlite.events import SqliteEvents
from activegraph_cli.log.sqlite.files import Files
from activegraph_cli.log.sqlite.lease import Lease
from activegraph_cli.log.sqlite.runs import SqliteRuns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.interface import Writer
    from activegraph_cli.log.model import Run
    from activegraph_cli.log.sqlite.behaviors import SqliteBehaviors
    from activegraph_cli.log.sqlite.group_commit import GroupCommit
    from activegraph_cli.log.sqlite.installed_packs import SqliteInstalledPacks
    from activegraph_cli.log.sqlite.snapshots import SqliteSnapshots
    from activegraph_cli.log.usage import Usage
    from activegraph_cli.settings import Settings

_LONGEST_POLL_S = 0.05
# Only `is_call_locked` can hold the lock of a new call, and only for a moment.
_LONGEST_PROBE_S = 30.0


class SqliteLog:
    """A `Log` in a folder. A folder without a store reads as an empty one, and is left alone unless `create` is set."""

    is_shared = False

    def __init__(self, folder: str, settings: Settings, warn: Callable[[str], None], create: bool = False) -> None:
        self.exists = layout.holds_store(folder)
        if self.exists:
            layout.admit(folder, warn)
        elif create:
            from activegraph_cli.log.sqlite.schema import create_store

            create_store(folder, settings.busy_timeout_s, warn)
            self.exists = True
        self._warn = warn
        self._real_folder = os.path.realpath(folder)
        self.files = Files(folder, settings)
        self.runs = SqliteRuns(self.files)
        self.events = SqliteEvents(self.files)
        self._commits: GroupCommit | None = None

    @property
    def behaviors(self) -> SqliteBehaviors:
        from activegraph_cli.log.sqlite.behaviors import SqliteBehaviors

        return SqliteBehaviors(self.files)

    @property
    def packs(self) -> SqliteInstalledPacks:
        from activegraph_cli.log.sqlite.installed_packs import SqliteInstalledPacks

        return SqliteInstalledPacks(self.files)

    @property
    def snapshots(self) -> SqliteSnapshots:
        from activegraph_cli.log.sqlite.snapshots import SqliteSnapshots

        return SqliteSnapshots(self.files)

    @property
    def identity(self) -> str:
        return str(self.files.config.get("created_ms"))

    def write(
        self,
        run: Run,
        types: set[str],
        actors: set[str],
        work: Callable[[Writer], None],
        durable: bool,
        is_single: bool = False,
    ) -> None:
        self.events.types.register(types)
        self.events.actors.register(actors)
        for seg_id in self.files.to_fetch(run):  # a write must not wait for the network under its lock
            self.files.segment(seg_id)
        (self._commits or self._open_commits()).commit(run, work, durable, is_single)

    def write_each(self, writes: list[tuple[Run, Draft, Callable[[Writer], None]]]) -> list[bool]:
        """Do several durable writes of one event each, with one commit for each segment. Says which were stored.

        It leaves out those that would have to fetch a segment.
        """
        self.events.types.register({draft.type for _, draft, _ in writes})
        self.events.actors.register({draft.actor for _, draft, _ in writes})
        return (self._commits or self._open_commits()).commit_each([(run, work) for run, _, work in writes])

    def _open_commits(self) -> GroupCommit:
        from activegraph_cli.log.sqlite.group_commit import GroupCommit  # readers need not load it

        self._commits = GroupCommit(self.files, self.runs, self.events)
        return self._commits

    def preview(self, run: Run) -> Writer:
        from activegraph_cli.log.sqlite.writer import SqliteWriter

        status = self.runs.listed_status(run)
        writer = SqliteWriter(self.files, self.runs, self.events, run, status, self.files.settings.blob_min)
        writer.find_end()
        return writer

    def sync(self, run: Run) -> None:
        if self.files.settings.sync == "full":
            layout.sync_wal(self.files.path(run.own.segment))

    def pauses(self, timeout_s: float | None) -> Iterator[None]:
        for _ in polls(timeout_s, _LONGEST_POLL_S):
            self.files.require_current()
            self.files.refresh()
            yield

    def lease(self, run: Run, job: str) -> Lease:
        return Lease(self._real_folder, job, run.rid, at_work(job, run), self.files.settings.busy_timeout_s)

    def renew_leases(self) -> None:
        """Do nothing, since a lease lasts as long as its process."""

    def is_leased(self, run: Run, job: str) -> bool:
        return self.lease(run, job).is_held()

    def call_lock(self, run: Run, request_seq: int) -> Lease:
        byte = (run.rid << 32 | request_seq) % END
        return Lease(self._real_folder, "call", byte, at_work("call", run), _LONGEST_PROBE_S)

    def is_call_locked(self, run: Run, request_seq: int) -> bool:
        return self.call_lock(run, request_seq).is_held()

    def naming_runs(self) -> FileLock:
        return self.files.lock()

    def usage(self, run: Run | None) -> Usage:
        from activegraph_cli.log.sqlite import usage

        if run is None:
            self.warn_of_quarantine()
            return usage.store_usage(self.files, self.events.types)
        return usage.run_usage(self.files, self.events.types, run, self.events.head(run))

    def warn_of_quarantine(self) -> None:
        for seg_id in self.files.in_states("quarantined"):
            self._warn(f"{self.files.path(seg_id)} is quarantined, so its runs are left out")

    def after_erasures(self, forget: Callable[[], None]) -> None:
        """Do nothing, since an erasure clears the derived data of the store's only folder itself."""

    def refresh(self) -> bool:
        if is_current := self.files.is_current():
            self.files.refresh()
        return is_current

    def close(self) -> None:
        self.files.close()
