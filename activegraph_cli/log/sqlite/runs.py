"""The catalog's list of runs. `run.ended` in the segment is the truth, and the list follows it."""

from __future__ import annotations

from activegraph_cli.errors import Error, NotFoundError, PurgedError, StorageError, damaged, quoted
from activegraph_cli.jsontext import Raw
from activegraph_cli.log.model import END, NOTES_KEY, STATUSES, TYPE_IDS, Run, new_run_ids, now_ms

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator
    from typing import Any

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.erased_key import ErasedKey
    from activegraph_cli.log.run_record import RunRecord
    from activegraph_cli.log.sqlite.files import Files

# The id is read from the row and not from the index, to notice a damaged index that leads to another run.
_RUN = """
SELECT rid, run_id, seg_id, coalesce(fork_seq, 0), status, parent_rid FROM runs
WHERE rid = (SELECT rid FROM runs WHERE run_id = ?)"""
_FAMILY = """
WITH RECURSIVE family (rid, run_id, seg_id, fork_seq, parent_rid, status) AS (
  SELECT rid, run_id, seg_id, fork_seq, parent_rid, status FROM runs WHERE run_id = ?
  UNION ALL
  SELECT runs.rid, runs.run_id, runs.seg_id, runs.fork_seq, runs.parent_rid, runs.status
  FROM family JOIN runs ON runs.rid = family.parent_rid AND runs.rid < family.rid
)
SELECT rid, run_id, seg_id, coalesce(fork_seq, 0), status FROM family"""
_SUMMARIES = """
SELECT r.rid, r.seg_id, r.run_id, r.status, json(r.tags), p.run_id, r.fork_seq, r.started_ms, r.ended_ms, r.goal
FROM runs r LEFT JOIN runs p ON p.rid = r.parent_rid
WHERE r.rid BETWEEN ?1 AND ?4 AND (?2 IS NULL OR r.status IN (?2, 'live'))
  AND (?3 IS NULL OR (SELECT 1 FROM json_each(r.tags) WHERE CAST(value AS TEXT) = ?3))
ORDER BY r.rid"""
_TAIL = f"""
SELECT seq, CASE tid WHEN {TYPE_IDS["run.ended"]} THEN
  coalesce(payload, (SELECT body FROM blobs WHERE blobs.hash = body_ref)) ->> '$.status' END, ts_ms, chain
FROM run_events WHERE rid = ? ORDER BY seq DESC LIMIT 1"""
_ENTRIES = """
SELECT r.rid, r.seg_id, r.run_id, p.run_id, r.fork_seq, r.goal, json(r.tags), json_remove(r.env, '$.notes'),
  r.status, r.started_ms, r.ended_ms, r.chain_seed
FROM runs r LEFT JOIN runs p ON p.rid = r.parent_rid ORDER BY r.rid"""
_ADOPT = """
INSERT INTO runs (seg_id, run_id, parent_rid, fork_seq, goal, tags, env, status, started_ms, ended_ms, chain_seed)
VALUES (?, ?, (SELECT rid FROM runs WHERE run_id = ?), ?, ?, jsonb(?), jsonb(?), ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
# A run's env says that it has notes, or else damage to their key would look like a run without any.
_NOTES = "SELECT (SELECT value FROM config WHERE key = ?), run_id, env ->> 'notes' FROM runs WHERE rid = ?"
_HAS_NOTES = """
UPDATE runs SET env = jsonb_set(env, '$.notes', 1) WHERE rid = ? AND status <> 'purged' AND env ->> 'notes' IS NULL"""
_LIVE_WITH_NOTE = """
SELECT run_id FROM segments s CROSS JOIN runs r INDEXED BY idx_runs_seg ON r.seg_id = s.seg_id AND r.status = 'live'
CROSS JOIN config ON key = ? || rid WHERE instr(value, ?) ORDER BY rid DESC"""
_FIRST_PAGE_RUNS, _PAGE_RUNS = 16, 500


class SqliteRuns:
    """The `Runs` of a SQLite store, in its catalog."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def get(self, run_id: str, alone: bool = False) -> Run:
        family = self._files.catalog.rows(_RUN, run_id)
        if family and family[0][1] != run_id:
            raise damaged(self._files.catalog.path, f"its index leads from run {run_id} to another")
        # The recursion needs a temporary table, which costs more than an append.
        if family and family[0][5] and not alone:
            family = self._files.catalog.rows(_FAMILY, run_id)
        if not family:
            raise NotFoundError(f"no run {run_id} in {self._files.folder}", hint="`active-graph runs` lists the runs")
        if family[0][4] == "purged":
            raise PurgedError(f"run {run_id} was purged")
        return Run([member[:4] for member in family])

    def tail(self, rid: int, seg_id: int) -> tuple[int, str | None, int, bytes | None] | None:
        """A run's last own event, as its seq, the status if it is `run.ended`, its time and its chain."""
        found: tuple[int, str | None, int, bytes | None] | None = self._files.segment(seg_id).one(_TAIL, rid)
        return found

    def listed_status(self, run: Run) -> str:
        (status,) = self._files.catalog.one("SELECT status FROM runs WHERE rid = ?", run.rid) or ("purged",)
        if status not in STATUSES:
            raise damaged(self._files.catalog.path, f"run {run.id} has the status {quoted(status)}")
        return str(status)

    def status(self, run: Run) -> str:
        listed = self.listed_status(run)
        tail = self.tail(run.rid, run.own.segment) if listed == "live" else None
        return (tail and tail[1]) or listed

    def labels(self, run: Run) -> tuple[str, str]:
        goal, tags = self._files.catalog.one("SELECT goal, json(tags) FROM runs WHERE rid = ?", run.rid)
        return goal, Raw(tags)

    def notes(self, rid: int) -> str | None:
        text: str | None
        text, run_id, has_notes = self._files.catalog.one(_NOTES, f"{NOTES_KEY}{rid}", rid) or (None, "", False)
        if has_notes and not text:
            raise damaged(self._files.catalog.path, f"it has lost the notes of run {run_id}")
        return text

    def set_notes(self, rid: int, text: str) -> None:
        sql = "INSERT OR REPLACE INTO config SELECT ?, ? FROM runs WHERE rid = ? AND status <> 'purged'"
        with self._files.changing_catalog() as catalog:
            catalog.run(sql, f"{NOTES_KEY}{rid}", text, rid)
            catalog.run(_HAS_NOTES, rid)

    def live_with_note(self, text: str) -> list[str]:
        return [run_id for (run_id,) in self._files.catalog.rows(_LIVE_WITH_NOTE, NOTES_KEY, text)]

    def summaries(self, status: str | None, tag: str | None, newest_first: bool = False) -> Iterator[dict[str, Any]]:
        # A short first page, since whoever begins with the newest mostly wants few.
        sql, low, high, size = f"{_SUMMARIES} {'DESC' * newest_first} LIMIT ?5", 0, END, _FIRST_PAGE_RUNS
        while page := self._files.catalog.rows(sql, low, status, tag, high, size):
            if not all(low <= row[0] <= high for row in page):  # or else the pages would never end
                raise damaged(self._files.catalog.path, "its runs are out of order")
            yield from (summary for summary in map(self._summary, page) if status in (None, summary["status"]))
            low, high = (low, page[-1][0] - 1) if newest_first else (page[-1][0] + 1, high)
            size = _PAGE_RUNS

    def require_key_intact(self, tag: str, digest: str) -> None:
        from activegraph_cli.log.sqlite.cross_check import require_key_intact

        require_key_intact(self._files, tag, digest)

    def erased_key(self, digest: str) -> ErasedKey | None:
        from activegraph_cli.log.erased_key import ERASED_KEY, ErasedKey

        row = self._files.catalog.one("SELECT key, value FROM config WHERE key = ?", ERASED_KEY + digest)
        return ErasedKey.of_row(*row) if row else None

    def erased_keys(self) -> list[ErasedKey]:
        from activegraph_cli.log.erased_key import ERASED_KEY, ErasedKey

        rows = self._files.catalog.rows("SELECT key, value FROM config WHERE key GLOB ?", f"{ERASED_KEY}*")
        return [ErasedKey.of_row(*row) for row in rows]

    def remember_keys(self, keys: Collection[ErasedKey]) -> None:
        with self._files.changing_catalog() as catalog:
            remember_keys(catalog, keys)

    def forget_keys(self, keys: Collection[ErasedKey]) -> None:
        with self._files.changing_catalog() as catalog:
            catalog.run_many("DELETE FROM config WHERE key = ? AND value = ?", [key.row for key in keys])

    def summary(self, run: Run) -> dict[str, Any]:
        return self._summary(self._files.catalog.one(_SUMMARIES, run.rid, None, None, run.rid))

    def _summary(self, row: tuple[Any, ...]) -> dict[str, Any]:
        rid, seg_id, run_id, status, tags, parent, fork_seq, started_ms, ended_ms, goal = row
        tail: tuple[int, str | None, int, bytes | None] | None = None
        noted = {}
        try:
            if status != "purged" and (end := self._files.archived_end(rid, seg_id)):
                tail, noted = (end[0], None, 0, None), {"cost_usd": end[1]}
            elif status != "purged":
                tail = self.tail(rid, seg_id) or (fork_seq or 0, None, 0, None)
        except (StorageError, PurgedError):  # one lost segment must not hide the other runs
            status = self._files.catalog.value("SELECT status FROM runs WHERE rid = ?", rid)  # it may be purged by now
        if tail and tail[1] and status == "live":
            status, ended_ms = tail[1], tail[2]
        from activegraph_cli.log.run_record import RunRecord

        record = RunRecord(run_id, parent, fork_seq, goal, tags, "", status, started_ms, ended_ms, None)
        return record.summary(tail[0], tail[2]) | noted if tail else record.summary(None, None)

    def start(
        self, goal: str, tags: str, env: str, write_first_event: Callable[[Run], object], run_id: str | None = None
    ) -> Run:
        files = self._files
        # Both locks come first, so that being busy leaves nothing behind.
        with files.lock(), files.lock(seg_id := self._segment_for_new_run()):
            with files.changing_catalog():
                run = self._insert(seg_id, goal, tags, env, None, None, None, run_id)
            try:
                write_first_event(run)
            except Error:
                if self.tail(run.rid, seg_id) is None:
                    with files.changing_catalog() as catalog:
                        catalog.run("DELETE FROM runs WHERE rid = ?", run.rid)
                raise
        return run

    def fork(
        self, parent: Run, seq: int, goal: str, tags: str, env: str, chain_seed: bytes | None, close_parent: bool
    ) -> Run:
        files = self._files
        with files.lock():
            seg_id = self._segment_for_new_run()
            # Closing takes the parent's write lock, so that no append that found it live is still under way.
            with files.lock(parent.own.segment if close_parent else 0), files.changing_catalog():
                status = self.status(parent)
                if status == "purged":
                    raise PurgedError(f"run {parent.id} was purged")
                if close_parent and status == "live":
                    self.set_status(parent.rid, "forked", now_ms())
                return self._insert(seg_id, goal, tags, env, parent.rid, seq, chain_seed)

    def entries(self) -> Iterator[RunRecord]:
        from activegraph_cli.log.run_record import RunRecord

        for rid, seg_id, *fields in self._files.catalog.rows(_ENTRIES):
            entry = RunRecord(*fields)
            tail = self.tail(rid, seg_id) if entry.status == "live" else None
            yield entry._replace(status=tail[1], ended_ms=tail[2]) if tail and tail[1] else entry

    def adopt(self, entry: RunRecord) -> None:
        with self._files.lock():
            seg_id, ended_ms = self._segment_for_new_run(), entry.ended_ms and max(entry.ended_ms, entry.started_ms)
            with self._files.changing_catalog() as catalog:
                catalog.run(_ADOPT, seg_id, *entry._replace(ended_ms=ended_ms))

    def close(self, run: Run, status: str, ended_ms: int) -> None:
        with self._files.lock(), self._files.lock(run.own.segment), self._files.changing_catalog():
            self.set_status(run.rid, status, ended_ms)

    def record_end(self, run: Run) -> None:
        tail = self.tail(run.rid, run.own.segment) if self.listed_status(run) == "live" else None
        if tail and tail[1]:
            with self._files.changing_catalog():
                self.set_status(run.rid, tail[1], tail[2])

    def active_is_full(self) -> bool:
        active = self._files.segment(self._files.active_id())
        pages, free, page_size = (active.value(f"PRAGMA {n}") for n in ("page_count", "freelist_count", "page_size"))
        return bool((pages - free) * page_size > self._files.settings.seg_max_bytes)

    def roll_over_if_full(self) -> bool:
        """Start a new segment if the active one is full, and say whether it was.

        The caller holds the catalog's lock.
        """
        if is_full := self.active_is_full():
            from activegraph_cli.log.sqlite.rollover import add_segment

            add_segment(self._files)
        return is_full

    def _segment_for_new_run(self) -> int:
        self._files.require_current()
        self._files.refresh()
        self.roll_over_if_full()
        return self._files.active_id()

    def set_status(self, rid: int, status: str, ended_ms: int) -> None:
        sql = "UPDATE runs SET status = ?, ended_ms = max(started_ms, ?) WHERE rid = ? AND status = 'live'"
        self._files.catalog.run(sql, status, ended_ms, rid)

    def _insert(
        self,
        seg_id: int,
        goal: str,
        tags: str,
        env: str,
        parent_rid: int | None,
        seq: int | None,
        seed: bytes | None,
        wanted_id: str | None = None,
    ) -> Run:
        started_ms = now_ms()
        for run_id in new_run_ids(wanted_id):
            if self._files.catalog.rows(
                "INSERT INTO runs (run_id, seg_id, parent_rid, fork_seq, goal, started_ms, env, tags, chain_seed)"
                " VALUES (?, ?, ?, ?, ?, ?, jsonb(?), jsonb(?), ?) ON CONFLICT (run_id) DO NOTHING RETURNING rid",
                *(run_id, seg_id, parent_rid, seq, goal, started_ms, env, tags, seed),
            ):
                return self.get(run_id)
        raise Error("no run id is free in this second; is the clock stuck?")


def remember_keys(catalog: Database, keys: Collection[ErasedKey]) -> None:
    """The same as the method, within a transaction of the caller's."""
    catalog.run_many("INSERT OR IGNORE INTO config VALUES (?, ?)", [key.row for key in keys])
