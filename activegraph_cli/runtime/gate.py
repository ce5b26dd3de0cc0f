"""The write gate, which every write from every door passes on its way to the one append."""

from __future__ import annotations

from activegraph_cli.log.append import Appender
from activegraph_cli.log.spool import Spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from activegraph_cli.log.append import Premise, Receipt
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Run
    from activegraph_cli.runtime.session import Session


class Gate:
    def __init__(self, session: Session, run: Run) -> None:
        self._session = session
        self._run = run
        self._appender = Appender(session.log, run, session.folder, session.settings.chain, session.warn)
        self.firing = session.firing_on(run)
        self._attempt = session.attempt_on(run)
        self._appender.inherits_keys = self._attempt is not None

    def submit(self, spool: Spool, premises: Iterable[Premise] = ()) -> Receipt | None:
        """Append a caller's events. Inside a body they join its output instead, and there is no receipt yet."""
        if self._session.settings.call:
            from activegraph_cli.runtime.attempt import marked_as_in_call

            spool = marked_as_in_call(self._session, self._run, spool)
        if self.firing:
            self.firing.join(spool)
            return None
        if self._attempt:
            return self._attempt.submit(spool, lambda keyed: self._appender.append(keyed, premises=premises))
        return self._appender.append(spool, premises=premises)

    def submit_now(self, draft: Draft) -> Receipt:
        """A caller's event that cannot wait for the end of a body."""
        draft.payload = self._session.settings.redacted(draft.payload)
        receipt = None if self.firing else self.submit(Spool(self._session.folder, [draft]))
        return receipt or self.commit_one(draft)

    def commit(self, spool: Spool, durable: bool = True, closing: Callable[[Receipt], Draft] | None = None) -> Receipt:
        return self._appender.append(spool, durable, closing)

    def commit_one(self, draft: Draft, durable: bool = True) -> Receipt:
        """An event of the runtime's own making."""
        draft.payload = self._session.settings.redacted(draft.payload)
        if self.firing:
            self.firing.require_open()
            self.firing.adopt(draft)
        return self.commit(Spool(self._session.folder, [draft]), durable)

    def fill_gaps(self) -> None:
        if self._attempt:
            self._attempt.fill_gaps()
