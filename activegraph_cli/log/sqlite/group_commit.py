"""Write transactions on a segment. Threads that want to write at the same time share one, and so one sync."""

from __future__ import annotations

import os
from _thread import allocate_lock

from activegraph_cli.db import forks
from activegraph_cli.errors import BusyError, Error
from activegraph_cli.log.sqlite.writer import SqliteWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.interface import Writer
    from activegraph_cli.log.model import Run
    from activegraph_cli.log.sqlite.events import SqliteEvents
    from activegraph_cli.log.sqlite.files import Files
    from activegraph_cli.log.sqlite.runs import SqliteRuns
    from activegraph_cli.log.sqlite.writer import RunEnd


class Job:
    """One thread's write. `work` may be called from another thread, and is stored if the job ends without a `fault`."""

    is_done = is_single = False
    fault: BaseException | None = None

    def __init__(self, run: Run, work: Callable[[Writer], None], is_synced: bool, blob_min: int) -> None:
        self.run = run
        self.work = work
        self.is_synced = is_synced
        self.blob_min = blob_min


class _Queue:
    """The jobs that wait for one segment. The thread that gets `turn` commits them all."""

    def __init__(self) -> None:
        self.waiting: list[Job] = []
        self.turn = allocate_lock()


# By catalog and segment. A forked process starts afresh, since the threads that held these are not in it.
_queues: dict[tuple[str, int | None, int], _Queue] = {}
os.register_at_fork(after_in_child=_queues.clear)


class GroupCommit:
    """Commits jobs through the files of one open log."""

    def __init__(self, files: Files, runs: SqliteRuns, events: SqliteEvents) -> None:
        self._files = files
        self._runs = runs
        self._events = events
        self._is_synced = files.settings.sync == "full"
        self._blob_min = files.settings.blob_min
        # The run that was written to last, and where that write left it.
        self._left: tuple[int, RunEnd | None] | None = None
        # Whether another process wrote to that run between our last two writes, and so may well do it again.
        self._is_contended = False

    def commit(self, run: Run, work: Callable[[Writer], None], durable: bool, is_single: bool) -> None:
        files, seg_id = self._files, run.own.segment
        job = Job(run, work, durable and self._is_synced, self._blob_min)
        job.is_single = is_single
        if files.lock(seg_id).is_held:  # then this thread cannot wait for one that is waiting for the lock
            self._do_all(seg_id, [job])
        else:
            key = (files.folder, files.catalog_inode, seg_id)
            queue = _queues.get(key) or _queues.setdefault(key, _Queue())
            queue.waiting.append(job)
            with queue.turn:
                if not job.is_done:
                    jobs = queue.waiting[:]
                    del queue.waiting[: len(jobs)]
                    self._do_all(seg_id, jobs)
        if job.fault:
            raise job.fault

    def commit_each(self, writes: list[tuple[Run, Callable[[Writer], None]]]) -> list[bool]:
        """Commit durable writes of one thread, and say which were stored. None waits for a segment to be fetched."""
        jobs = [Job(run, work, self._is_synced, self._blob_min) for run, work in writes]
        ready = [job for job in jobs if not self._files.to_fetch(job.run)]
        for seg_id in {job.run.own.segment for job in ready}:
            try:
                self._do_all(seg_id, [job for job in ready if job.run.own.segment == seg_id])
            except Exception:
                continue
        return [job.is_done and not job.fault for job in jobs]

    def _do_all(self, seg_id: int, jobs: list[Job]) -> None:
        try:
            with self._files.lock(seg_id):
                forks.begin(self)  # so that a fork does not hold up each statement, and with it all other writers
                try:
                    self._transact(seg_id, jobs)
                finally:
                    forks.end(self)
        except BaseException as cause:
            # A signal is for this thread alone.
            fault = cause if isinstance(cause, Exception) else BusyError("the write was cut off", hint="try again")
            for job in jobs:
                job.fault = fault
            raise
        finally:
            for job in jobs:
                job.is_done = True

    def _transact(self, seg_id: int, jobs: list[Job]) -> None:
        files, runs = self._files, self._runs
        files.before_writing()
        statuses: dict[int, str] = {}
        writers, sync = [], "normal"
        for job in jobs:
            if job.run.rid not in statuses:
                statuses[job.run.rid] = runs.listed_status(job.run)
            writers.append(SqliteWriter(files, runs, self._events, job.run, statuses[job.run.rid], job.blob_min))
            if job.is_synced:
                sync = "full"
        if "live" not in statuses.values():  # the segment may be sealed, and there is nothing to write
            files.refresh()
            for job, writer in zip(jobs, writers, strict=True):
                try:
                    job.work(writer)
                except Error as error:
                    job.fault = error
            return
        segment = files.segment(seg_id)
        segment.set("synchronous", sync)
        segment.set("cache_size", -files.settings.cache_kb)
        try:
            if len(jobs) == 1:
                self._do_alone(segment, jobs[0], writers[0])
                return
            segment.run("BEGIN IMMEDIATE")
            for job, writer in zip(jobs, writers, strict=True):
                job.fault = _apart(segment, writer, job)
            segment.run("COMMIT")
        finally:
            if segment.is_in_transaction:
                segment.run("ROLLBACK")

    def _do_alone(self, segment: Database, job: Job, writer: SqliteWriter) -> None:
        """Commit one job. A single event first tries the place at which the last write left its run."""
        rid = job.run.rid
        left_at = self._left[1] if self._left and self._left[0] == rid else None
        self._left = None
        if left_at and job.is_single and not self._is_contended:
            if writer.do_unless_moved(segment, job.work, left_at):
                self._left = (rid, writer.end)
                return
            writer = SqliteWriter(self._files, self._runs, self._events, job.run, writer.status, job.blob_min)
        segment.run("BEGIN IMMEDIATE")
        writer.do(segment, job.work)
        segment.run("COMMIT")
        self._left = (rid, writer.end)
        self._is_contended = left_at is not None and left_at[0] != writer.last_seq


def _apart(segment: Database, writer: SqliteWriter, job: Job) -> Error | None:
    """Do one job under a savepoint, so that its failure undoes only its own rows."""
    segment.run("SAVEPOINT job")
    try:
        writer.do(segment, job.work)
    except Error as error:
        if not segment.is_in_transaction:  # SQLite gave up all of it, as on a full disk
            raise
        segment.run("ROLLBACK TO job")
        return error
    return None
