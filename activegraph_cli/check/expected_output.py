"""What a checked script is expected to print, and what an update keeps of that."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.check import stdout
from activegraph_cli.log import marks
from activegraph_cli.resume.output import IGNORED, NOT_KEPT, recorded_output
from activegraph_cli.steps.notes import changing_notes, notes_of

if TYPE_CHECKING:
    from activegraph_cli.check.divergence import Divergence
    from activegraph_cli.check.effective_run import EffectiveRun
    from activegraph_cli.check.replay import Replay
    from activegraph_cli.log.model import Run
    from activegraph_cli.resume.output import ScriptOutput
    from activegraph_cli.session import Session
    from activegraph_cli.steps.identity import Identity


class ExpectedOutput:
    """The output of a recorded run. `given` may be set to take its place.

    It `is_lacking` if `exec` printed to a terminal. So it is if turns were skipped, since a check takes them all.
    """

    def __init__(self, session: Session, recorded: Run, effective: EffectiveRun, is_ignored: bool) -> None:
        self.given: str | None = None
        self._session = session
        self._run = recorded
        self._last_seq = max(len(effective.all), 1)
        self._notes = notes = notes_of(session.log, recorded)
        self._is_ignored = is_ignored or notes.stdout == IGNORED
        self._is_kept = notes.stdout != NOT_KEPT and marks.SKIPPED not in effective.ending_marks

    @property
    def is_lacking(self) -> bool:
        return not (self._is_kept or self._is_ignored) and self.given is None

    def change_in(
        self, output: ScriptOutput, replay: Replay, in_any_order: bool, identity: Identity
    ) -> Divergence | None:
        expected = self.given
        if expected is None and self._is_kept and not self._is_ignored:
            recorded = recorded_output(self._session, self._run, self._notes)
            expected = stdout.as_text(recorded) if recorded else None
        if expected is None:
            return None
        printed, varying = stdout.as_text(output.pieces()), replay.attempt.varying_words()
        return stdout.difference(expected, printed, identity, in_any_order, self._last_seq, varying)

    def choose_for_update(self, output: ScriptOutput | None, replay: Run, has_changed: bool) -> bool:
        """Give the replay the output that an update is to keep. Returns whether it is of a new kind."""
        recorded = self._notes.stdout
        with changing_notes(self._session, replay) as notes:
            if self._is_ignored:
                notes.stdout = IGNORED
                return recorded != IGNORED
            # A long one is in values, which only today's script has written.
            is_short = recorded.keys() & ("text", "text_base64")
            if is_short and self._is_kept and not has_changed and self.given is None:
                notes.stdout = recorded
        return not self._is_kept and bool(output and any(output.pieces()))
