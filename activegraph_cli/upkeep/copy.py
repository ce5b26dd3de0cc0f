"""`copy`: one store into another, on either back end. It resumes from whatever the target already has."""

from __future__ import annotations

import os
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING

from activegraph_cli.errors import Error, InvalidError, PurgedError
from activegraph_cli.jsontext import parse
from activegraph_cli.log.append import Appender
from activegraph_cli.log.digest import digest_of, stored_events
from activegraph_cli.log.model import Run
from activegraph_cli.log.spool import Spool
from activegraph_cli.log.verbatim import verbatim_draft
from activegraph_cli.packformat.content import Installed
from activegraph_cli.packformat.manifest import read_pack
from activegraph_cli.session import Session
from activegraph_cli.settings import postgres_url
from activegraph_cli.snapshots.kept import copy_snapshots

if TYPE_CHECKING:
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.run_record import RunRecord

_EVENTS_PER_COMMIT = 10_000


def copy_store(session: Session, to: str) -> dict[str, object]:
    if absence := session.missing_store():
        raise InvalidError(absence)
    # A mistyped URL, or libpq's other form, must not become a folder with a password in its name.
    is_url = "://" in to or "password=" in to or to.startswith(("postgresql:", "postgres:"))
    try:
        url = postgres_url(to) if is_url else ""
    except ValueError as expected:  # the word may hold a password, and is not repeated
        raise InvalidError(f"--to must be a folder, or {expected}") from None
    # On its way to a server, the store's own folder becomes this host's.
    folder = session.folder if is_url else session.caller.absolute(to)
    with closing(Session(session.variables | {"AG_URL": url}, session.caller, folder)) as other:
        source, target = session.log, other.open_log(create=True)
        if source.is_shared == target.is_shared and (
            source.identity == target.identity if is_url else os.path.samefile(session.folder, folder)
        ):
            raise InvalidError("the target is this store itself")
        return _Transfer(session, target, folder).make()


def _from(run: Run, after: int) -> Run:
    """The run's own events after a seq, without those that it inherits."""
    return Run([(run.rid, run.id, run.own.segment, after)])


class _Transfer:
    """One `copy`: the packs, the behaviours, and then each run, whose digests are compared."""

    def __init__(self, session: Session, target: Log, folder: str) -> None:
        self._session = session
        self._source = session.log
        self._target = target
        self._folder = folder
        self._counts = {"runs": 0, "events": 0, "copied": 0}

    def make(self) -> dict[str, object]:
        source, target = self._source, self._target
        # Listed first, so that each fork's parent is copied at least as far as the fork point.
        entries, there = list(source.runs.entries()), {entry.id: entry for entry in target.runs.entries()}
        for entry in entries:
            self._require_same_run(entry, there.get(entry.id))
        newest = set(source.packs.newest().values())
        for content_hash in sorted(source.packs.hashes(), key=newest.__contains__):
            files = Installed(source.packs, content_hash)
            target.packs.put(read_pack(files, content_hash).name, content_hash, files)
        for row in (behaviors := source.behaviors.rows()):
            target.behaviors.put(row, trusted=source.behaviors.trusts(row))
        for name in sorted({row[0] for row in target.behaviors.rows()} - {row[0] for row in behaviors}):
            self._session.warn(f"only the target has the behaviour {name}; `behavior-remove` there removes it")
        for done, entry in enumerate(entries):
            self._session.caller.progress(done, len(entries))
            self._copy(entry)
        self._copy_erased_keys({entry.id for entry in entries if entry.status == "purged"})
        return {"ok": True, **self._counts, "behaviors": len(behaviors), "verified": True}

    def _copy_erased_keys(self, purged: set[str]) -> None:
        """A key that has been freed since an earlier copy is freed there too, or it would hide its new run."""
        ours, theirs = set(self._source.runs.erased_keys()), self._target.runs.erased_keys()
        self._target.runs.forget_keys([key for key in theirs if key.run_id in purged and key not in ours])
        self._target.runs.remember_keys(ours)

    def _require_same_run(self, entry: RunRecord, there: RunRecord | None) -> None:
        if there is None:
            return
        if (there.parent, there.fork_seq, there.started_ms) != (entry.parent, entry.fork_seq, entry.started_ms):
            raise Error(f"the target has another run with the id {entry.id}; nothing was copied")
        if entry.status == "purged" != there.status:
            raise Error(f"run {entry.id} is purged here, and not in the target", hint="purge it there, and copy again")

    def _copy(self, entry: RunRecord) -> None:
        source, target = self._source, self._target
        self._counts["runs"] += 1
        target.runs.adopt(entry if entry.status == "purged" else entry._replace(status="live", ended_ms=None))
        try:
            ours, theirs = source.runs.get(entry.id), target.runs.get(entry.id)
        except PurgedError:
            if entry.status != "purged":
                self._session.warn(f"run {entry.id} was not copied, since it has been purged here or in the target")
            return
        # Two copies that found the same head would both append from there.
        with target.lease(theirs, "copy"):
            self._catch_up(ours, theirs)
        if notes := source.runs.notes(ours.rid):
            target.runs.set_notes(theirs.rid, notes)
        copy_snapshots(source, ours, target, theirs)
        target.runs.record_end(theirs)
        if entry.status != "live":
            target.runs.close(theirs, entry.status, entry.ended_ms or entry.started_ms)

    def _catch_up(self, ours: Run, theirs: Run) -> None:
        source, target, after = self._source, self._target, ours.own.after
        if (reached := target.events.head(theirs)) > after:
            self._compare(ours, theirs, reached)
        drafts = (
            verbatim_draft(event, dict(parse(event.payload))) for event in stored_events(source, _from(ours, reached))
        )
        appender = Appender(target, theirs, self._folder, chain=False, warn=self._session.warn)
        while (spool := Spool(self._folder, islice(drafts, _EVENTS_PER_COMMIT))).count:
            self._counts["copied"] += appender.append(spool).count
        if (head := target.events.head(theirs)) > reached:
            self._compare(ours, theirs, head)
        self._counts["events"] += head - after

    def _compare(self, ours: Run, theirs: Run, until: int) -> None:
        sides = ((self._source, ours), (self._target, theirs))
        if len({digest_of(log, _from(run, run.own.after), until, lambda *_: None) for log, run in sides}) > 1:
            hint = "has the target been written to? `active-graph verify` checks each side"
            raise Error(f"run {ours.id} has another digest in the target, up to seq {until}", hint=hint)
