"""`fork --answer`: a fork in which one call had another answer.

The fork shares all that came before that call's response. It then gets the new response, and the rest of each call that
ran beside that one, since those cannot have depended on its answer.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import fields_in, whole_in
from activegraph_cli.jsontext.access import member
from activegraph_cli.llm.api import apis
from activegraph_cli.log import marks
from activegraph_cli.log.digest import stored_events
from activegraph_cli.log.model import END, LABEL_FIELDS, REQUESTS, RESPONSES
from activegraph_cli.log.spool import Spool
from activegraph_cli.resume.given_answer import GivenResponse
from activegraph_cli.steps.history import History
from activegraph_cli.steps.notes import attempts_in_lineage, changing_notes, children_of, notes_of
from activegraph_cli.steps.redraft import redraft, refers_to_values
from activegraph_cli.write.run_writer import RunWriter

if TYPE_CHECKING:
    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.history import RecordedCall


class AnsweredFork:
    """The plan of such a fork. Making it refuses a bad seq or answer, and writes nothing.

    `call` is the seq of the request, and `at_seq` the last one that is shared. `kept` are the requests beside it.
    """

    def __init__(self, session: Session, parent: Run, seq: int, answer: bytes) -> None:
        self._session = session
        self._parent = parent
        self._history = History(notes_of(session.log, parent).identity, session.values(parent))
        self._call = call = self._find(seq)
        self.call, events = call.seq, session.log.events
        first_response = call.replaced_seq or call.response_seq
        self.at_seq = first_response - 1 if first_response else self._end_of_attempt()
        old = events.at(parent, call.response_seq) if call.response_seq else None
        self._response = GivenResponse(session, parent, events.at(parent, call.seq), old, answer)
        ended_ms = events.at(parent, first_response).ts_ms if first_response else 0
        self._beside = {other.seq: other for other in self._history.calls.values() if self._is_beside(other, ended_ms)}
        self.kept = list(self._beside)

    def fill(self, fork: Run) -> None:
        session, writer = self._session, RunWriter(self._session, fork)
        self._take_notes(fork)
        self._warn_of_thread()
        writer.write_unjudged(Spool(session.folder, self._response.drafts(session.values(fork))))
        seqs, ids = dict[int | None, int](), dict[str, str]()
        for event in filter(
            self._is_copied, stored_events(session.log, self._parent, with_values=False) if self.kept else ()
        ):
            if refers_to_values(event):
                writer.write_values(list(session.values(fork).lacking(event.payload, session.values(self._parent))))
            cause = event.caused_by if (event.caused_by or 0) <= self.at_seq else seqs.get(event.caused_by)
            draft, old_id = redraft(session, fork, self._parent, event, ids, cause)
            receipt = writer.write_unjudged(Spool(session.folder, [draft]))
            seqs[event.seq] = receipt.seq or 0
            ids |= {old_id: receipt.id} if old_id and receipt.id and old_id != receipt.id else {}

    def _find(self, seq: int) -> RecordedCall:
        log, run = self._session.log, self._parent
        for _ in self._history.walk(stored_events(log, run, with_values=False)):
            pass
        event = log.events.at(run, seq) if seq <= log.events.head(run) else None
        if call := self._history.calls.get(event.caused_by or 0 if event and event.type in RESPONSES else seq):
            return call
        if event and event.type in LABEL_FIELDS:
            raise InvalidError(
                f"the call at seq {seq} was emitted or imported, so no script would be served its answer"
            )
        raise InvalidError(
            f"seq {seq} of run {run.id} is no call", hint=f"`active-graph calls --run {run.id}` lists them"
        )

    def _end_of_attempt(self) -> int:
        """The last seq of the attempt of a call that got no response. Nothing up to there depended on an answer."""
        call, log = self._call, self._session.log
        if call.firing or not call.attempt:
            return call.seq
        starts = [whole_in(attempt, "number") for attempt in attempts_in_lineage(log, self._parent)]
        starts += [other.attempt for other in self._history.calls.values() if not other.firing]
        ending = log.events.last(self._parent, ("run.ended",)) or log.events.head(self._parent) + 1
        return min(ending, *(start for start in starts if start > call.seq), END) - 1

    def _is_beside(self, other: RecordedCall, ended_ms: int) -> bool:
        """Whether another call had begun before the answered one ended, and so cannot depend on its answer."""
        call, history = self._call, self._history
        if other is call or other.response_seq <= self.at_seq or other.attempt != call.attempt:
            return False
        if other in history.enclosing(call.seq) or call in history.enclosing(other.seq):
            return False
        if other.seq <= self.at_seq:
            return True
        request = self._session.log.events.at(self._parent, other.seq)
        lead_ms = marks.Marks(request.type, request.ctx).number(marks.LEAD_MS)
        return other.seq not in history.made_by and 0 <= request.ts_ms - ended_ms < lead_ms

    def _is_copied(self, event: Stored) -> bool:
        """Whether an event of the parent is copied: it comes after the cut, and belongs to a call that is kept."""
        own = event.caused_by or 0 if event.type in RESPONSES else event.seq
        # Of a firing that is tried again only the calls stand, as on a resume.
        if event.seq <= self.at_seq or (self._call.firing and event.type not in (*REQUESTS, *RESPONSES)):
            return False
        return own in self._beside or any(outer.seq in self._beside for outer in self._history.enclosing(own))

    def _warn_of_thread(self) -> None:
        events = self._session.log.events
        later = (call for call in self._history.calls.values() if call.seq > self.call and call.type == "llm.requested")
        following = next(later, None) if self._call.type == "llm.requested" else None
        body = fields_in(events.at(self._parent, following.seq).payload).get("body") if following else None
        links = (api.link_path for api in apis() if api.link_path)
        if found := next((path[-1] for path in links if member(body, *path)), None):
            self._session.warn(
                f"this agent leaves its conversation with the provider ({found}), which has never seen the new "
                "answer, and may refuse the next request; have the agent send its whole history"
            )

    def _take_notes(self, fork: Run) -> None:
        """Give the fork the notes that the parent had when the call was made.

        The script must come to the call by the same path, and so has to be served the failures that it went on from.
        """
        log, number = self._session.log, self._call.attempt
        attempts = [a for a in attempts_in_lineage(log, self._parent) if whole_in(a, "number") <= self._call.seq]
        since = whole_in(attempts[-1], "unbroken_since") if attempts else 0
        shared_ms = log.events.at(self._parent, self.at_seq).ts_ms
        children = children_of(log, notes_of(log, self._parent))
        earlier = {name: run.id for name, run in children if log.runs.summary(run)["started_ms"] <= shared_ms}
        with changing_notes(self._session, fork) as notes:
            notes.unbroken_since, notes.children = since or number, earlier
            notes.retried_at = min(notes.retried_at, notes.unbroken_since)
