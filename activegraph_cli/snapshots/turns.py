"""Taking a snapshot at each turn of a tool loop, and one when the attempt ends."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.errors import Error, as_error
from activegraph_cli.redaction import in_message
from activegraph_cli.snapshots.presence import has_snapshots
from activegraph_cli.steps.notes import notes_of
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.snapshots.kept import Kept
    from activegraph_cli.snapshots.losses import Losses
    from activegraph_cli.snapshots.model import Entry
    from activegraph_cli.snapshots.scanner import Scanner

# By run, those of the attempts that this process is making. The gateway's thread begins them, and `exec` ends them.
_begun: dict[str, TurnSnapshots] = {}
_MAX_FAULTS_IN_A_ROW = 3


class TurnSnapshots:
    """The snapshots of one attempt."""

    def __init__(self) -> None:
        self._scanner: Scanner | None = None
        self._is_off = False
        self._has_served_tools = False
        self._is_sure_of_the_folder = False
        self._start = ""
        self._fault = ""
        self._faults_in_a_row = 0

    def take(self, session: Session, run: Run, seq: int) -> None:
        """Keep the files as they are for the request at `seq`, which is written and is about to be sent."""
        if not self._is_off and self._joins_the_attempt(session, run):
            from activegraph_cli.snapshots.model import TURN, Entry

            self._is_sure_of_the_folder = True
            self._keep(session, run, Entry(seq, TURN))

    def note_served_tools(self, session: Session, run: Run) -> None:
        """The agent is about to be served an answer that calls tools, and no request may follow what those do."""
        if self._has_served_tools or self._is_sure_of_the_folder or self._is_off:
            return
        self._has_served_tools = True
        # Afterwards, a file that a tool has removed or reverted could not be told from a lost edit.
        if self._joins_the_attempt(session, run) and (losses := _losses_now(session, run)):
            self._is_sure_of_the_folder = not losses.lost

    def take_last(self, session: Session, run: Run) -> None:
        """Keep the files as the attempt has left them, unless a resume would then overlook lost edits."""
        if self._is_off or not (self._is_sure_of_the_folder or self._has_all_the_files(session, run)):
            return
        from activegraph_cli.snapshots.kept import Kept

        self._keep(session, run, Kept(session.log, run).next_end())

    def _joins_the_attempt(self, session: Session, run: Run) -> bool:
        """Whether an attempt that keeps files is being made. If so, its end comes to this object."""
        if _begun.get(run.id) is not self:
            attempt = Scope(session).attempt_on(run)
            if attempt and not attempt.is_check and notes_of(session.log, run).is_on("files"):
                _begun[run.id] = self
            else:
                self._is_off = True
        return not self._is_off

    def _has_all_the_files(self, session: Session, run: Run) -> bool:
        notes = notes_of(session.log, run)
        if not (notes.is_on("files") and (losses := _losses_now(session, run))):
            return False
        # An attempt that came to no tool may have been started in any folder by mistake, or a fork's in its parent's.
        is_its_folder = self._has_served_tools or bool(notes.own_folder) or losses.is_where_the_run_was
        return is_its_folder and losses.lacks_nothing()

    def _keep(self, session: Session, run: Run, entry: Entry) -> None:
        """A failure is a warning, since the agent can do its work all the same."""
        from activegraph_cli.snapshots.kept import Kept
        from activegraph_cli.snapshots.model import named

        kept = Kept(session.log, run)
        if self._faults_in_a_row < _MAX_FAULTS_IN_A_ROW:  # each may have cost the agent a long wait
            try:
                if scanner := self._scanner or self._begin(session, kept):
                    scanner.take(kept, entry._replace(start=self._start))
                    for reason in dict.fromkeys(scanner.newly_left_out.values()):
                        paths = [path for path, why in scanner.newly_left_out.items() if why == reason]
                        session.warn(f"left out of the run's snapshots, since {reason}: {named(paths)}")
                self._faults_in_a_row = 0
                return
            except Exception as cause:
                self._note_fault(
                    session, as_error(cause).message if isinstance(cause, (Error, OSError)) else repr(cause)
                )
        with suppress(Error, OSError):
            Kept(session.log, run).save([entry._replace(fault=self._fault)])

    def _begin(self, session: Session, kept: Kept) -> Scanner | None:
        from activegraph_cli.snapshots.folder import folder_for

        self._start, latest = session.caller.absolute("."), kept.latest()
        if folder := folder_for(session, self._start, notes_of(session.log, kept.run).files, latest):
            from activegraph_cli.snapshots.scanner import Scanner

            self._scanner = Scanner(session, kept, folder, latest.snapshot if latest else "")
            if not (folder.is_repository or folder.has_git):
                session.warn("git is not installed, so the run's snapshots also have the files that it would ignore")
        self._is_off = self._scanner is None
        return self._scanner

    def _note_fault(self, session: Session, fault: str) -> None:
        fault = in_message(fault, session.settings.secrets)
        if fault != self._fault:
            session.warn(f"the files of this turn were not kept: {fault}; `exec --no-files` turns that off")
        self._fault = fault
        self._faults_in_a_row += 1


def take_last(session: Session, run: Run) -> None:
    """Keep the files as an attempt has left them, if its run has snapshots."""
    snapshots = _begun.pop(run.id, None) or TurnSnapshots()
    if session.log.runs.status(run) != "purged" and has_snapshots(session.log, run):
        snapshots.take_last(session, run)


def _losses_now(session: Session, run: Run) -> Losses | None:
    """Today's folder compared with the run's last snapshot, if it has one and they can be compared."""
    if not has_snapshots(session.log, run):
        return None
    from activegraph_cli.snapshots.folder import folder_again
    from activegraph_cli.snapshots.kept import Kept
    from activegraph_cli.snapshots.losses import Losses
    from activegraph_cli.snapshots.of_calls import entry_to_go_on_from

    kept = Kept(session.log, run)
    try:
        if not (entry := entry_to_go_on_from(kept)):
            return None
        folder = folder_again(session, session.caller.absolute("."), notes_of(session.log, run).files, entry)
        return Losses(session, kept, entry, folder)
    except (Error, OSError) as cause:
        session.warn(f"the folder could not be compared with the run's snapshots: {as_error(cause).message}")
        return None
