"""Writing a recording: a header, the behaviours, the events, and a closing record that vouches for them all."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Raw, dumps
from activegraph_cli.log.digest import Digest, stored_events
from activegraph_cli.log.model import VALUE
from activegraph_cli.reactor.behavior import Behavior
from activegraph_cli.recording.lines import Lines
from activegraph_cli.recording.private import SecretGuard, without_stderr
from activegraph_cli.snapshots.presence import has_snapshots
from activegraph_cli.steps.notes import children_of, notes_of
from activegraph_cli.steps.redraft import is_packed_request

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.notes import Notes

FORMAT = "active-graph recording"
# Version 2 may have values or a gateway, and be followed by its children. A run with none of these is version 1.
# Version 3 also has files.
VERSIONS = (1, 2, 3)


def export(
    session: Session,
    run: Run,
    child: str | None = None,
    labels: Callable[[Run], tuple[str, str]] | None = None,
    with_files: bool = False,
) -> Iterator[str]:
    """The lines of a run's recording, and then those of the runs that its script started.

    `child` is its name in its parent. `labels` gives a run's goal and tags, where they are not the store's.
    `with_files` adds the snapshots.
    """
    if child is None:  # before the first line, since that may go to standard output
        _require_no_secret(session, run, with_files)
    log, notes = session.log, notes_of(session.log, run)
    children = list(children_of(log, notes))
    header = Header(*(labels or log.runs.labels)(run), notes, child, len(children))
    header.note(stored_events(log, run, with_values=False) if notes.folders else ())
    header.has_values = bool(log.events.last(run, (VALUE,)))
    header.files_of = run if with_files and has_snapshots(log, run) else None
    yield from recording_of(session, header, stored_events(log, run), [part.run_id for part in run.slices])
    for name, other in children:
        yield from export(session, other, name, labels, with_files)


def _require_no_secret(session: Session, run: Run, with_files: bool) -> None:
    guard, notes = SecretGuard(session.settings), notes_of(session.log, run)
    guard.require_none_in(run.id, without_stderr(stored_events(session.log, run)))
    guard.require_none(run.id, 0, "", dumps(notes.stdout))
    if with_files:
        from activegraph_cli.recording.files import require_no_secret_in_files

        require_no_secret_in_files(session, run)
    for _, child in children_of(session.log, notes):
        _require_no_secret(session, child, with_files)


class Header:
    """The first line of a recording. It names a starting folder only if `note` finds that an event may hold it."""

    def __init__(self, goal: str, tags: str, notes: Notes, child: str | None, children: int) -> None:
        self.has_values = False
        self.files_of: Run | None = None  # the run whose snapshots follow the events
        self.is_child = child is not None
        self._identity = identity = notes.identity
        self._fields: dict[str, object] = {"goal": goal, "tags": Raw(tags)}
        self._more: dict[str, object] = {"masks": identity.masks, "folders": [], "child": child, "children": children}
        self._more |= {"upstreams": list(notes.upstreams), "keys": notes.keys, "handshakes": notes.handshakes}
        self._more |= {"no_gateway": not notes.is_on("gateway"), "stdout": notes.stdout}
        self._more |= {"http": notes.http, "ignored": notes.ignored}

    def note(self, events: Iterable[Stored]) -> None:
        stdout = self._more["stdout"]
        is_in_values = isinstance(stdout, dict) and "value" in stdout
        found = set(self._identity.folders if is_in_values else self._identity.folders_in(dumps(stdout)))
        for event in events:
            found.update(self._identity.folders_in(event.payload))
            self.has_values |= event.type == VALUE
            if is_packed_request(event):  # its values are not read here
                found.update(self._identity.folders)
        self._more["folders"] = [folder for folder in self._identity.folders if folder in found]

    def described(self) -> dict[str, object]:
        version = 2 if self.has_values or self._more["children"] or self._more["upstreams"] else 1
        more = {name: value for name, value in self._more.items() if value}
        return {"format": FORMAT, "version": 3 if self.files_of else version} | self._fields | more


def recording_of(session: Session, header: Header, events: Iterable[Stored], run_ids: list[str]) -> Iterator[str]:
    """The lines of one run.

    If events mention any of `run_ids`, the last of those is noted, so that a check can give its replay that id.
    """
    settings, head = session.settings, [header.described()]
    head += [] if header.is_child else [Behavior(row).described() for row in session.log.behaviors.rows()]
    preamble = [settings.redacted(dumps(record)) for record in head]
    yield from preamble
    lines, digest = Lines(), Digest()
    mentioned = None
    for event in SecretGuard(settings).passing(run_ids[-1], without_stderr(events)):
        if found := [run_id for run_id in run_ids if run_id in event.payload]:
            mentioned, run_ids = found[-1], run_ids[run_ids.index(found[-1]) + 1 :]
        digest.add(event)
        yield lines.text_of(event)
    of_files = ""
    if header.files_of:
        from activegraph_cli.recording.files import FileLines

        yield from (files := FileLines(session)).of_run(header.files_of)
        of_files = files.digest
    yield dumps(closing_record(preamble, digest, mentioned, of_files))


def closing_record(preamble: list[str], digest: Digest, run_id: str | None, of_files: str) -> dict[str, object]:
    count, value = digest.count, digest.value.hex()
    header = sha3("\n".join([*preamble, run_id] if run_id else preamble).encode()).hex()
    more = {name: text for name, text in (("run", run_id), ("files", of_files)) if text}
    return {"count": count, "digest": f"{count}:{value}", "header": header} | more
