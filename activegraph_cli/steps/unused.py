"""Telling the user of recorded answers that a resume does not use, and of what came in their place."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from activegraph_cli.errors import DivergedError, quoted
from activegraph_cli.jsontext import masks
from activegraph_cli.jsontext.compare import differences
from activegraph_cli.jsontext.words import changed_words
from activegraph_cli.log import marks
from activegraph_cli.log.model import REQUESTS, label_of
from activegraph_cli.steps.identity import whole_request

if TYPE_CHECKING:
    from activegraph_cli.session import Session
    from activegraph_cli.steps.identity import Identity
    from activegraph_cli.steps.resuming import Resuming

_MAX_NAMED = 10


def in_place_of(session: Session, attempt: Resuming, recorded_seq: int, request: str) -> DivergedError:
    """The error with which `exec --strict` stops."""
    recorded = session.log.events.at(attempt.run, recorded_seq).payload
    difference = _difference(attempt.identity, whole_request(recorded, session.values(attempt.run)), request)
    return DivergedError(
        f"{quoted(label_of(request))} was not started, since it would take the place of the recorded call "
        f"{quoted(label_of(recorded))} (seq {recorded_seq}): {difference}",
        hint="without --strict it is made",
    )


def warn_of_unused(session: Session, attempt: Resuming, number: int, has_finished: bool) -> None:
    """Name the answers that an attempt left unused. `number` is the mark of its own requests.

    One that has not finished may only have stopped short of them, so then a call must have passed or replaced them.
    """
    if not (unused := attempt.unused_answers()):
        return
    events, run, values = session.log.events, attempt.run, session.values(attempt.run)
    made: dict[str, list[tuple[int, str]]] = {}
    for event in events.read(run, number - 1, types=REQUESTS):
        found = marks.Marks(event.type, event.ctx)
        if found.number(marks.CALL) == number and marks.IN_CALL not in found:
            made.setdefault(label_of(event.payload), []).append((event.seq, event.payload))
    warnings: list[str] = []
    for seq, is_passed in unused:
        recorded = events.at(run, seq).payload
        alike = made.get(label := label_of(recorded)) or []
        told = f"the recorded answer of {quoted(label)} (seq {seq}) was not used"
        if alike and (has_finished or is_passed or not _was_tried_before(session, attempt, alike[0][0], number)):
            is_named = len(warnings) < _MAX_NAMED
            recorded, *requests = (
                whole_request(payload, values) if is_named else ""
                for payload in (recorded, *(payload for _, payload in alike[:_MAX_NAMED]))
            )
            new_seq, _ = alike.pop(closest := _closest(recorded, requests))
            shown = _difference(attempt.identity, recorded, requests[closest]) if is_named else ""
            warnings.append(f"{told}, and seq {new_seq} was made in its place: {shown}")
        elif has_finished or is_passed:
            others = [(new_seq, name) for name, listed in made.items() for new_seq, _ in listed[:1]]
            instead = f"; the first new call was {quoted(min(others)[1])} (seq {min(others)[0]})" if others else ""
            warnings.append(f"{told}, since the script did not ask for it{instead}")
    for warning in warnings[:_MAX_NAMED]:
        session.warn(warning)
    if len(warnings) > _MAX_NAMED:
        session.warn(f"and {len(warnings) - _MAX_NAMED} more recorded answers were not used")


def _was_tried_before(session: Session, attempt: Resuming, seq: int, number: int) -> bool:
    """Whether a new request only ran a failure again, and so took the place of no answer."""
    digest = session.log.events.at(attempt.run, seq).hash or b""
    return any((event.caused_by or 0) < number for event in session.log.events.responses(attempt.run, digest))


def _closest(recorded: str, requests: list[str]) -> int:
    from activegraph_cli.jsontext.words import likeness

    return max(range(len(requests)), key=lambda n: likeness(recorded, requests[n]))


def _difference(identity: Identity, recorded: str, request: str) -> str:
    old, new = (identity.what_counts_in_request(payload, None) for payload in (recorded, request))
    path, was, now = next(differences(old, new), ("$", recorded, request))
    options = " ".join(f"--mask {shlex.quote(name)}" for name in masks.that_would_settle(old, new))
    return f"at {masks.readable(path)}, {changed_words(was, now)}" + (
        f"; `exec {options}` would match them" * bool(options)
    )
