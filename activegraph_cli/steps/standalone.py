"""Calls that are part of no script and no firing. They have no attempt, so each looks its own past up in the log."""

from __future__ import annotations

from itertools import islice

from activegraph_cli.errors import BusyError
from activegraph_cli.hashing import sha3
from activegraph_cli.log import marks
from activegraph_cli.log.outcome import ANSWER, EMPTY, outcome_of
from activegraph_cli.log.tries import is_running, latest_response
from activegraph_cli.steps.answers import Answers, Turn, step_id
from activegraph_cli.steps.identity import Identity
from activegraph_cli.steps.inherited_input import read_for
from activegraph_cli.steps.offline import may_only_be_served
from activegraph_cli.steps.try_input import noted_inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.calls import Request
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.settings import Settings
    from activegraph_cli.steps.answers import Terms
    from activegraph_cli.steps.call_writer import CallWriter
    from activegraph_cli.steps.waiting import Waiting


# A batch has its gates asked change by change, so the call that is wanted is one of the last.
_MAX_GATE_CALLS_SEARCHED = 200
# Input that a command inherited is in no index. With --stdin it is, and there is no such limit.
_MAX_OTHER_INPUTS = 1000
_MAX_CALLS_AT_ONCE = 1000


class Latest(Answers):
    """A lone call is served the lineage's latest answer to its request."""

    def __init__(self, log: Log, run: Run) -> None:
        self.identity = Identity(is_exact=True)
        self._log = log
        self._run = run

    def take(self, request: Request, terms: Terms) -> Waiting[Turn]:
        yield from ()
        turn = self._turn_for(request, terms)
        if request.has_surroundings and not (turn.answer or turn.last_try or terms.fresh):
            from activegraph_cli.steps.matching import bare_request

            # A call that was stored without its surroundings matches without them.
            bare = self._turn_for(bare_request(request, {}), terms)
            if seq := bare.answer.caused_by if bare.answer else bare.last_try:
                asked = self._log.events.at(self._run, seq)
                if marks.SURROUNDED not in marks.Marks(asked.type, asked.ctx):
                    bare.is_surrounded = False
                    return bare
        return turn

    def write_request(self, turn: Turn, writer: CallWriter) -> int:
        for _ in range(0 if turn.terms.insists or turn.request.has_key else _MAX_CALLS_AT_ONCE):
            try:
                return super().write_request(turn, writer)
            except BusyError:
                # The caller may have started several at once, of which another has taken this number.
                if (
                    not turn.idem
                    or (free := _key_of_try(turn.identity, self._tries_of(turn.identity)[0] + 1)) == turn.idem
                ):
                    raise
                turn.idem = free
        return super().write_request(turn, writer)

    def _turn_for(self, request: Request, terms: Terms) -> Turn:
        turn = Turn(request, terms, self.identity.of(request))
        if terms.once or request.has_key:
            self._find_numbered_try(turn)
        else:
            digest = sha3(request.text.encode())
            answer = self._latest_answer(digest)
            turn.step_id = step_id(self._run.id, digest, -answer.seq if answer else 0)
            turn.offer(answer)
        if terms.input and terms.input.is_fed and not (turn.answer and self._has_input(turn, turn.answer)):
            self._find_by_input(turn)
        return turn

    def _has_input(self, turn: Turn, response: Event) -> bool:
        return turn.terms.has_input(read_for(response.payload), self.identity)

    def _find_by_input(self, turn: Turn) -> None:
        """Give the turn the answer or else the step id of a call that read the same. Other input is another step."""
        log, run, terms, digest = self._log, self._run, turn.terms, sha3(turn.request.text.encode())
        tries = {seq: read for seq, read in noted_inputs(log, run).items() if log.events.at(run, seq).hash == digest}
        has_answers, answered = turn.answer or terms.once or terms.fresh, 0
        turn.answer = None
        turn.marks.pop(marks.RENEWS, None)
        for response in islice(log.events.responses(run, digest), _MAX_OTHER_INPUTS):
            fits = terms.has_input(read := read_for(response.payload), self.identity)
            if read and response.caused_by:
                tries[response.caused_by] = read
            if fits and _is_answer(response):
                turn.offer(response)
                answered = response.caused_by or 0
                break
            if fits and not has_answers:  # this keeps a polling loop quick
                break
        if turn.answer or not tries:
            return
        turn.step_id = step_id(run.id, digest, -max(tries))
        for seq in sorted(tries, reverse=True):
            if seq > answered and terms.has_input(tries[seq], self.identity):
                asked = log.events.at(run, seq)
                turn.step_id = marks.Marks(asked.type, asked.ctx).word(marks.STEP_ID)
                return

    def _latest_answer(self, digest: bytes) -> Event | None:
        events, run = self._log.events, self._run
        newest = next(iter(events.responses(run, digest)), None)
        if newest is None or _is_answer(newest):
            return newest
        # A plain call is made only if it finds no answer, so there is none before it. This keeps a polling loop quick.
        after = 0
        if newest.caused_by:
            asked = events.at(run, newest.caused_by)
            found = marks.Marks(asked.type, asked.ctx)
            is_lone = marks.CALL in found and not found.number(marks.CALL)
            if is_lone and marks.RENEWS not in found and marks.IN_GATE not in found:
                after = asked.seq
        return next(filter(_is_answer, events.responses(run, digest, after, without_failures=True)), None)

    def _find_numbered_try(self, turn: Turn) -> None:
        """Fill in the turn of a call that has a key or is not repeatable.

        Its requests have the idem keys `call:IDENTITY:N`. By those it finds its last try, whatever the argv was,
        and even if that has no response.
        """
        log, run = self._log, self._run
        count, last_try = self._tries_of(turn.identity)
        turn.idem = _key_of_try(turn.identity, count + 1)
        if not count and turn.request.has_key:
            # A keyed call to an MCP tool may be stored under the identity of its whole request.
            last_try = self._tries_of(self.identity.of_content(turn.request))[1]
        if not last_try or self._is_left_behind(turn, last_try):
            answer = self._latest_answer(sha3(turn.request.text.encode()))
            turn.step_id = step_id(run.id, turn.identity, -answer.seq if answer else 0)
            turn.offer(answer)
            return
        response = latest_response(log, run, last_try)
        if response and _is_answer(response):
            turn.step_id = step_id(run.id, turn.identity, -response.seq)
            turn.offer(response)
            return
        request = log.events.at(run, last_try)
        found = marks.Marks(request.type, request.ctx)
        turn.step_id, turn.last_try = found.word(marks.STEP_ID), last_try
        if renewed := found.number(marks.RENEWS):  # a renewal that failed leaves the old answer standing
            turn.offer(latest_response(log, run, renewed))

    def _is_left_behind(self, turn: Turn, last_try: int) -> bool:
        """Whether a call that is only not repeatable by default has nothing to do with its last numbered try.

        That is so if it has been made since in another way, or if that try runs beside it on other input.
        """
        terms = turn.terms
        if terms.insists or turn.request.has_key:
            return False
        newest = next(iter(self._log.events.responses(self._run, sha3(turn.request.text.encode()))), None)
        if newest and (newest.caused_by or 0) > last_try:
            return True
        return bool(terms.input and terms.input.is_fed) and is_running(self._log, self._run, last_try)

    def _tries_of(self, identity: bytes) -> tuple[int, int]:
        """How many numbered tries there are, and the seq of the last. It counts by doubling, and then by halving."""
        stored = self._log.preview(self._run)
        count, last_seq, stride = 0, 0, 1
        while stride:
            if seq := stored.seq_of_idem(_key_of_try(identity, count + stride), True):
                count, last_seq, stride = count + stride, seq, 2 * stride
            else:
                stride //= 2
        return count, last_seq


class ForGate(Latest):
    """A gate's call is made afresh for each change that the gate judges.

    `judging` is CHANGE:PASS. The gate is asked again within one pass if the run moves, and is then served. In a check
    PASS is empty, and the gate is served what it was told about that change, even a failure.
    """

    def __init__(self, log: Log, run: Run, judging: str, settings: Settings) -> None:
        super().__init__(log, run)
        self._settings = settings
        self._judging = judging

    def take(self, request: Request, terms: Terms) -> Waiting[Turn]:
        yield from ()
        events, run, digest = self._log.events, self._run, sha3(request.text.encode())
        turn = Turn(request, terms, self.identity.of(request))
        turn.step_id = step_id(f"{run.id} {self._judging}", digest, 0)
        turn.marks[marks.JUDGING] = self._judging
        is_check = self._judging.endswith(":")
        for searched, response in enumerate(events.responses(run, digest)):
            asked = events.at(run, response.caused_by or response.seq)
            if marks.Marks(asked.type, asked.ctx).word(marks.JUDGING).startswith(self._judging):
                turn.offer(response if is_check or _is_answer(response) else None)
                return turn
            if searched >= _MAX_GATE_CALLS_SEARCHED:
                break
        # CHANGE is a hash of the unmasked change, so in a check with a mask no recorded call has today's.
        if may_only_be_served(self._settings, request, terms):
            turn.offer(self._latest_answer(digest))
        return turn


def _key_of_try(identity: bytes, number: int) -> str:
    return f"call:{identity.hex()[:24]}:{number}"


def _is_answer(response: Event) -> bool:
    return outcome_of(response.payload) in (ANSWER, EMPTY)
