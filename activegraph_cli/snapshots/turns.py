"""Taking a snapshot at each turn of a tool loop, and one when the attempt ends."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.errors import Error, as_error
from activegraph_cli.redaction import in_message
from activegraph_cli.steps.notes import notes_of
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.snapshots.kept import Kept
    from activegraph_cli.snapshots.scanner import Scanner

# By run, those of the attempts that this process is making. The gateway's thread begins them, and `exec` ends them.
_begun: dict[str, TurnSnapshots] = {}
_MAX_FAULTS_IN_A_ROW = 3


class TurnSnapshots:
    """The snapshots of one attempt."""

    def __init__(self) -> None:
        self._scanner: Scanner | None = None
        self._is_off = False
        self._start = ""
        self._fault = ""
        self._faults_in_a_row = 0

    def take(self, session: Session, run: Run, seq: int, is_last: bool = False) -> None:
        """Keep the files as they are for the request at `seq`, which is written and is about to be sent.

        A failure is a warning, since the agent can do its work all the same.
        """
        if self._is_off:
            return
        from activegraph_cli.snapshots.kept import Kept
        from activegraph_cli.snapshots.model import END_OF_ATTEMPT, TURN, Entry, named

        kept, entry = Kept(session.log, run), Entry(seq, END_OF_ATTEMPT if is_last else TURN)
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

        attempt, notes = Scope(session).attempt_on(kept.run), notes_of(session.log, kept.run)
        if attempt and not attempt.is_check and notes.is_on("files"):
            self._start, latest = session.caller.absolute("."), kept.latest()
            if folder := folder_for(session, self._start, notes.files, latest):
                from activegraph_cli.snapshots.scanner import Scanner

                self._scanner = Scanner(session, kept, folder, latest.snapshot if latest else "")
                _begun[kept.run.id] = self
                if not (folder.is_repository or folder.has_git):
                    session.warn(
                        "git is not installed, so the run's snapshots also have the files that it would ignore"
                    )
        self._is_off = self._scanner is None
        return self._scanner

    def _note_fault(self, session: Session, fault: str) -> None:
        fault = in_message(fault, session.settings.secrets)
        if fault != self._fault:
            session.warn(f"the files of this turn were not kept: {fault}; `exec --no-files` turns that off")
        self._fault = fault
        self._faults_in_a_row += 1


def take_last(session: Session, run: Run) -> None:
    """Keep the files as an attempt has left them, if it has kept any."""
    if (begun := _begun.pop(run.id, None)) and session.log.runs.status(run) != "purged":
        # It stands after the last event, so a fork from that has the files of its turn.
        begun.take(session, run, session.log.events.head(run) + 1, is_last=True)
