"""Write transactions on a segment. Threads that want to write at the same time share one, and so one sync."""

from __future__ import annotations

import os
from _thread import allocate_lock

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


class Job:
    """One thread's write. `work` may be called from another thread, and is stored if the job ends without a `fault`."""

    def __init__(self, run: Run, work: Callable[[Writer], None], sync: str, blob_min: int) -> None:
        self.run = run
        self.work = work
        self.sync = sync
        self.blob_min = blob_min
        self.is_done = False
        self.fault: BaseException | None = None


class _Queue:
    """The jobs that wait for one segment. The thread that gets `turn` commits them all."""

    def __init__(self) -> None:
        self.waiting: list[Job] = []
        self.turn = allocate_lock()


# By catalog and segment. A forked process starts afresh, since the threads that held these are not in it.
_queues: dict[tuple[str, int | None, int], _Queue] = {}
os.register_at_fork(after_in_child=_queues.clear)


def commit(files: Files, runs: SqliteRuns, events: SqliteEvents, job: Job) -> None:
    seg_id = job.run.own.segment
    key = (files.folder, files.catalog_inode, seg_id)
    # A thread that holds the segment's lock already cannot wait for a thread that is waiting for it.
    queue = _Queue() if files.lock(seg_id).is_held else _queues.get(key) or _queues.setdefault(key, _Queue())
    queue.waiting.append(job)
    with queue.turn:
        if not job.is_done:
            jobs = queue.waiting[:]
            del queue.waiting[: len(jobs)]
            _do_all(files, runs, events, seg_id, jobs)
    if job.fault:
        raise job.fault


def commit_each(files: Files, runs: SqliteRuns, events: SqliteEvents, jobs: list[Job]) -> None:
    """Commit the jobs of one thread. Each one that is not stored gets its `fault`."""
    for seg_id in {job.run.own.segment for job in jobs}:
        try:
            _do_all(files, runs, events, seg_id, [job for job in jobs if job.run.own.segment == seg_id])
        except Exception:
            continue


def _do_all(files: Files, runs: SqliteRuns, events: SqliteEvents, seg_id: int, jobs: list[Job]) -> None:
    try:
        with files.lock(seg_id):
            _transact(files, runs, events, seg_id, jobs)
    except BaseException as cause:
        for job in jobs:
            # A signal is for this thread alone.
            job.fault = cause if isinstance(cause, Exception) else BusyError("the write was cut off", hint="try again")
        raise
    finally:
        for job in jobs:
            job.is_done = True


def _transact(files: Files, runs: SqliteRuns, events: SqliteEvents, seg_id: int, jobs: list[Job]) -> None:
    files.before_writing()
    statuses = {rid: runs.listed_status(run) for rid, run in {job.run.rid: job.run for job in jobs}.items()}
    writers = [SqliteWriter(files, runs, events, job.run, statuses[job.run.rid], job.blob_min) for job in jobs]
    if "live" not in statuses.values():  # the segment may be sealed, and there is nothing to write
        files.refresh()
        for job, writer in zip(jobs, writers, strict=True):
            try:
                job.work(writer)
            except Error as error:
                job.fault = error
        return
    segment = files.segment(seg_id)
    segment.set("synchronous", "full" if any(job.sync == "full" for job in jobs) else "normal")
    segment.set("cache_size", -files.settings.cache_kb)
    with segment.transaction(files.lock(seg_id)):
        if len(jobs) == 1:
            writers[0].do(jobs[0].work)
            return
        for job, writer in zip(jobs, writers, strict=True):
            job.fault = _apart(segment, writer, job)


def _apart(segment: Database, writer: SqliteWriter, job: Job) -> Error | None:
    """Do one job under a savepoint, so that its failure undoes only its own rows."""
    segment.run("SAVEPOINT job")
    try:
        writer.do(job.work)
    except Error as error:
        if not segment.connection.in_transaction:  # SQLite gave up all of it, as on a full disk
            raise
        segment.run("ROLLBACK TO job")
        return error
    return None
