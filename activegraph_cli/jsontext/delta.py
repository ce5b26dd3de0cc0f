"""The merge patch (RFC 7386) that leads from one compact text to another."""

from __future__ import annotations

from activegraph_cli.jsontext import spelled_members
from activegraph_cli.jsontext.compare import same_value


def patch_between(old: str, new: str) -> str | None:
    """The patch, or None if there is none: `new` is no object, or has a new null, which a patch would read as a
    deletion.
    """
    if new[0] != "{":
        return None
    before, after = spelled_members(old) if old[0] == "{" else {}, spelled_members(new)
    members = [f"{spelling}:null" for key, (spelling, _) in before.items() if key not in after]
    for key, (spelling, value) in after.items():
        was = before[key][1] if key in before else None
        if was is not None and same_value(was, value):
            continue
        change = patch_between(was or "{}", value) if value[0] == "{" else value
        if change in (None, "null"):
            return None
        members.append(f"{spelling}:{change}")
    return "{" + ",".join(members) + "}"
