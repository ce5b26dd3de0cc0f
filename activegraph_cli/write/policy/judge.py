"""The judge, which applies a run's rules to one write: it appends the events, refuses them, or holds them.

Judging happens outside the write lock, on a dry run of the append. The real append then goes ahead only if the run
has not moved in a way that matters, and otherwise the write is judged again.
"""

from __future__ import annotations

import time
from contextlib import nullcontext
from typing import TYPE_CHECKING

from activegraph_cli.errors import HeldError, MovedError
from activegraph_cli.jsontext import parse
from activegraph_cli.log.dry_run import DryRun
from activegraph_cli.log.model import APPLIED, GRAPH_TYPES, PATCH_TYPES, PROPOSED, RULE_TYPES, TRIED
from activegraph_cli.write.rules import rules_of

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from activegraph_cli.graph.overlay import Change, Overlay
    from activegraph_cli.log.append import Appender, Premise, Receipt
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.dry_run import Placed
    from activegraph_cli.log.interface import Writer
    from activegraph_cli.log.model import Run
    from activegraph_cli.log.spool import Spool
    from activegraph_cli.packformat.loaded import Loaded
    from activegraph_cli.session import Session
    from activegraph_cli.write.policy.gates import Gates
    from activegraph_cli.write.policy.hold import Hold
    from activegraph_cli.write.rules import Rules

_FEWEST_TRIES, _MOST_TRIES = 3, 30
_NEED_NO_APPROVAL = (APPLIED, TRIED)


class _GateIsDue(Exception):
    """Raised to give up the lease before a gate runs, since a gate may take long."""


class Judge:
    """Applies a run's rules to one write.

    `closing` is given for a firing's output, and `is_call` for the request of a call that is about to be made. A
    `patch.proposed` among the drafts asks for them to be held, and a `patch.applied` says that they were approved.
    Drafts that follow a `trial.applied` are only being tried on a fork, and need no approval.
    """

    def __init__(
        self,
        session: Session,
        run: Run,
        appender: Appender,
        spool: Spool,
        durable: bool,
        closing: Callable[[Receipt], Draft] | None,
        is_call: bool,
        write_event: Callable[[Draft], object],
    ) -> None:
        self._write_event = write_event
        self._session = session
        self._run = run
        self._appender = appender
        self._spool = spool
        self._durable = durable
        self._closing = closing
        self._is_call = is_call
        self._gates: Gates | None = None
        self._is_leased = False

    def write(self, premises: Sequence[Premise]) -> Receipt:
        log, tries = self._session.log, 0
        deadline = time.monotonic() + self._session.settings.busy_timeout_s
        while True:
            # Cached rules may be stale. That is safe only if they refuse nothing, since the append then checks them.
            rules = None if tries else self._session.rules.get(self._run.rid)
            if rules is None or not rules.are_usable or self._needs_review(rules) or self._touches_graph(rules):
                rules = rules_of(self._session, self._run)
            touches_graph = self._touches_graph(rules)
            # The lease makes writers take turns, so that they do not keep forcing each other to be judged again.
            self._is_leased = (touches_graph or PROPOSED in self._spool.types) and self._gates is None
            try:
                with log.lease(self._run, "judge") if self._is_leased else nullcontext():
                    return self._judge(rules, touches_graph, [*premises, (rules.seq, RULE_TYPES)])
            except _GateIsDue:
                continue
            except MovedError:
                tries += 1
                is_spent = tries >= _MOST_TRIES or (tries >= _FEWEST_TRIES and time.monotonic() > deadline)
                if is_spent or any(log.events.last(self._run, types) > seq for seq, types in premises):
                    raise

    def _judge(self, rules: Rules, touches_graph: bool, premises: list[Premise]) -> Receipt:
        """Judge the write once, and add to `premises` whatever the verdict depends on."""
        spool = self._spool
        if not (touches_graph or self._needs_review(rules)):
            return self._appender.append(spool, self._durable, self._closing, premises)
        stored = self._session.log.preview(self._run)
        head = stored.last_seq
        if self._may_repeat_a_proposal() and (earlier := self._hold(head).earlier_outcome(stored)):
            return earlier
        new_types, held_for = self._review(rules, stored)
        is_approved = not spool.types.isdisjoint(_NEED_NO_APPROVAL)
        if new_types and rules.limits and not (self._closing or is_approved):
            from activegraph_cli.write.budget import Budget

            premises += Budget(self._session, self._run).require_room(self._write_event, new_types, head)
        if touches_graph or self._gates:
            premises.append((head, GRAPH_TYPES))
        asked = next((draft for draft in spool if draft.type == PROPOSED), None) if PROPOSED in spool.types else None
        if (held_for or (asked and set(new_types) - {PROPOSED})) and not is_approved:
            reason = dict(parse(asked.payload))["reason"] if asked else ""
            if held := self._hold_unless_granted(reason or held_for, head, premises):
                return held
        if asked:  # every line is a repeat, so there is nothing to hold
            spool = type(spool)(spool.folder, (draft for draft in spool if draft.type != PROPOSED))
        return self._appender.append(spool, self._durable, self._closing, premises)

    def _review(self, rules: Rules, stored: Writer) -> tuple[list[str], str]:
        """Show a dry run to the policies. Returns the types of the new events, and the reason to hold them, if any."""
        from activegraph_cli.write.policy.review import Review

        review, new_types = Review(self._session, self._run, stored.last_seq, rules.policies, self._ask_gate), []

        def see(placed: Placed) -> None:
            new_types.append(placed.draft.type)
            review.see(placed)

        self._appender.dry_run(DryRun(stored, see), self._spool)
        return new_types, review.held_for

    def _hold_unless_granted(self, reason: str, head: int, premises: list[Premise]) -> Receipt | None:
        """Store the write as a proposal, unless it is a call that has been approved."""
        premises.append((head, (*GRAPH_TYPES, *PATCH_TYPES, *("tool.requested",) * self._is_call)))
        self._require_one_author()
        hold = self._hold(head)
        if self._is_call and hold.is_granted():
            return None
        return hold.propose(reason, self._is_call, self._durable, self._closing, premises)

    def _needs_review(self, rules: Rules) -> bool:
        """Whether the write needs a dry run for a reason other than what it does to the graph."""
        is_counted = bool(rules.limits and not self._closing)
        return is_counted or not self._spool.types.isdisjoint((PROPOSED, "tool.requested", "pack.enabled"))

    def _touches_graph(self, rules: Rules) -> bool:
        return any(map(rules.policies.watch, self._spool))

    def _require_one_author(self) -> None:
        if "behavior.started" in self._spool.types:
            raise HeldError("the firings of one batched commit have to be judged one by one")

    def _may_repeat_a_proposal(self) -> bool:
        return not (self._closing or self._is_call) and bool(self._session.log.events.last(self._run, (PROPOSED,)))

    def _hold(self, head: int) -> Hold:
        from activegraph_cli.write.policy.hold import Hold

        return Hold(self._session, self._run, self._appender, self._spool, head)

    def _ask_gate(self, loaded: Loaded, name: str, change: Change, actor: str, overlay: Overlay) -> None:
        from activegraph_cli.write.policy.gates import Gates

        self._require_one_author()
        self._gates = self._gates or Gates(self._session)
        if self._is_leased:
            raise _GateIsDue
        self._gates.require_pass(loaded, name, change, actor, overlay)
