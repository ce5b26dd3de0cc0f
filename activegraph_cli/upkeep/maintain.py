"""`maintain`, the routine upkeep. A step that fails does not keep the later ones from their work."""

from __future__ import annotations

import os
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.errors import Error, as_error
from activegraph_cli.log.model import now_ms
from activegraph_cli.log.sqlite import archived
from activegraph_cli.log.sqlite.archive_cache import Cache
from activegraph_cli.log.sqlite.runs import remember_keys
from activegraph_cli.upkeep import archive, erase, retention, seal
from activegraph_cli.upkeep.lock import remove_leftovers, upkeep

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.session import Session

_KEPT_ACCESS_LOGS = 3
_UNSTARTED = (
    "SELECT rid, run_id FROM runs WHERE seg_id = ? AND status = 'live' AND parent_rid IS NULL AND started_ms <= ?"
)


class Maintenance:
    """One `maintain`: its steps, and what they did. `policy` says which old runs to erase, if any."""

    def __init__(self, session: Session, policy: retention.RetentionRules | None) -> None:
        self._session = session
        self._log = session.sqlite_log()
        self._files = self._log.files
        self._policy = policy
        self._faults: list[Error] = []
        self._sealed: list[int] = []
        self._dropped: list[int] = []
        self._failed: list[str] = []
        self._rolled_over = False
        self._plan = retention.Erasures([], [], [])

    def run(self) -> dict[str, object]:
        with upkeep(self._log):
            self._steps()
        if self._faults:
            first = self._faults[0]
            first.message = "; ".join(dict.fromkeys(fault.message for fault in self._faults))
            first.result = self._result()
            raise first
        return self._result()

    def dry_run(self) -> dict[str, object]:
        files = self._files
        if self._policy:
            self._plan = retention.plan(self._log, self._policy)
        going = {run.rid for run in self._listed(self._plan)}
        self._rolled_over = self._log.runs.active_is_full()
        for seg_id in files.in_states(
            "draining", "sealing", "sealed", "archived", "quarantined", "active" * self._rolled_over
        ):
            runs = files.catalog.rows("SELECT rid, status FROM runs WHERE seg_id = ?", seg_id)
            staying = {status for rid, status in runs if rid not in going} - {"purged"}
            if not staying:
                self._dropped.append(seg_id)
            elif "live" not in staying and files.state(seg_id) not in ("sealed", "archived", "quarantined"):
                self._sealed.append(seg_id)
        return self._result() | {"dry_run": True}

    def _result(self) -> dict[str, object]:
        result: dict[str, object] = {
            "sealed": self._sealed,
            "dropped": self._dropped,
            "rolled_over": self._rolled_over,
            "failed_runs": self._failed,
        }
        if self._policy:
            result |= {"erased": self._plan.erased, "kept": self._plan.kept}
        return result

    def _steps(self) -> None:
        files = self._files
        with self._step():
            remove_leftovers(files)
            self._rotate_access_log()
        with self._step():
            if self._log.runs.active_is_full():
                with files.lock():
                    self._rolled_over = self._log.runs.roll_over_if_full()
        for seg_id in files.in_states("active", "draining"):
            with self._step():
                self._settle_runs(seg_id)
        for seg_id in files.in_states("sealed", "archived"):
            with self._step():
                self._mark_if_it_hides_runs(seg_id)
        if self._policy:
            with self._step():
                self._mark_expired(self._policy)
        # Dropping comes first: it needs no room, and makes some.
        for seg_id in files.in_states("draining", "sealing", "sealed", "archived", "quarantined"):
            with self._step():
                if seal.drop_if_purged(files, seg_id):
                    self._dropped.append(seg_id)
        for path in map(files.path, files.in_states("sealed")):
            if not os.path.exists(path):
                self._session.warn(f"{path} is missing; put back a backup's copy")
        sealable = files.in_states("draining", "sealing")
        for done, seg_id in enumerate(sealable):
            self._session.caller.progress(done, len(sealable))
            with self._step():
                if seal.seal_if_ready(self._log, seg_id):
                    self._sealed.append(seg_id)
        with self._step():
            if segments := erase.unfinished(files):
                erase.finish(self._session, files, segments)
        for seg_id in files.in_states("sealed", "archived"):
            with self._step():
                seal.update_rollups(files, seg_id)
        for seg_id in archived.stems(files.catalog):
            with self._step():
                archive.tidy(files, seg_id)
        with self._step():
            Cache(files.folder, files.settings).trim()

    @contextmanager
    def _step(self) -> Iterator[None]:
        try:
            yield
        except (Error, OSError) as cause:
            self._faults.append(as_error(cause))

    def _settle_runs(self, seg_id: int) -> None:
        """Mend the catalog after crashes: record the ends that it missed, and fail the runs that never got an event."""
        files, runs = self._files, self._log.runs
        seal.live_runs(self._log, seg_id)
        for rid, run_id in files.catalog.rows(_UNSTARTED, seg_id, max(0, now_ms() - 1000 * files.settings.run_grace_s)):
            if runs.tail(rid, seg_id) is None:
                with files.lock(), files.lock(seg_id), files.changing_catalog():
                    if runs.tail(rid, seg_id) is None:
                        runs.set_status(rid, "failed", now_ms())
                        self._failed.append(run_id)

    def _mark_if_it_hides_runs(self, seg_id: int) -> None:
        """Have a sealed segment rewritten if `purge` has only hidden a run in it. The catalog's count says when."""
        files = self._files
        if archive.holds_purged_runs(files, seg_id) and erase.holds_purged_events(files, seg_id):
            with files.changing_catalog() as catalog:
                erase.mark(catalog, (), [seg_id])

    def _mark_expired(self, policy: retention.RetentionRules) -> None:
        with self._files.changing_catalog() as catalog:  # planned under the lock, so that no fork slips in
            plan = retention.plan(self._log, policy)
            if listed := self._listed(plan):
                erase.mark(catalog, listed, {run.segment for run in listed})
                remember_keys(catalog, plan.keys)
        self._plan = plan

    def _listed(self, plan: retention.Erasures) -> list[erase.Listed]:
        sql = "SELECT rid, run_id, seg_id FROM runs WHERE run_id = ?"
        return [erase.Listed(*self._files.catalog.one(sql, run_id)) for run_id in plan.erased]

    def _rotate_access_log(self) -> None:
        path = os.path.join(self._files.folder, layout.ACCESS_LOG)
        if os.path.exists(path) and os.path.getsize(path) > self._files.settings.access_log_max:
            for n in range(_KEPT_ACCESS_LOGS, 0, -1):
                with suppress(FileNotFoundError):
                    os.replace(f"{path}.{n - 1}" if n > 1 else path, f"{path}.{n}")
