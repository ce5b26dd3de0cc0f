"""One execution of a behaviour's body, from `behavior.started` to `behavior.completed`."""

from __future__ import annotations

from contextlib import ExitStack
from copy import copy

from activegraph_cli.errors import HeldError, InvalidError, MovedError, UnauthorizedError
from activegraph_cli.graph import firings
from activegraph_cli.graph.match import describe
from activegraph_cli.jsontext import Raw, dumps
from activegraph_cli.jsontext.decode import reader_of
from activegraph_cli.log.batch import BatchReader
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import END, LABEL_FIELDS, PROPOSED, RESPONSES
from activegraph_cli.log.spool import Spool
from activegraph_cli.process.body import Body, BodyError
from activegraph_cli.reactor.due import Due, DueFirings, objects_named
from activegraph_cli.redaction import in_message
from activegraph_cli.write import lifecycle
from activegraph_cli.write.outbox import Outbox, new_pending_id
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from activegraph_cli.graph.match import Bound
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.append import Receipt
    from activegraph_cli.reactor.workers import Workers
    from activegraph_cli.session import Session
    from activegraph_cli.steps.resumed_calls import ResumingFiring
    from activegraph_cli.write.run_writer import RunWriter

_STARTED_NAME = "$ started"


class Firing:
    """One execution of a behaviour's body for one match, with the events that record it.

    Call `prepare`, `start`, `run` and `finish` in that order, and `close` in any case. Only `run` may be called from
    another thread. A quick function may `run` before its `start`: see `batched_commit`. `seq` is that of
    `behavior.started`, and 0 until that is stored.
    """

    def __init__(self, session: Session, writer: RunWriter, finder: DueFirings, due: Due, ctx: str) -> None:
        self.finder = finder
        self.due = due
        self.seq = 0
        self._session = session
        self._writer = writer
        self._behavior = finder.behavior
        self._ctx = ctx
        self._names = {"behavior": finder.behavior.name, "fire_key": finder.fire_key(due.key)}
        self._files: ExitStack | None = None
        self._pending_id = ""
        self._resuming: ResumingFiring | None = None
        self._ending: Draft | None = None
        self._fault: BaseException | None = None

    def prepare(self, graph: Graph, bound: Bound, workers: Callable[[], Workers], horizon: int = END) -> None:
        """Work out the body's input, variables and limits. `horizon` is the last seq that the body's reads may see."""
        self._graph, self._run, self._horizon = graph, graph.run, horizon
        self._bind = Raw(dumps(describe(graph, bound)))
        given, loaded, program = self._input(graph, self._bind), self._behavior.loaded, self._behavior.program
        self._workers = workers() if self._behavior.is_resident else None
        if loaded and not self._workers:
            given |= {"run": self._run.id, "settings": Raw(loaded.settings), "prompts": loaded.pack.prompts}
        self._given = Raw(dumps(given))
        self._variables = loaded.variables() if loaded else {"AG_DIR": self._session.folder, "AG_RUN": self._run.id}
        self._body = Body.under(self._session.settings, program.timeout_s if program else None)

    def start(self) -> None:
        """Store `behavior.started`, and open the outbox that collects what the body's commands write."""
        session, self._files = self._session, ExitStack()
        # Not synced here: the round syncs while a body runs, which covers this event and the firings before it.
        self.seq = self._writer.write_runtime_event(self._started(), durable=False).seq or 0
        outbox = Outbox(session.folder, self._run.id, self.seq, self._behavior.name, self._horizon, self._pending_id)
        self._outbox = self._files.enter_context(outbox)
        if self.due.was_tried:
            from activegraph_cli.steps.plan import resume_firing

            # The body's calls are served from those that its earlier tries recorded.
            key = self._names["fire_key"]
            states = firings.marks_of(self._graph, key)
            self._resuming = resume_firing(session, self._run, outbox, key, states)

    def run(self, meanwhile: Callable[[], None], patience_s: float = 0) -> None:
        """Run the body, and keep any failure for `finish`.

        `meanwhile` is called once while the body works: for a function, only if it has not answered within
        `patience_s`.
        """
        session, behavior = self._session, self._behavior
        if not self.seq:
            self._pending_id = new_pending_id()
        scope = Scope(session).for_body(self._run, self._outbox.name if self.seq else self._pending_id, behavior.name)
        try:
            if self._workers and behavior.loaded:
                request = dumps([behavior.name.partition(".")[2], scope, self._given]).encode() + b"\n"
                environment = lambda: session.variables | self._variables  # noqa: E731
                self._workers.call(self._body, behavior.loaded, request, environment, meanwhile, patience_s)
            else:
                variables = session.variables | self._variables | scope
                self._body.run(behavior.argv, self._given.encode() + b"\n", variables, meanwhile)
        except BodyError as cause:
            self._fault = cause

    def as_drafts(self) -> list[Draft] | None:
        """All the events of a firing that ran before its `start`, ready for a batch.

        Returns None if it must be committed by itself: it failed, or its outcome depends on its place in the log.
        """
        try:
            drafts = [] if self._fault else list(self._printed())
        except InvalidError:
            return None
        if self._fault or any(d.idem or isinstance(d.caused_by, int) or d.type in LABEL_FIELDS for d in drafts):
            return None
        started, completed = self._started(), self._completed({"ok": True, "emitted": len(drafts), "error": None})
        started.name = completed.caused_by = _STARTED_NAME
        started.payload = self._session.settings.redacted(started.payload)
        for draft in drafts:
            draft.actor, draft.caused_by = self._behavior.name, draft.caused_by or _STARTED_NAME
        return [started, *drafts, completed]

    def cancel(self) -> None:
        self._body.cancel()

    def finish(self, still_holds: bool, is_over_budget: Callable[[], bool]) -> str:
        """Commit the body's output with `behavior.completed`, and return the outcome.

        That is "ok", "held", "failed", "ended" if the body ended the run, or "stopped" if the budget cut it short. If
        the match no longer holds, the output is dropped.
        """
        session, body = self._session, self._body
        try:
            if self._fault:
                raise self._fault
            output = self._output() if still_holds else Spool(session.folder)
            self._warn_of_unused_answers()
            self.close()
            receipt = self._writer.write_judged(output, False, lambda receipt: self._succeeded(receipt, still_holds))
        except (BodyError, InvalidError, UnauthorizedError, MovedError) as cause:
            self.close()
            return self._fail(cause, is_over_budget)
        if session.settings.debug and body.stderr:
            session.warn(f"{self._names['fire_key']}: {body.stderr}")
        if receipt.held:
            if self._ending:
                session.warn(f"{self._names['fire_key']} does not end the run, since its output is held")
            return "held"
        return "ended" if self._ending and lifecycle.end(session, self._run, self._ending) else "ok"

    def close(self) -> None:
        if self._files:
            self._files.close()

    def _warn_of_unused_answers(self) -> None:
        if self._resuming and self._resuming.unused_answers():
            from activegraph_cli.steps.unused import warn_of_unused

            warn_of_unused(self._session, self._resuming, has_finished=True)

    def _input(self, graph: Graph, bind: Raw) -> dict[str, object]:
        behavior, due = self._behavior, self.due
        given: dict[str, object] = {"key": due.key, "seq": due.seq, "bind": bind}
        event = None if behavior.watches_shape else self._session.log.events.at(graph.run, due.seq)
        if event:
            given["event"] = Raw(event.json())
        if behavior.view:
            from activegraph_cli.graph.overlay import Overlay
            from activegraph_cli.graph.view import view_of

            around = due.match or (objects_named(event) if event else ())
            given["view"] = view_of(Overlay(lambda: graph), behavior.view, around)
        return given

    def _started(self) -> Draft:
        return Draft(
            "behavior.started", dumps(self._names | {"match": self._bind}), caused_by=self.due.seq, ctx=self._ctx
        )

    def _printed(self) -> Iterable[Draft]:
        session, output = self._session, self._body.output
        if not output:
            return ()
        settings, loaded = session.settings, self._behavior.loaded
        if loaded and loaded.pack.own_ids:
            settings = copy(settings)
            settings.own_ids = loaded.pack.own_ids
        return BatchReader(reader_of(output), settings, session.folder, session.warn, skip_receipts=True)

    def _output(self) -> Spool:
        """What the body's own commands wrote, and then what it printed."""
        outbox, output = self._outbox, Spool(self._session.folder)
        for drafts in (outbox.take_all(), self._printed()):
            for draft in drafts:
                self._keep_its_request(draft)
                outbox.adopt(draft)
                if draft.type == "run.ended":
                    self._ending = draft
                else:
                    output.extend([draft])
        return output

    def _keep_its_request(self, draft: Draft) -> None:
        """Link a response to its request by hash, since the firing is about to replace the request as its cause."""
        if draft.type in RESPONSES and isinstance(draft.caused_by, int) and draft.caused_by < self.seq:
            draft.req_hash = draft.req_hash or self._session.log.events.at(self._run, draft.caused_by).hash

    def _fail(self, cause: Exception, is_over_budget: Callable[[], bool]) -> str:
        events, status = self._session.log.events, cause.status if isinstance(cause, BodyError) else 0
        # A body that the budget stopped gets no `behavior.completed`, so it runs again once the budget is raised.
        if (
            isinstance(cause, BodyError)
            and events.last(self._run, ("budget.exhausted",)) > self.seq
            and is_over_budget()
        ):
            return "stopped"
        kind = (
            "" if isinstance(cause, BodyError) else "bad output: " if isinstance(cause, InvalidError) else "refused: "
        )
        reason = in_message(f"{kind}{cause}", self._session.settings.secrets) + (
            f": {self._body.stderr}" if self._body.stderr else ""
        )
        fields: dict[str, object] = {"ok": False, "emitted": 0, "error": reason}
        if is_waiting := status == HeldError.status and events.last(self._run, (PROPOSED,)) > 0:
            fields["waiting"] = True
        else:
            self._session.warn(f"{self._names['fire_key']} failed: {reason}")
        self._writer.write_runtime_event(self._completed(fields), durable=False)
        return "held" if is_waiting else "failed"

    def _succeeded(self, receipt: Receipt, still_holds: bool) -> Draft:
        more = {"held": receipt.held} if receipt.held else {} if still_holds else {"dropped": True}
        return self._completed({"ok": True, "emitted": receipt.count, "error": None, **more})

    def _completed(self, fields: dict[str, object]) -> Draft:
        # An error can quote half of a surrogate pair from the body's output.
        payload = dumps({**self._names, **fields}).encode(errors="replace").decode()
        return Draft("behavior.completed", payload, caused_by=self.seq, ctx=self._ctx)
