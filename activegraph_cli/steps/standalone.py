"""Calls that are part of no script and no firing. They have no attempt, so each looks its own past up in the log."""

from __future__ import annotations

from activegraph_cli.hashing import sha3
from activegraph_cli.log import marks
from activegraph_cli.log.outcome import ANSWER, EMPTY, outcome_of
from activegraph_cli.log.tries import response_to
from activegraph_cli.steps.attempt import Turn, step_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Event, Run


# A batch has its gates asked change by change, so the call that is wanted is one of the last.
_MAX_GATE_CALLS_SEARCHED = 200


def latest_answer(log: Log, run: Run, request: str) -> Turn:
    """The turn of a plain call, which is served the lineage's latest answer to its request."""
    digest, after = sha3(request.encode()), 0
    # A call that was made because it found no answer shows that there is none before it. So a poll stays quick.
    newest = next(iter(log.events.responses(run, digest)), None)
    if newest and newest.caused_by and not _is_answer(newest):
        asked = log.events.at(run, newest.caused_by)
        found = marks.Marks(asked.type, asked.ctx)
        is_plain = marks.CALL in found and not found.number(marks.CALL)
        after = asked.seq if is_plain and marks.RENEWS not in found and marks.IN_GATE not in found else 0
    candidates = log.events.responses(run, digest, after, without_failures=True) if newest else ()
    answer = next(filter(_is_answer, candidates), None)
    return Turn(step_id(run.id, digest, -answer.seq if answer else 0), answer)


def numbered_try(log: Log, run: Run, request: str, identity: bytes) -> Turn:
    """The turn of a call with --key or --once, whose requests have the idem keys `call:IDENTITY:N`.

    By those it finds its last try, whatever the argv was, and even if that has no response.
    """
    stored = log.preview(run)

    def seq_of(number: int) -> int:
        return stored.seq_of_idem(f"call:{identity.hex()[:24]}:{number}", True) or 0

    count, step = 0, 1
    while step:  # the count of the tries, found by doubling and then halving
        count, step = (count + step, 2 * step) if seq_of(count + step) else (count, step // 2)
    if count:
        last = log.events.at(run, seq_of(count))
        found, response = marks.Marks(last.type, last.ctx), response_to(log, run, last.seq)
        if response and _is_answer(response):
            turn = Turn(step_id(run.id, identity, -response.seq), response)
        else:
            renewed = found.number(marks.RENEWS)
            turn = Turn(found.word(marks.STEP_ID), response_to(log, run, renewed) if renewed else None, last.seq)
    else:
        turn = Turn(step_id(run.id, identity, 0), latest_answer(log, run, request).answer)
    turn.idem = f"call:{identity.hex()[:24]}:{count + 1}"
    return turn


def for_gate(log: Log, run: Run, request: str, judging: str, is_offline: bool) -> Turn:
    """The turn of a gate's call, which is made afresh for each change that the gate judges.

    `judging` is CHANGE:PASS. The gate is asked again within one pass if the run moves, and is then served. In a check
    PASS is empty, and the gate is served what it was told about that change, even a failure.
    """
    digest = sha3(request.encode())
    turn = Turn(step_id(f"{run.id} {judging}", digest, 0))
    turn.marks[marks.JUDGING] = judging
    is_replay = judging.endswith(":")
    for n, response in enumerate(log.events.responses(run, digest)):
        asked = log.events.at(run, response.caused_by or response.seq)
        if marks.Marks(asked.type, asked.ctx).word(marks.JUDGING).startswith(judging):
            turn.answer = response if is_replay or _is_answer(response) else None
            return turn
        if n >= _MAX_GATE_CALLS_SEARCHED:
            break
    # CHANGE is a hash of the unmasked change, so under a mask no recorded call has today's.
    turn.answer = latest_answer(log, run, request).answer if is_offline else None
    return turn


def _is_answer(response: Event) -> bool:
    return outcome_of(response.payload) in (ANSWER, EMPTY)
