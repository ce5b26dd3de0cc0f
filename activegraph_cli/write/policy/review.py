"""Checking a batch against a run's schemas and policies, on the graph as it is now."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import Error, InvalidError, UnauthorizedError
from activegraph_cli.graph.overlay import Change, Overlay
from activegraph_cli.jsontext import Raw
from activegraph_cli.write.rules import Enabled

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from activegraph_cli.log.dry_run import Placed
    from activegraph_cli.log.model import Run
    from activegraph_cli.packformat.loaded import Loaded
    from activegraph_cli.packformat.policies import Policies
    from activegraph_cli.session import Session

    # The pack, the gate's name, the change, its actor, and the graph just before it.
    AskGate = Callable[[Loaded, str, Change, str, Overlay], None]


class Review:
    """One pass over a dry run of a batch.

    `see` takes each event in turn, and raises if it is refused. `held_for` is then the reason of the first policy that
    wants approval, or empty.
    """

    def __init__(self, session: Session, run: Run, head: int, policies: Policies, ask_gate: AskGate) -> None:
        self.held_for = ""
        self.overlay = Overlay(lambda: session.projection.graph(run, head))
        self._policies = policies
        self._ask_gate = ask_gate

    def see(self, placed: Placed) -> None:
        try:
            for change in self._changes(placed):
                self._judge(change, placed.draft.actor)
        except Error as error:
            if isinstance(error, InvalidError) or not placed.draft.line:  # the append adds the line to those
                raise
            raise error.on_line(placed.draft.line) from None

    def _changes(self, placed: Placed) -> Iterable[Change]:
        draft = placed.draft
        if draft.type == "tool.requested":
            return [Change("call", draft.label or "", {"request": Raw(placed.payload)})]
        if draft.type == "pack.enabled":
            return [Change("load", Enabled.of(placed.payload, 0).name, {"pack": Raw(placed.payload)})]
        return self.overlay.changes(draft.type, placed.payload, placed.minted) if self._policies.watch(draft) else ()

    def _judge(self, change: Change, actor: str) -> None:
        binding = self._policies.binding(change.action, change.kind, actor)
        for loaded, policy in binding:
            if policy.require == "deny":
                told = f"the pack {loaded.pack.name} does not allow {actor} to {change}"
                raise UnauthorizedError(f"{told}: {policy.reason}" if policy.reason else told)
        if (
            change.after
            and "id" in change.subject
            and (fault := self._policies.schema_fault(change.kind, change.after))
        ):
            raise InvalidError(f"to {change} would break {fault}")
        for loaded, policy in binding:
            for name in policy.gates:
                self._ask_gate(loaded, name, change, actor, self.overlay)
            if policy.require == "approval" and not self.held_for:
                self.held_for = (
                    policy.reason or f"the pack {loaded.pack.name} requires approval to {change.action} {change.kind}"
                )
        if change.action == "call" and self._policies.holds_call(change.kind):
            self.held_for = self.held_for or f"exec --approve holds the calls to {change.kind}"
