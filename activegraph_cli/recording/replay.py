"""Making a recorded run again with today's code, in a scratch store."""

from __future__ import annotations

import subprocess
from typing import TYPE_CHECKING

from activegraph_cli.graph import firings
from activegraph_cli.jsontext import dumps, evaluate, parse
from activegraph_cli.log import shapes
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import OBJECT_FIELDS
from activegraph_cli.recording.compare import renamed
from activegraph_cli.runtime import lifecycle
from activegraph_cli.runtime.attempt import path_of
from activegraph_cli.runtime.execution import run_script, variables_for
from activegraph_cli.runtime.gate import Gate
from activegraph_cli.runtime.history import add_answers, fields_in, new_attempt, whole_in
from activegraph_cli.runtime.reactor import Reactor

if TYPE_CHECKING:
    from collections.abc import Sequence

    from activegraph_cli.log.model import Run
    from activegraph_cli.recording.story import Entry, Story
    from activegraph_cli.runtime.attempt import Attempt
    from activegraph_cli.runtime.session import Session

_ATTEMPT = "replay"


class Replay:
    """`fed` maps the seqs of the inputs that it fed in to the recording's entries."""

    def __init__(self, session: Session, recorded: Run, story: Story) -> None:
        self._session = session
        self._recorded = recorded
        self._story = story
        self.run = lifecycle.start(session, *session.log.runs.labels(recorded))
        self.fed: dict[int, Entry] = {}
        self.script_status = 0
        self.in_order = True
        self._ids: dict[str, str] = {}
        self._seqs: dict[int, int] = {}

    def make(self, script: list[str], ignored_paths: Sequence[str], live: bool) -> None:
        """With `live`, calls that are not recorded are made."""
        session, run, outer = self._session, self.run, self._session.environment
        path, mode = path_of(session.folder, run.id, _ATTEMPT), "update" if live else "check"
        with new_attempt(session, path, 2, self._recorded, mode, ignored_paths) as attempt:
            self._prepare(attempt)
            variables = variables_for(session, run, _ATTEMPT) | ({} if live else {"AG_OFFLINE": "1"})
            if script:
                self.script_status = run_script(script, variables, session.warn, subprocess.DEVNULL)
                self.in_order = not attempt.steps_overlapped()
            else:
                session.begin(variables, session.caller, session.folder)
                self._feed()
                session.begin(outer, session.caller, session.folder)
        self._end_as_recorded(bool(script))

    def _prepare(self, attempt: Attempt) -> None:
        story = self._story
        add_answers(
            attempt,
            [
                (
                    call.seq,
                    attempt.identity(story.all[call.seq - 1].event.payload),
                    *((call.firing.behavior, call.firing.key) if call.firing else ("", "")),
                    call.response_seq,
                    call.ok and not call.attempt,
                )
                for call in story.calls
                if call.response_seq
            ],
        )
        if attempt.mode == "check":
            with attempt as database:
                database.run_many("INSERT INTO gaps VALUES (?)", [(seq,) for seq in story.ignored])

    def _feed(self) -> None:
        session, reacted_in = self._session, None
        gate = Gate(session, self.run)
        for entry in self._story.all:
            event = entry.event
            if entry.firing and event.type == "behavior.started":
                ctx = fields_in(event.ctx)
                if reacted_in != (reacted_in := ctx.get("react", "")):
                    self._react(entry, whole_in(ctx, "max_rounds"))
            elif not (entry.firing or event.seq in self._story.ignored or event.type.startswith("run.")):
                if session.log.runs.status(self.run) != "live":
                    return
                gate.fill_gaps()
                self._feed_one(gate, entry)
                reacted_in = None

    def _react(self, first: Entry, max_rounds: int) -> None:
        session = self._session
        # A react that was cut short is recorded as two, and the first has done the work of both.
        has_fired = firings.state_of(session.projection.graph(self.run), first.scope) is not None
        if (not has_fired or max_rounds == 0) and session.log.runs.status(self.run) == "live":
            Reactor(session, self.run).react(max_rounds or session.settings.react_max_rounds, retry_failed=False)

    def _feed_one(self, gate: Gate, entry: Entry) -> None:
        event, head = entry.event, self._session.log.events.head(self.run)
        payload = dumps(renamed(parse(event.payload), self._ids)) if self._ids else event.payload
        fields, cause = fields_in(payload), event.caused_by
        cause = cause and self._seqs.get(cause, min(max(cause + head + 1 - event.seq, 1), head))
        draft = Draft(event.type, payload, event.actor, cause, event.ctx, event.idem, event.model or event.tool)
        named = OBJECT_FIELDS.get(event.type) or {"frame.opened": ("parent_frame",), "frame.closed": ("frame",)}.get(
            event.type, ()
        )
        draft.ids = {name: fields[name] for name in named if shapes.is_text(fields.get(name))}
        draft.req_hash, old_id = event.req_hash, fields_in(event.payload).get("id")
        if event.type == "frame.opened":
            draft.payload = evaluate("SELECT json_remove(?, '$.frame')", payload)[0]
        elif event.type == "object.created":
            self._prepare_creation(draft, str(fields.get("kind")), str(old_id), event.seq)
        receipt = gate.commit_one(draft, durable=False)
        assert receipt.seq
        self.fed[receipt.seq], self._seqs[event.seq] = entry, receipt.seq
        if event.type == "object.created" and receipt.id != old_id:
            self._ids[str(old_id)] = str(receipt.id)

    def _prepare_creation(self, draft: Draft, kind: str, old_id: str, seq: int) -> None:
        """It keeps its id, unless one of today's behaviours has taken that."""
        taken = self._session.projection.graph(self.run).version(old_id)
        if (
            taken
            and old_id not in self._ids
            and self._session.projection.graph(self._recorded, seq).history(old_id) == [seq]
        ):
            draft.label, draft.payload = kind, evaluate("SELECT json_remove(?, '$.id')", draft.payload)[0]
        else:
            draft.ids = {"id": self._ids.get(old_id, old_id)}

    def _end_as_recorded(self, by_script: bool) -> None:
        last = self._story.all[-1] if self._story.all else None
        if (
            last
            and last.event.type == "run.ended"
            and not last.firing
            and self._session.log.runs.status(self.run) == "live"
        ):
            status = fields_in(last.event.payload)["status"]
            if not by_script or (status == "done") == (self.script_status == 0):
                lifecycle.end(self._session, self.run, lifecycle.ending(status))
