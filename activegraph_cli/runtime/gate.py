"""The write gate, which every write from every door passes on its way to the one append."""

from __future__ import annotations

from activegraph_cli.log.append import Appender
from activegraph_cli.log.spool import Spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Run
    from activegraph_cli.runtime.firing import Firing
    from activegraph_cli.runtime.session import Session


class Gate:
    def __init__(self, session: Session, run: Run) -> None:
        self._folder = session.folder
        self._appender = Appender(session.log, run, session.folder, session.settings.chain, session.warn)
        # The firing of this run, if any, inside whose body this process runs.
        self.firing: Firing | None = None
        if session.settings.firing:
            from activegraph_cli.runtime.firing import enclosing_firing

            self.firing = enclosing_firing(session, run)

    def submit(self, spool: Spool) -> Receipt | None:
        """Append a caller's events. Inside a body they join its output instead, and there is no receipt yet."""
        if self.firing:
            self.firing.join(spool)
            return None
        return self.commit(spool)

    def commit(self, spool: Spool, durable: bool = True, closing: Callable[[Receipt], Draft] | None = None) -> Receipt:
        return self._appender.append(spool, durable, closing)

    def commit_one(self, draft: Draft, durable: bool = True) -> Receipt:
        if self.firing:
            self.firing.adopt(draft)
        return self.commit(Spool(self._folder, [draft]), durable)
