"""The reasons for which a resume stops before it makes a call.

Each is a function that returns the error to stop with, or None. To add one, list it in `_REASONS`. What it needs to
know of earlier attempts, it reads from the turn or asks of the `Answers`.
"""

from __future__ import annotations

from activegraph_cli.errors import DivergedError, HeldError, quoted
from activegraph_cli.log.calls import Request
from activegraph_cli.log.outcome import UNKNOWN, outcome_of
from activegraph_cli.log.tries import is_running, latest_response

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.errors import Error
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.answers import Answers, Turn


def reason_to_stop(session: Session, run: Run, answers: Answers, turn: Turn) -> Error | None:
    """The first reason why the turn's call must not be made, if there is one."""
    for reason in _REASONS:
        if error := reason(session, run, answers, turn):
            return error
    return None


def _last_try_was_cut_off(session: Session, run: Run, answers: Answers, turn: Turn) -> Error | None:
    """With --once: this step was started before, and may have had its effect."""
    if turn.terms.once and turn.last_outcome == UNKNOWN:
        return _unsettled(session, run, turn.last_try, turn.request.label)
    return None


def _takes_a_recorded_place(session: Session, run: Run, answers: Answers, turn: Turn) -> Error | None:
    """The script asked for something else at this point before, and got its answer."""
    seq, is_by_chance = answers.displaced_by(turn)
    if not seq:
        return None
    from activegraph_cli.steps.align import worded_change
    from activegraph_cli.steps.matching import bare_request

    events = session.log.events
    recorded, asked = Request(events.at(run, seq).payload, session.values(run)), turn.request
    is_alike = answers.identity.of(bare_request(recorded, {})) == turn.bare
    if is_alike and turn.terms.input and turn.terms.input.mismatched:
        recorded, asked = turn.terms.input.with_inputs(asked)
    hint = "`exec --no-strict` makes it all the same"
    if is_by_chance:
        hint = f"workers may have swapped their answers, or a race has another winner; resume again. {hint}, "
        hint += "but may then repeat that worker's finished steps"
    return DivergedError(
        f"{quoted(asked.label)} was not started, since it would take the place of the recorded call "
        f"{quoted(recorded.label)} (seq {seq}): {worded_change(answers.identity, recorded, asked)}",
        hint=hint,
    )


def _namesake_was_cut_off(session: Session, run: Run, answers: Answers, turn: Turn) -> Error | None:
    """With --once: an unsettled call of the same name may be this very step, with a request that has changed since."""
    if not turn.terms.once or turn.request.has_key:
        return None
    log, name = session.log, turn.request.label
    for seq in answers.unknown_tries(name):
        if is_running(log, run, seq):
            continue
        response = latest_response(log, run, seq)
        if response is None or outcome_of(response.payload) == UNKNOWN:
            error = _unsettled(session, run, seq, name)
            error.message += "; its request was not quite today's, and if they are one step it needs a --mask"
            return error
    return None


def _unsettled(session: Session, run: Run, seq: int, name: str) -> HeldError:
    from activegraph_cli.steps.hints import command_line

    line = command_line(session, "settle", run, str(seq))
    return HeldError(
        f"{name} (seq {seq}) was started and its outcome is unknown, so --once does not start it again",
        hint=f"if it took effect, `{line} --answer TEXT` records TEXT as its output; "
        f"if it did not, `{line} --retry` allows another try",
    )


_REASONS = (_last_try_was_cut_off, _takes_a_recorded_place, _namesake_was_cut_off)
