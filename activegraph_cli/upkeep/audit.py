"""Checking a whole store, beside its writers. It takes no lock unless it has something to confirm."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from activegraph_cli.errors import (
    UNREADABLE,
    DamagedError,
    Error,
    InvalidError,
    NotFoundError,
    StorageError,
    UnauthorizedError,
)
from activegraph_cli.log.checksum import key_digests
from activegraph_cli.log.model import CHAIN_START
from activegraph_cli.log.sqlite import archived
from activegraph_cli.log.sqlite.archive_cache import Cache
from activegraph_cli.log.sqlite.files import READABLE
from activegraph_cli.log.sqlite.fingerprint import check_version
from activegraph_cli.log.verify import FAULTS, first_fault, writer_of
from activegraph_cli.s3.connection import UnreachableError
from activegraph_cli.snapshots.kept import snapshot_problems
from activegraph_cli.steps.notes import notes_of
from activegraph_cli.upkeep import archive, file_copies
from activegraph_cli.upkeep.lock import upkeep
from activegraph_cli.upkeep.projection_audit import projection_problems

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.log.model import Run
    from activegraph_cli.log.sqlite.backend import SqliteLog
    from activegraph_cli.log.sqlite.files import Files
    from activegraph_cli.session import Session

    Problem = dict[str, object]

_MAX_PROBLEMS_PER_SEGMENT = 20
_MALFORMED = "SELECT rid, seq FROM run_events WHERE NOT json_valid(payload, 10) OR NOT json_valid(ctx, 10) LIMIT 1"
_KEYS = "SELECT run_id, json(tags), env ->> 'keys' FROM runs WHERE env ->> 'keys' IS NOT NULL"
_RUNS = """
SELECT r.run_id, r.status, r.chain_seed, p.run_id, p.status FROM runs r LEFT JOIN runs p ON p.rid = r.parent_rid
WHERE r.seg_id = ? AND r.status <> 'purged' ORDER BY r.rid"""


def matches_hash(files: Files, seg_id: int) -> bool:
    return file_copies.has_hash(files.path(seg_id), files.file_hash(seg_id))


def verify_files(session: Session, quarantine: bool, local: bool) -> dict[str, object]:
    log = session.sqlite_log()
    states = ("sealed",) if local else ("sealed", "archived")
    sealed = log.files.in_states(*states)
    suspects = []
    for done, seg_id in enumerate(sealed):
        session.caller.progress(done, len(sealed))
        if not _is_sound(log.files, seg_id):
            suspects.append(seg_id)
    result: dict[str, object] = {"checked": len(sealed), "corrupt": []}
    if not suspects and not log.files.in_states("quarantined"):
        return result
    with upkeep(log) as files:  # a rewrite may have been under way
        corrupt = [n for n in suspects if files.state(n) in states and not _is_sound(files, n)]
        put_back = [n for n in corrupt if files.state(n) == "archived" and matches_hash(files, n)]
        released = dict.fromkeys(put_back, "sealed")
        for seg_id in files.in_states("quarantined"):
            if matches_hash(files, seg_id):
                released[seg_id] = "sealed"
            elif not local and archive.is_sound(files, seg_id):
                released[seg_id] = "archived"
        corrupt = [n for n in corrupt if n not in released]
        names = ", ".join(_place(files, n) for n in corrupt)
        if changes := released | {n: "quarantined" for n in corrupt if quarantine}:
            with files.changing_catalog() as catalog:
                catalog.run_many("UPDATE segments SET state = ?2 WHERE seg_id = ?1", changes.items())
        result |= {"corrupt": corrupt, "quarantined": files.in_states("quarantined"), "released": sorted(released)}
    if corrupt:
        raise Error(f"missing, or not as it was sealed: {names}", hint="put back a backup's copy", result=result)
    if names := ", ".join(map(files.path, files.in_states("quarantined"))):
        raise Error(f"still quarantined: {names}", hint="put back a backup's copy, and try again", result=result)
    return result


def _is_sound(files: Files, seg_id: int) -> bool:
    if files.state(seg_id) != "archived":
        return matches_hash(files, seg_id)
    cache, file_hash = Cache(files.folder, files.settings), files.file_hash(seg_id)
    if os.path.exists(cache.path(seg_id, file_hash)) and not cache.is_sound(seg_id, file_hash):
        cache.discard(seg_id)
    return archive.is_sound(files, seg_id)


def _place(files: Files, seg_id: int) -> str:
    stem = archived.stem(files.catalog, seg_id) if files.state(seg_id) == "archived" else None
    return str(archived.object_at(stem, files.file_hash(seg_id))) if stem else files.path(seg_id)


def verify_store(session: Session, require_chain: bool) -> dict[str, object]:
    audit = Audit(session.sqlite_log(), session.caller.progress, require_chain)
    problems = audit.problems() or projection_problems(session)
    result: dict[str, object] = {"ok": not problems, **audit.counts(), "problems": problems}
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise Error(f"{problems[0]['message']}{more}", result=result)
    return result


class Audit:
    """One check of a whole store: its catalog, each segment's file, and each run's events."""

    def __init__(self, log: SqliteLog, progress: Callable[[int, int], None], require_chain: bool = False) -> None:
        self._log = log
        self._files = log.files
        self._progress = progress
        self._chain = "required" if require_chain else "optional"
        self._segments = 0
        self._events: dict[str, int] = {}

    def counts(self) -> dict[str, int]:
        return {"segments": self._segments, "runs": len(self._events), "events": sum(self._events.values())}

    def problems(self, states: tuple[str, ...] = (*READABLE, "quarantined")) -> list[Problem]:
        catalog = self._files.catalog
        if fault := file_copies.integrity_fault(catalog):
            return [{"kind": "integrity", "message": f"{catalog.path} is damaged: {fault}"}]
        found: list[Problem] = []
        if catalog.one("PRAGMA foreign_key_check"):
            found.append({"kind": "catalog", "message": f"{catalog.path} has lost a run's parent or segment"})
        for run_id, tags, digests in catalog.rows(_KEYS):
            if digests != key_digests(tags):
                message = f"{catalog.path} is damaged in the key of run {run_id}"
                found.append({"kind": "catalog", "run": run_id, "message": message})
        for seg_id in self._files.in_states(*states):
            self._segments += 1
            if self._segment_problems(seg_id):
                with upkeep(self._log):  # a purge or a rewrite may have been under way
                    found += self._segment_problems(seg_id)
        return found

    def _segment_problems(self, seg_id: int) -> list[Problem]:
        found: list[Problem] = []
        try:
            for problem in self._look_at_segment(seg_id):
                found.append(problem)
                if len(found) == _MAX_PROBLEMS_PER_SEGMENT:
                    break
        except (UnreachableError, UnauthorizedError, InvalidError):
            raise  # an archive that cannot be asked is no finding about the data
        except Error as error:
            found.append({"kind": "unreadable", "message": error.message})
        except UNREADABLE as cause:
            found.append({"kind": "unreadable", "message": f"{self._files.path(seg_id)} is damaged: {cause!r}"})
        return [{"segment": seg_id, **problem} for problem in found]

    def _look_at_segment(self, seg_id: int) -> Iterator[Problem]:
        files = self._files
        state, path = files.state(seg_id), _place(files, seg_id)
        if state == "quarantined":
            yield {"kind": "quarantined", "message": f"{path} is quarantined"}
        if state not in READABLE:
            return
        if state == "archived":  # the object is what counts, and not a cached copy
            files.forget(seg_id)
            Cache(files.folder, files.settings).open(files.catalog, seg_id, afresh=True).close()
        segment = files.segment(seg_id)
        if state == "sealed" and not matches_hash(files, seg_id):
            yield {"kind": "file_hash", "message": f"{path} does not match its hash"}
        check_version(segment)
        if fault := file_copies.integrity_fault(segment):
            yield {"kind": "integrity", "message": f"{path} is damaged: {fault}"}
            return
        if found := segment.one(_MALFORMED):  # SQLite's own check looks only at the start of a value
            run_id = files.catalog.value("SELECT run_id FROM runs WHERE rid = ?", found[0])
            message = f"{path} is damaged: seq {found[1]} of run {run_id} is no JSON"
            yield {"kind": "integrity", "run": run_id, "seq": found[1], "message": message}
            return
        rid = -1
        while (rid := segment.value("SELECT min(rid) FROM run_events WHERE rid > ?", rid)) is not None:
            if files.catalog.value("SELECT seg_id FROM runs WHERE rid = ?", rid) != seg_id:
                yield {"kind": "stray", "message": f"{path} holds events of rid {rid}, which the catalog does not list"}
        for run_id, *listed in files.catalog.rows(_RUNS, seg_id):
            run = self._log.runs.get(run_id, alone=True)
            try:
                notes_of(self._log, run)
            except (DamagedError, *UNREADABLE):
                message = f"{files.catalog.path} is damaged in the notes of run {run_id}"
                yield {"kind": "catalog", "run": run_id, "message": message}
            yield from snapshot_problems(self._log, run)
            if bad := self._run_fault(run, *listed):
                seq, kind = bad
                yield {"kind": kind, "run": run_id, "seq": seq, "message": f"run {run_id}: seq {seq} {FAULTS[kind]}"}

    def _run_fault(
        self, run: Run, status: str, seed: bytes | None, parent_id: str | None, parent_status: str | None
    ) -> tuple[int, str] | None:
        """The seq and kind of a run's first fault, or None. Inherited events are left to the run that wrote them."""
        log, after = self._log, run.own.after
        seeds = [seed or CHAIN_START]
        if parent_id and after:
            try:
                if parent_status == "purged" or log.events.head(log.runs.get(parent_id, alone=True)) < after:
                    return after, "gap"
                seeds.append(log.events.at(writer_of(log, parent_id, after), after).chain or CHAIN_START)
            except (StorageError, NotFoundError):
                pass  # reported with the ancestor's own segment
        tail = log.runs.tail(run.rid, run.own.segment)
        self._events[run.id] = tail[0] - after if tail else 0
        if status == "done" and not (tail and tail[1]):
            return after + self._events[run.id] + 1, "gap"
        return first_fault(log, run, self._progress, self._chain, after, tuple(seeds))
