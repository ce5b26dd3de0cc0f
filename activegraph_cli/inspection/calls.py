"""A run's calls, each as a request with its response.

A response answers the request that is its cause, by the same rule as in a resume. A caller may also emit one without a
cause. That answers the request that its `req_hash` names, or else the event just before it. A response that answers no
request is a call by itself.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError, shortened
from activegraph_cli.jsontext import JsonError, Raw, fields_in
from activegraph_cli.llm.call_text import MAX_OUTPUT_BYTES, CallTexts, as_seen, new_in, reason_in
from activegraph_cli.llm.message import as_text
from activegraph_cli.log import marks
from activegraph_cli.log.calls import label_of
from activegraph_cli.log.model import LABEL_FIELDS, REQUESTS, RESPONSES
from activegraph_cli.log.outcome import UNKNOWN, has_failed, outcome_of
from activegraph_cli.log.tries import is_response, is_running, responses_to
from activegraph_cli.log.usage import figures_in
from activegraph_cli.snapshots.presence import has_snapshots
from activegraph_cli.steps.notes import notes_of

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.llm.message import Message
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.log.usage import Figures
    from activegraph_cli.session import Session
    from activegraph_cli.snapshots.kept import Kept
    from activegraph_cli.snapshots.model import Change

OK, FAILED, RUNNING, UNANSWERED = "ok", "failed", "running", "unanswered"
_GLIMPSE_CHARS = 60
_MAX_REASON_CHARS = 2000
_MAX_LISTED_FILES = 20
_MAX_DIFF_CHARS = 1 << 20


@dataclass
class LoggedCall:
    """One call, which has a request, a response or both. `first` is the earlier of them."""

    calls: Calls
    first: Event
    response: Event | None

    @property
    def seq(self) -> int:
        return self.first.seq

    @property
    def kind(self) -> str:
        """llm or tool."""
        return self.first.type.partition(".")[0]

    @property
    def request(self) -> str:
        return self.first.payload if self.first.type in REQUESTS else "{}"

    @cached_property
    def name(self) -> str:
        return label_of(self.first.payload) or (label_of(self.response.payload) if self.response else "")

    @cached_property
    def marks(self) -> marks.Marks:
        return marks.Marks(self.first.type, self.first.ctx)

    @cached_property
    def outcome(self) -> str:
        if self.response:
            return FAILED if has_failed(self.response.payload) else OK
        is_ours = marks.CALL in self.marks
        return RUNNING if is_ours and is_running(self.calls.log, self.calls.run, self.seq) else UNANSWERED

    @property
    def is_final(self) -> bool:
        """Whether no later event can change its outcome. That of a call which was cut off can still be settled."""
        return self.response is not None and outcome_of(self.response.payload) != UNKNOWN

    @property
    def is_settled(self) -> bool:
        return self.response is not None and marks.SETTLED in marks.Marks(self.response.type, self.response.ctx)

    @cached_property
    def figures(self) -> Figures:
        return figures_in(self.response.ctx if self.response else None)

    @property
    def is_unpriced(self) -> bool:
        return self.kind == "llm" and self.outcome == OK and self.figures.cost_usd is None and not self.is_settled

    @property
    def stderr(self) -> str:
        if self.response is None:
            return self.calls.noted_stderr.get(str(self.seq), "")
        try:
            return as_text(fields_in(self.response.ctx).get("stderr"))
        except JsonError:  # the Bash port stores a ctx that is nested more deeply than Python can parse
            return ""

    @property
    def reason(self) -> str:
        """Why it has no answer, in a line or a few."""
        if self.response:
            return reason_in(self.response.payload, _MAX_REASON_CHARS) if self.outcome == FAILED else ""
        return "it was started, and no answer was recorded" if self.outcome == UNANSWERED else ""

    @cached_property
    def conversation(self) -> list[Message]:
        return self.calls.texts.conversation(self.request) if self.kind == "llm" else []

    @cached_property
    def reply(self) -> Message:
        return self.calls.texts.reply(self.request, self.response.payload if self.response else "{}")

    @cached_property
    def asked(self) -> str:
        """A tool's input, or what is new in a model's conversation, less any system prompt."""
        if self.kind == "tool":
            return self.calls.texts.input(self.request)
        new = new_in(self.conversation)
        return "\n".join(map(str, [message for message in new if message.role not in ("system", "developer")] or new))

    def answer(self, most_bytes: int = MAX_OUTPUT_BYTES) -> str:
        if self.kind == "llm":
            return str(self.reply)
        return self.calls.texts.output(self.request, self.response.payload, most_bytes) if self.response else ""

    @cached_property
    def changes(self) -> dict[str, Change]:
        """What happened to the files in a model's turn, or in a tool that takes snapshots."""
        if not (kept := self.calls.kept):
            return {}
        from activegraph_cli.snapshots.of_calls import changes_of_tool, changes_of_turn

        if self.kind == "llm":
            return changes_of_turn(kept, self.seq)
        return changes_of_tool(kept, self.seq, self.response.seq) if self.response else {}

    def diff(self, max_chars: int = _MAX_DIFF_CHARS) -> str:
        if not (self.changes and self.calls.kept):
            return ""
        from activegraph_cli.snapshots.diff import diff_of

        return diff_of(self.calls.kept, self.changes, max_chars)

    def _files(self) -> dict[str, object]:
        if not self.changes:
            return {}
        from activegraph_cli.snapshots.model import shown

        return {"files": list(map(shown, islice(self.changes, _MAX_LISTED_FILES))), "files_changed": len(self.changes)}

    def row(self) -> dict[str, object]:
        """What a list shows of it. The glimpse is of what was asked, and of the answer or the failure."""
        printed = (self.stderr or self.answer(1)[: 20 * _GLIMPSE_CHARS]) if self.outcome == FAILED else ""
        said = as_seen(printed).strip().rpartition("\n")[2]
        came = self.reason if not said or said in self.reason else f"{self.reason}: {said}"
        halves = (self.asked, came if self.outcome == FAILED else as_seen(self.answer(1)[: 20 * _GLIMPSE_CHARS]))
        row = {
            "seq": self.seq,
            "kind": self.kind,
            "name": self.name,
            "outcome": self.outcome,
            "ts_ms": self.first.ts_ms,
            "dur_ms": self.figures.dur_ms,
            "tokens": self.figures.tokens,
            "cost_usd": self.figures.cost_usd,
            "glimpse": " → ".join(filter(None, map(glimpse_of, halves))),
            "response_seq": self.response and self.response.seq,
        }
        return row | ({"settled": True} if self.is_settled else {}) | self._files()

    def in_brief(self) -> dict[str, object]:
        """Its row, and all that says why it failed."""
        status = fields_in(self.response.payload).get("exit") if self.response else None
        return self.row() | {"exit": status, "reason": self.reason or None, "stderr": self.stderr}

    def in_full(self) -> dict[str, object]:
        if self.kind == "llm":
            asked: dict[str, object] = {"messages": [{"role": m.role, "text": str(m)} for m in self.conversation]}
        else:
            asked = {"input": self.asked}
        whole = self.calls.texts.whole
        request = Raw(whole(self.request, self.request)) if self.first.type in REQUESTS else None
        response = self.response and Raw(whole(self.request, self.response.payload))
        came = {"answer": self.answer()} | ({"diff": self.diff()} if self.changes else {})
        return self.in_brief() | asked | came | {"request": request, "response": response}


def glimpse_of(text: str, most_chars: int = _GLIMPSE_CHARS) -> str:
    return shortened(" ".join(text[: 20 * most_chars].split()), most_chars, "…")


class Calls:
    """The calls of a run, as they were at the seq `until`."""

    def __init__(self, session: Session, run: Run, until: int | None = None) -> None:
        self.log = session.log
        self.run = self.log.runs.get(run.id)  # with no horizon, since an index may name a later response
        self.until = self.log.events.head(run) if until is None else until
        self.texts = CallTexts(session.values(self.run))

    @cached_property
    def noted_stderr(self) -> dict[str, str]:
        return notes_of(self.log, self.run).stderr

    @cached_property
    def kept(self) -> Kept | None:
        """The run's snapshots, if there are any."""
        if not has_snapshots(self.log, self.run):
            return None
        from activegraph_cli.snapshots.kept import Kept

        return Kept(self.log, self.run)

    def after(self, seq: int = 0) -> Iterator[LoggedCall]:
        """Those that began after a seq, in order."""
        before = None
        for page in self.log.events.pages(self.run, max(seq - 1, 0), self.until, LABEL_FIELDS):
            near = {event.caused_by: event for event in reversed(page) if event.type in RESPONSES}
            for event, following in zip(page, [*page[1:], None], strict=True):
                if event.seq > seq and event.type in REQUESTS:
                    found = near.get(event.seq) or (following if following and _is_next(event, following) else None)
                    yield self._with_response(event, found)
                elif event.seq > seq and not event.req_hash and not (before and _is_next(before, event)):
                    yield LoggedCall(self, event, event)
                before = event

    def at(self, seq: int) -> LoggedCall:
        """The call whose request or response has this seq."""
        events = self.log.events
        event = events.at(self.run, seq) if 0 < seq <= self.until else None
        if event is None or event.type not in LABEL_FIELDS:
            what = f"it is {event.type}" if event else f"the last seq is {self.until}"
            raise InvalidError(
                f"seq {seq} of run {self.run.id} is no call: {what}",
                hint=f"`active-graph calls --run {self.run.id}` lists them",
            )
        if event.type in REQUESTS:
            return self._with_response(event, None)
        cause = events.at(self.run, event.caused_by if event.caused_by and event.req_hash else max(seq - 1, 1))
        is_answered = cause.type in REQUESTS and (event.req_hash == cause.hash or _is_next(cause, event))
        return LoggedCall(self, cause if is_answered else event, event)

    def _with_response(self, request: Event, response: Event | None) -> LoggedCall:
        call = LoggedCall(self, request, response or self._first_response(request))
        if call.response and not call.is_final:
            for later in responses_to(self.log, self.run, request.seq):
                if later.seq <= self.until and is_response(later, request.seq, UNKNOWN):
                    call.response = later
        return call

    def _first_response(self, request: Event) -> Event | None:
        events = self.log.events
        seq = events.responses_to(self.run, [request]).get(request.seq, 0)
        if request.seq < seq <= self.until:
            found = events.at(self.run, seq)
            # One that was found by its hash counts only if it has no other request for its cause.
            cause = found.caused_by
            if is_response(found, request.seq, "") or not cause or events.at(self.run, cause).type not in REQUESTS:
                return found
        following = events.read(self.run, request.seq, min(request.seq + 1, self.until))
        return next((event for event in following if _is_next(request, event)), None)


def _is_next(request: Event, event: Event) -> bool:
    """Whether an event that names no request is the response to the one just before it."""
    is_pair = request.type in REQUESTS and event.type == request.type.replace("requested", "responded")
    return is_pair and event.seq == request.seq + 1 and not event.req_hash
