"""The kinds that listings and pictures leave out. A run without packs has none, and loads no code for rules."""

from __future__ import annotations

from activegraph_cli.log.model import RULE_TYPES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session


def hidden_kinds(session: Session, *runs: Run) -> frozenset[str]:
    if not any(session.log.events.last(run, RULE_TYPES) for run in runs):
        return frozenset()
    from activegraph_cli.write.rules import rules_of

    return frozenset(kind for run in runs for kind in rules_of(session, run).hidden_kinds)
