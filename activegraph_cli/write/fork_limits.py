"""Whether a fork would be free of a limit that its parent is under."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from activegraph_cli.write.pack_limits import lifts_a_limit
from activegraph_cli.write.policy.patches import patches_of
from activegraph_cli.write.rules import Rules, rules_of

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session


def limit_left_behind(session: Session, parent: Run, seq: int) -> str | None:
    """Name what a fork at this seq would not inherit: a budget, a pack's policies, or the use of an approval."""
    now, then = rules_of(session, parent), Rules(session, parent, seq)
    if any(then.limits.get(name, math.inf) > limit for name, limit in now.limits.items()):
        return "its budget"
    for name, enabled in now.enabled.items():
        earlier = then.enabled.get(name)
        if earlier and earlier.seq == enabled.seq:
            continue
        if lifts_a_limit(now, name, then.installed(name) if earlier else None, earlier.settings if earlier else "{}"):
            return f"the policies of its pack {name}"
    events = session.log.events
    for patch in patches_of(events, parent).values():
        if patch.is_call and patch.status == "applied" and patch.settlement and patch.settlement.seq <= seq:
            # Until the call is made, both runs could make it.
            made = events.read(parent, patch.settlement.seq, seq, ("tool.requested",))
            if not any(patch.is_for_call(event.payload) for event in made):
                return f"the call that {patch.id} has approved"
    return None
