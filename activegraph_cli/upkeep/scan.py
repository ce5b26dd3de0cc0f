"""`scan`: a user's SQL on each segment.

A worker process for each segment writes to a spool file, so that a slow reader pins no WAL.
"""

from __future__ import annotations

import marshal
import os
import select
import signal
import tempfile
from collections import deque
from typing import TYPE_CHECKING, NoReturn

from activegraph_cli import errors
from activegraph_cli.log.sqlite.files import READABLE
from activegraph_cli.upkeep.scan_sandbox import UserSql

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.session import Session

_LENGTH_BYTES = 8
_POLL_S = 0.02


def scan(session: Session, sql: str, parallel: int, sealed_only: bool, as_json: bool) -> Iterator[str]:
    """Yield the output in pieces of whole lines, in segment order."""
    query = UserSql(sql, as_json)
    log = session.sqlite_log()
    session.sqlite_log().warn_of_quarantine()
    states = ("sealed", "archived") if sealed_only else READABLE
    waiting = deque(log.files.in_states(*states) if log.exists else ())
    query.check()
    for seg_id in log.files.in_states("quarantined"):
        session.warn(f"segment {seg_id} is quarantined, and is left out")
    session.close()  # SQLite's connections must not cross a fork
    working: deque[_SegmentScan] = deque()
    try:
        while waiting or working:
            while waiting and len(working) < parallel:
                working.append(_SegmentScan(session, query, waiting.popleft()))
            yield from working[0].pieces()
            working.popleft().stop()
    finally:
        for worker in working:
            worker.stop()


class _SegmentScan:
    """A forked process that scans one segment.

    Its spool holds pieces of output, then a status, a message and a hint.
    """

    def __init__(self, session: Session, query: UserSql, seg_id: int) -> None:
        self._seg_id = seg_id
        self._spool = tempfile.TemporaryFile(dir=session.folder)  # noqa: SIM115
        self._exited, held_by_worker = os.pipe()
        parent = os.getpid()
        self._pid = os.fork()
        if not self._pid:
            self._work(session, query, parent)
        os.close(held_by_worker)

    def pieces(self) -> Iterator[str]:
        spool, at, has_exited = self._spool.fileno(), 0, False
        exited = select.poll()
        exited.register(self._exited, select.POLLIN)
        while True:
            header = os.pread(spool, _LENGTH_BYTES, at)
            size = int.from_bytes(header)
            if len(header) == _LENGTH_BYTES and os.fstat(spool).st_size >= at + _LENGTH_BYTES + size:
                record = marshal.loads(os.pread(spool, size, at + _LENGTH_BYTES))
                at += _LENGTH_BYTES + size
                if isinstance(record, str):
                    yield record
                    continue
                status, message, hint = record
                if not status:
                    return
                raise next(kind for kind in errors.BY_STATUS if kind.status == status)(message, hint=hint)
            if has_exited:
                raise errors.StorageError(f"the scan of segment {self._seg_id} broke off", hint="is the disk full?")
            has_exited = bool(exited.poll(1000 * _POLL_S))

    def stop(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self._exited)
        self._spool.close()

    def _work(self, session: Session, query: UserSql, parent: int) -> NoReturn:
        try:
            try:
                for piece in query.run(session.folder, self._seg_id, session.settings, lambda: os.getppid() != parent):
                    self._record(piece)
                self._record((0, "", None))
            except Exception as cause:
                error = errors.as_error(cause)
                self._record((error.status, error.message, error.hint))
        finally:
            os._exit(0)

    def _record(self, record: str | tuple[int, str, str | None]) -> None:
        data = marshal.dumps(record)
        self._spool.write(len(data).to_bytes(_LENGTH_BYTES) + data)
        self._spool.flush()
