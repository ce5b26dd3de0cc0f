"""One firing, from `behavior.started` to `behavior.completed`."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import partial

from activegraph_cli.errors import InvalidError
from activegraph_cli.graph import firings
from activegraph_cli.graph.match import describe
from activegraph_cli.jsontext import Raw, dumps
from activegraph_cli.jsontext.decode import reader_of
from activegraph_cli.log.batch import BatchReader
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import RESPONSES
from activegraph_cli.log.spool import Spool
from activegraph_cli.redaction import in_message
from activegraph_cli.runtime import lifecycle
from activegraph_cli.runtime.body import Body, BodyError
from activegraph_cli.runtime.firing import Firing
from activegraph_cli.runtime.gate import Gate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.model import Run
    from activegraph_cli.runtime.agenda import Agenda, Due
    from activegraph_cli.runtime.session import Session


def fire(session: Session, graph: Graph, agenda: Agenda, due: Due, ctx: dict[str, int]) -> str | None:
    """Gives ok, failed, or ended if the body ended the run. None if the match no longer holds."""
    bind: dict[str, object] = {}
    if agenda.matcher:
        if (bound := agenda.matcher.test(graph, due.match)) is None:
            return None
        bind = describe(graph, bound)
    return _Try(session, graph.run, agenda, due, dumps(ctx)).make(
        Raw(dumps(bind)), firings.marks_of(graph, agenda.fire_key(due.key))
    )


class _Try:
    def __init__(self, session: Session, run: Run, agenda: Agenda, due: Due, ctx: str) -> None:
        self._session = session
        self._run = run
        self._behavior = agenda.behavior
        self._due = due
        self._ctx = ctx
        self._gate = Gate(session, run)
        self._names = {"behavior": agenda.behavior.name, "fire_key": agenda.fire_key(due.key)}
        self._ending: Draft | None = None

    def make(self, bind: Raw, earlier: list[tuple[int, str]]) -> str:
        session, settings = self._session, self._session.settings
        started = Draft(
            "behavior.started", dumps(self._names | {"match": bind}), caused_by=self._due.seq, ctx=self._ctx
        )
        self._gate.fill_gaps()
        # One sync, while the body runs, covers this and the firing before it.
        seq = self._gate.commit_one(started, durable=False).seq
        assert seq
        body = Body(settings.behavior_timeout_s, settings.behavior_max_output)
        try:
            with (
                Firing(session.folder, self._run.id, seq, self._behavior.name) as firing,
                self._answers(firing, earlier),
            ):
                variables = {"AG_DIR": session.folder, "AG_RUN": self._run.id, "AG_FIRING": firing.variable}
                sync = partial(session.log.sync, self._run)
                body.run(self._behavior.argv, self._input(bind), session.variables | variables, meanwhile=sync)
                output = self._output(firing, body)
            self._gate.fill_gaps()
            self._gate.commit(output, durable=False, closing=lambda receipt: self._completed(seq, receipt.count, None))
        except (BodyError, InvalidError) as cause:
            reason = (
                str(cause) if isinstance(cause, BodyError) else in_message(f"bad output: {cause}", settings.secrets)
            )
            reason += f": {body.stderr}" if body.stderr else ""
            self._gate.commit_one(self._completed(seq, 0, reason), durable=False)
            session.warn(f"{self._names['fire_key']} failed: {reason}")
            return "failed"
        if settings.debug and body.stderr:
            session.warn(f"{self._names['fire_key']}: {body.stderr}")
        return "ended" if self._ending and lifecycle.end(session, self._run, self._ending) else "ok"

    def _answers(self, firing: Firing, earlier: list[tuple[int, str]]) -> AbstractContextManager[object]:
        """The calls of the earlier tries, for the body's own to be served from."""
        if not earlier:
            return nullcontext()
        from activegraph_cli.runtime.history import resumed_firing

        return resumed_firing(self._session, self._run, firing.answers_path, self._names["fire_key"], earlier)

    def _input(self, bind: Raw) -> bytes:
        given: dict[str, object] = {"key": self._due.key, "seq": self._due.seq, "bind": bind}
        if not self._behavior.watches_shape:
            given["event"] = Raw(self._session.log.events.at(self._run, self._due.seq).json())
        return dumps(given).encode() + b"\n"

    def _output(self, firing: Firing, body: Body) -> Spool:
        """What the body's own commands wrote, and then what it printed."""
        session, output = self._session, Spool(self._session.folder)
        printed = BatchReader(
            reader_of(body.output), session.settings, session.folder, session.warn, skip_receipts=True
        )
        for drafts in (firing.joined(), printed):
            for draft in drafts:
                self._keep_its_request(draft, firing.started_seq)
                firing.adopt(draft)
                if draft.type == "run.ended":
                    self._ending = draft
                else:
                    output.extend([draft])
        return output

    def _keep_its_request(self, draft: Draft, started_seq: int) -> None:
        """The firing is about to become the cause, and a response must still answer the request that it named."""
        if draft.type in RESPONSES and isinstance(draft.caused_by, int) and draft.caused_by < started_seq:
            draft.req_hash = draft.req_hash or self._session.log.events.at(self._run, draft.caused_by).hash

    def _completed(self, started_seq: int, emitted: int, error: str | None) -> Draft:
        payload = dumps({**self._names, "ok": error is None, "emitted": emitted, "error": error})
        # An error can quote half of a surrogate pair from the body's output.
        payload = payload.encode(errors="replace").decode()
        return Draft("behavior.completed", payload, caused_by=started_seq, ctx=self._ctx)
