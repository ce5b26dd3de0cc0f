"""The write gate, which every write from every door passes on its way to the one append."""

from __future__ import annotations

from activegraph_cli.errors import MovedError
from activegraph_cli.log.append import Appender
from activegraph_cli.log.model import APPLIED, PROMOTED, PROPOSED, REJECTED, REQUESTS, RESERVED, RULE_TYPES
from activegraph_cli.log.spool import Spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from activegraph_cli.log.append import Premise, Receipt
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_NEVER_JUDGED = RESERVED - {PROPOSED}


class RunWriter:
    def __init__(self, session: Session, run: Run) -> None:
        self._session = session
        self._run = run
        self._appender = Appender(session.log, run, session.folder, session.settings.chain, session.warn)
        self.firing = session.firing_on(run)
        self._attempt = session.attempt_on(run)
        self._appender.inherits_keys = self._attempt is not None
        self.is_replay = self._attempt is not None and self._attempt.mode != "resume"

    def write_for_caller(self, spool: Spool, premises: Sequence[Premise] = ()) -> Receipt | None:
        """Append a caller's events. Inside a body they join its output instead, and there is no receipt yet."""
        if self._session.settings.call:
            from activegraph_cli.resume.attempt import marked_as_in_call

            spool = marked_as_in_call(self._session, self._run, spool)
        if self.firing:
            self.firing.join(spool)
            return None
        if not self._attempt:
            return self.write_judged(spool, premises=premises).require_applied(self._run.id)
        keyed: list[Spool] = []

        def commit(steps: Spool) -> Receipt:
            keyed.append(steps)
            return self.write_judged(steps, premises=premises)

        return self._once_settled(self._attempt.submit(spool, commit), lambda: self.write_judged(keyed[0]))

    def write_for_caller_now(self, draft: Draft) -> Receipt:
        """A caller's event that cannot wait for the end of a body."""
        draft.payload = self._session.settings.redacted(draft.payload)
        receipt = None if self.firing else self.write_for_caller(Spool(self._session.folder, [draft]))
        return receipt or self.write_runtime_event(draft)

    def write_judged(
        self,
        spool: Spool,
        durable: bool = True,
        closing: Callable[[Receipt], Draft] | None = None,
        premises: Sequence[Premise] = (),
        is_call: bool = False,
    ) -> Receipt:
        """Under the run's rules, which may refuse the events or hold them."""
        # An operator's own load of a pack meets no policy, and one that a trial promotes does.
        if spool.types <= _NEVER_JUDGED and not spool.types >= {PROMOTED, "pack.enabled"}:
            return self._appender.append(spool, durable, closing, premises)
        if self._run.rid not in self._session.rules and PROPOSED not in spool.types:
            try:
                return self._appender.append(spool, durable, closing, [*premises, (0, RULE_TYPES)])
            except MovedError:
                pass  # it may have rules after all
        from activegraph_cli.write.policy.judge import Judge

        return Judge(self._session, self._run, self._appender, spool, durable, closing, is_call).write(premises)

    def write_runtime_event(self, draft: Draft, durable: bool = True) -> Receipt:
        """An event of the runtime's own making. Of these, only a call's request meets the rules."""
        draft.payload = self._session.settings.redacted(draft.payload)
        if self.firing:
            self.firing.require_open()
            self.firing.adopt(draft)
        spool = Spool(self._session.folder, [draft])
        if draft.type in REQUESTS:
            receipt = self.write_judged(spool, durable, is_call=True)
            return self._once_settled(receipt, lambda: self.write_judged(spool, durable, is_call=True))
        return self.write_unjudged(spool, durable)

    def write_unjudged(self, spool: Spool, durable: bool = True) -> Receipt:
        """What has happened already, and so is past judging."""
        return self._appender.append(spool, durable)

    def _once_settled(self, receipt: Receipt, again: Callable[[], Receipt]) -> Receipt:
        """A replay makes in one go what a script made in two attempts, with an operator's answer between them."""
        if receipt.held and self.is_replay and not self.firing:
            self.fill_gaps()
            if self._session.log.events.last(self._run, (APPLIED, REJECTED)) > (receipt.seq or 0):
                receipt = again()
        return receipt.require_applied(self._run.id)

    def fill_gaps(self) -> None:
        if self._attempt:
            self._attempt.fill_gaps()
