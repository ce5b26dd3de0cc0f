"""One try at a firing, from `behavior.started` to `behavior.completed`."""

from __future__ import annotations

from contextlib import ExitStack

from activegraph_cli.errors import HeldError, InvalidError, MovedError, UnauthorizedError
from activegraph_cli.graph import firings
from activegraph_cli.graph.match import describe
from activegraph_cli.jsontext import Raw, dumps
from activegraph_cli.jsontext.decode import reader_of
from activegraph_cli.log.batch import BatchReader
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import END, PROPOSED, RESPONSES
from activegraph_cli.log.spool import Spool
from activegraph_cli.redaction import in_message
from activegraph_cli.runtime import lifecycle
from activegraph_cli.runtime.body import Body, BodyError
from activegraph_cli.runtime.firing import Firing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.graph.match import Bound
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.append import Receipt
    from activegraph_cli.runtime.agenda import Agenda, Due
    from activegraph_cli.runtime.gate import Gate
    from activegraph_cli.runtime.session import Session
    from activegraph_cli.runtime.worker import Workers


class Try:
    """`start`, `run`, `finish`, and in any case `close`. Only `run` may be called from another thread."""

    def __init__(self, session: Session, gate: Gate, agenda: Agenda, due: Due, ctx: str) -> None:
        self.agenda = agenda
        self.due = due
        self._session = session
        self._gate = gate
        self._behavior = agenda.behavior
        self._ctx = ctx
        self._names = {"behavior": agenda.behavior.name, "fire_key": agenda.fire_key(due.key)}
        self._files = ExitStack()
        self._ending: Draft | None = None
        self._fault: BaseException | None = None

    def start(self, graph: Graph, bound: Bound, workers: Callable[[], Workers], horizon: int = END) -> None:
        session, bind = self._session, Raw(dumps(describe(graph, bound)))
        started = Draft("behavior.started", dumps(self._names | {"match": bind}), caused_by=self.due.seq, ctx=self._ctx)
        self._run = graph.run
        self._gate.fill_gaps()
        # A sync, while a body runs, covers this and the firings before it.
        self._seq = self._gate.commit_one(started, durable=False).seq or 0
        firing = Firing(session.folder, graph.run.id, self._seq, self._behavior.name, horizon)
        self._firing = self._files.enter_context(firing)
        if self.due.was_tried:
            from activegraph_cli.runtime.history import resumed_firing

            # The calls of the earlier tries, for the body's own to be served from.
            key = self._names["fire_key"]
            marks = firings.marks_of(graph, key)
            self._files.enter_context(resumed_firing(session, graph.run, firing.answers_path, key, marks))
        self._prepare(self._input(graph, bind), workers)

    def run(self, meanwhile: Callable[[], None]) -> None:
        try:
            self._launch(meanwhile)
        except Exception as cause:
            self._fault = cause

    def cancel(self) -> None:
        self._body.cancel()

    def finish(self, still_holds: bool, is_over_budget: Callable[[], bool]) -> str:
        """ok, held, failed, ended if the body ended the run, or stopped if the budget cut it short."""
        session, body = self._session, self._body
        try:
            if self._fault:
                raise self._fault
            output = self._output() if still_holds else Spool(session.folder)
            self.close()
            self._gate.fill_gaps()
            receipt = self._gate.commit(output, False, lambda receipt: self._succeeded(receipt, still_holds))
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
        self._files.close()

    def _input(self, graph: Graph, bind: Raw) -> dict[str, object]:
        behavior, due = self._behavior, self.due
        given: dict[str, object] = {"key": due.key, "seq": due.seq, "bind": bind}
        event = None if behavior.watches_shape else self._session.log.events.at(graph.run, due.seq)
        if event:
            given["event"] = Raw(event.json())
        if behavior.view:
            from activegraph_cli.graph.overlay import Overlay
            from activegraph_cli.graph.view import view_of
            from activegraph_cli.runtime.agenda import objects_named

            around = due.match or (objects_named(event) if event else ())
            given["view"] = view_of(Overlay(lambda: graph), behavior.view, around)
        return given

    def _prepare(self, given: dict[str, object], workers: Callable[[], Workers]) -> None:
        session, settings, loaded, program = (
            self._session,
            self._session.settings,
            self._behavior.loaded,
            self._behavior.program,
        )
        own = program and program.timeout_s
        limits = (settings.behavior_timeout_s if own is None else own, settings.behavior_max_output)
        variables = session.variables | (
            loaded.variables() if loaded else {"AG_DIR": session.folder, "AG_RUN": self._run.id}
        )
        self._launch: Callable[[Callable[[], None]], None]
        if loaded and program and not program.argv:
            from activegraph_cli.runtime.worker import FunctionBody

            request = dumps([self._behavior.name.partition(".")[2], self._firing.variable, given]).encode() + b"\n"
            self._body: Body = (function := FunctionBody(*limits, workers(), loaded))
            self._launch = lambda meanwhile: function.call(request, variables, meanwhile)
            return
        if loaded:
            given |= {"run": self._run.id, "settings": Raw(loaded.settings), "prompts": loaded.pack.prompts}
        argv, stdin = self._behavior.argv, dumps(given).encode() + b"\n"
        self._body = body = Body(*limits)
        self._launch = lambda meanwhile: body.run(
            argv, stdin, variables | {"AG_FIRING": self._firing.variable}, meanwhile
        )

    def _output(self) -> Spool:
        """What the body's own commands wrote, and then what it printed."""
        session, firing, output = self._session, self._firing, Spool(self._session.folder)
        printed = BatchReader(
            reader_of(self._body.output), session.settings, session.folder, session.warn, skip_receipts=True
        )
        for drafts in (firing.joined(), printed if self._body.output else ()):
            for draft in drafts:
                self._keep_its_request(draft)
                firing.adopt(draft)
                if draft.type == "run.ended":
                    self._ending = draft
                else:
                    output.extend([draft])
        return output

    def _keep_its_request(self, draft: Draft) -> None:
        """The firing is about to become the cause, and a response must still answer the request that it named."""
        if draft.type in RESPONSES and isinstance(draft.caused_by, int) and draft.caused_by < self._seq:
            draft.req_hash = draft.req_hash or self._session.log.events.at(self._run, draft.caused_by).hash

    def _fail(self, cause: Exception, is_over_budget: Callable[[], bool]) -> str:
        events, status = self._session.log.events, cause.status if isinstance(cause, BodyError) else 0
        # It stays as if it had been interrupted, and so goes on once the budget is raised.
        if (
            isinstance(cause, BodyError)
            and events.last(self._run, ("budget.exhausted",)) > self._seq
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
        self._gate.commit_one(self._completed(fields), durable=False)
        return "held" if is_waiting else "failed"

    def _succeeded(self, receipt: Receipt, still_holds: bool) -> Draft:
        more = {"held": receipt.held} if receipt.held else {} if still_holds else {"dropped": True}
        return self._completed({"ok": True, "emitted": receipt.count, "error": None, **more})

    def _completed(self, fields: dict[str, object]) -> Draft:
        # An error can quote half of a surrogate pair from the body's output.
        payload = dumps({**self._names, **fields}).encode(errors="replace").decode()
        return Draft("behavior.completed", payload, caused_by=self._seq, ctx=self._ctx)
