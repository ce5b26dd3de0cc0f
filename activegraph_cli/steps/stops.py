"""The reasons for which a resume stops before it makes a call.

Each is a function that returns the error to stop with, or None. To add one, list it in `_REASONS`. What it needs to
know of earlier attempts, it reads from the turn or asks of the `Answers`. From an error's `facts`, `exec` words the
ways to go on (resume/ways_on.py).
"""

from __future__ import annotations

from activegraph_cli.errors import DivergedError, HeldError, quoted, shortened
from activegraph_cli.jsontext import dumps, fields_in
from activegraph_cli.log import marks
from activegraph_cli.log.calls import Request, label_of
from activegraph_cli.log.outcome import UNKNOWN
from activegraph_cli.log.tries import is_unsettled
from activegraph_cli.steps.ancestors import answer_elsewhere

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.errors import Error
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.answers import Answers, Turn

_MAX_SHOWN = 400


def reason_to_stop(session: Session, run: Run, answers: Answers, turn: Turn) -> Error | None:
    """The first reason why the turn's call must not be made, if there is one."""
    for reason in _REASONS:
        if error := reason(session, run, answers, turn):
            return error
    return None


def _last_try_was_cut_off(session: Session, run: Run, answers: Answers, turn: Turn) -> Error | None:
    """This step was started before, and may have had its effect."""
    if turn.last_outcome == UNKNOWN and not turn.terms.may_repeat():
        return unsettled(session, run, turn, turn.last_try)
    return None


def _takes_a_recorded_place(session: Session, run: Run, answers: Answers, turn: Turn) -> Error | None:
    """The script asked for something else at this point before, and got its answer."""
    seq, is_by_chance = answers.displaced_by(turn)
    if not seq:
        return None
    from activegraph_cli.steps.align import change_in_request, worded_change
    from activegraph_cli.steps.matching import bare_request

    events = session.log.events
    recorded, asked = Request(events.at(run, seq).payload, session.values(run)), turn.request
    is_alike = answers.identity.alike.of(bare_request(recorded, {})) == turn.bare
    if is_alike and turn.terms.input and turn.terms.input.mismatched:
        recorded, asked = turn.terms.input.with_inputs(asked)
    error = DivergedError(
        f"{quoted(asked.label)} was not started, since it would take the place of the recorded call "
        f"{quoted(recorded.label)} (seq {seq}): {worded_change(answers.identity, recorded, asked)}"
    )
    error.facts = {"masks": change_in_request(answers.identity, recorded, asked).masks, "is_by_chance": is_by_chance}
    return error


def _namesake_was_cut_off(session: Session, run: Run, answers: Answers, turn: Turn) -> Error | None:
    """An unsettled call of the same name may be this very step, with a request that has changed since."""
    if not turn.terms.once or turn.request.has_key:
        return None
    for seq in answers.unknown_tries(turn.request.label):
        if is_unsettled(session.log, run, seq) and not (_done_by(session, run, seq) or turn.terms.may_repeat()):
            error = unsettled(session, run, turn, seq)
            error.message += "; its request was not quite today's, and if they are one step it needs a --mask"
            return error
    return None


def unsettled(session: Session, run: Run, turn: Turn, seq: int) -> HeldError:
    """The error for a call that waits until the request at `seq` has been settled."""
    error = HeldError(why_unsettled(session, run, seq), hint="\n".join(ways_to_settle(session, run, seq)))
    error.facts = {"unsettled": [seq], "insists": turn.terms.insists}
    return error


def why_unsettled(session: Session, run: Run, seq: int) -> str:
    call = f"{label_of(session.log.events.at(run, seq).payload)} (seq {seq})"
    if found := answer_elsewhere(session.log, run, seq):
        return f"{call} was not started, since run {found[0].id} has made that very call after this fork"
    if other := _done_by(session, run, seq).partition(":")[0]:
        return f"{call} was not started, since run {other} has started that very call, and its outcome is unknown"
    return f"{call} was started and its outcome is unknown, so it is not started again: {_asked(session, run, seq)}"


def _asked(session: Session, run: Run, seq: int) -> str:
    """What tells a call from others of its name, for the person who is to look it up."""
    from activegraph_cli.steps.try_input import with_known_input

    fields = fields_in(with_known_input(session, run, session.log.events.at(run, seq)).whole)
    return shortened(dumps({name: value for name, value in fields.items() if name not in ("name", "api")}), _MAX_SHOWN)


def ways_to_settle(session: Session, run: Run, seq: int) -> list[str]:
    from activegraph_cli.steps.hints import command_line

    line = command_line(session, "settle", run, str(seq))
    if answer_elsewhere(session.log, run, seq):
        return [f"to go on with that answer, `{line} --like-parent`", f"to make the call again, `{line} --retry`"]
    return [f"if it took effect, `{line} --answer TEXT` records TEXT as its output", f"if not, `{line} --retry`"]


def _done_by(session: Session, run: Run, seq: int) -> str:
    request = session.log.events.at(run, seq)
    return marks.Marks(request.type, request.ctx).word(marks.DONE_BY)


_REASONS = (_last_try_was_cut_off, _takes_a_recorded_place, _namesake_was_cut_off)
