"""Telling the user of recorded answers that a resume did not use, and of what came in their place."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import quoted
from activegraph_cli.jsontext import parse
from activegraph_cli.log import marks
from activegraph_cli.log.calls import Request, label_of
from activegraph_cli.log.model import REQUESTS
from activegraph_cli.steps.align import counterpart, worded_change
from activegraph_cli.steps.try_input import with_known_input

if TYPE_CHECKING:
    from activegraph_cli.log.model import Event
    from activegraph_cli.session import Session
    from activegraph_cli.steps.resumed_calls import ResumedCalls

_MAX_NAMED = 10


def warn_of_unused(session: Session, attempt: ResumedCalls, has_finished: bool) -> None:
    """Name the answers that an attempt left unused.

    One that has not finished may only have stopped short of an answer. Then we warn only if the script was served a
    later one, or made a new call of the same name.
    """
    events, run, values = session.log.events, attempt.run, session.values(attempt.run)
    made, count = _new_calls(session, attempt), 0
    for seq, is_passed in attempt.unused_answers():
        recorded = Request(events.at(run, seq).payload, values)
        alike = made.get(recorded.label, [])
        if not (has_finished or is_passed or (alike and not _was_tried_before(session, attempt, alike[0]))):
            continue
        count += 1
        if count > _MAX_NAMED:
            del alike[:1]
            continue
        told = f"the recorded answer of {quoted(recorded.label)} (seq {seq}) was not used"
        if alike:
            candidates = [parse(Request(event.payload, values).whole) for event in alike[:_MAX_NAMED]]
            new = alike.pop(counterpart(parse(recorded.whole), candidates))
            old, made_instead = (with_known_input(session, run, event) for event in (events.at(run, seq), new))
            change = worded_change(attempt.identity, old, made_instead)
            session.warn(f"{told}, and seq {new.seq} was made in its place: {change}")
        elif others := [(listed[0].seq, name) for name, listed in made.items() if listed]:
            first_seq, name = min(others)
            instead = f"the first new call was {quoted(name)} (seq {first_seq})"
            session.warn(f"{told}, since the script did not ask for it; {instead}")
        else:
            session.warn(f"{told}, since the script did not ask for it")
    if count > _MAX_NAMED:
        session.warn(f"and {count - _MAX_NAMED} more recorded answers were not used")


def _new_calls(session: Session, attempt: ResumedCalls) -> dict[str, list[Event]]:
    """The requests that the script itself made in this attempt, by their labels."""
    made: dict[str, list[Event]] = {}
    for event in session.log.events.read(attempt.run, attempt.number - 1, types=REQUESTS):
        found = marks.Marks(event.type, event.ctx)
        if found.number(marks.CALL) == attempt.number and marks.IN_CALL not in found:
            made.setdefault(label_of(event.payload), []).append(event)
    return made


def _was_tried_before(session: Session, attempt: ResumedCalls, request: Event) -> bool:
    """Whether a new request only ran a failure again, and so took the place of no answer."""
    responses = session.log.events.responses(attempt.run, request.hash or b"")
    return any((event.caused_by or 0) < attempt.number for event in responses)
