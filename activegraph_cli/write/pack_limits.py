"""Whether a change to a run's packs lifts a limit, which only the operator may do."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from activegraph_cli.packformat.loaded import Loaded

if TYPE_CHECKING:
    from activegraph_cli.packformat.model import Pack
    from activegraph_cli.write.rules import Rules


def lifts_a_limit(rules: Rules, name: str, new: Pack | None, settings: str = "{}") -> bool:
    """Whether the run could do more with `new`, or with nothing, in the place of its pack of this name."""
    if (enabled := rules.enabled.get(name)) is None:
        return False
    is_same = new is not None and new.hash == enabled.hash
    if (old := new if is_same else rules.installed(name)) is None:
        return True  # nobody can say what it forbids
    before = Loaded(old, enabled.settings, "", "").policies
    after = Loaded(new, settings, "", "").policies if new else []
    limits = [policy for policy in before if policy.require != "allow"]
    if not limits:
        return False
    if any(policy not in after for policy in limits):
        return True
    if any(policy.require == "allow" and policy not in before for policy in after):
        return True
    # A gate is a program, whose verdict may rest on any of the pack's files and settings.
    has_gates = any(policy.gates for policy in limits)
    return has_gates and not (is_same and _leaves_gates_alone(old, enabled.settings, settings))


def _leaves_gates_alone(pack: Pack, old_settings: str, new_settings: str) -> bool:
    """Whether only policies' switches change, or a command is registered without replacing another."""
    old, new = json.loads(old_settings), json.loads(new_settings)
    switches = {policy.when for policy in pack.policies}
    for key in new.keys() - switches:
        is_registering = key in pack.command_settings and (not old.get(key) or isinstance(old[key], dict))
        if new[key] != old.get(key) and not is_registering:
            return False
    return True
