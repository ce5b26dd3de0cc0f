"""Merging two edits of one JSON value, field by field, on compact text. None is a value that is not there."""

from __future__ import annotations

from activegraph_cli.jsontext import spelled_members
from activegraph_cli.jsontext.compare import same_value

# A path, and what the base, our side and their side have there.
Clash = tuple[str, str | None, str | None, str | None]
_ABSENT = ("", None)


def same(one: str | None, other: str | None) -> bool:
    return one is other if one is None or other is None else same_value(one, other)


def merged(base: str | None, ours: str | None, theirs: str | None) -> tuple[str | None, list[Clash]]:
    """The merged value and its clashes, at which it keeps ours.

    An array is one value, since its items have no identity.
    """
    clashes: list[Clash] = []
    return _merge("$", base, ours, theirs, clashes), clashes


def _merge(path: str, base: str | None, ours: str | None, theirs: str | None, clashes: list[Clash]) -> str | None:
    if base == theirs or ours == theirs:
        return ours
    if ours is None or theirs is None or ours[0] != "{" or theirs[0] != "{":
        if same(base, theirs) or same(ours, theirs):
            return ours
        if same(base, ours):
            return theirs
        clashes.append((path, base, ours, theirs))
        return ours
    old, our_members, their_members = (
        spelled_members(base) if base and base[0] == "{" else {},
        spelled_members(ours),
        spelled_members(theirs),
    )
    members = []
    for key, (spelling, _) in (our_members | their_members).items():
        our_spelling, our_value = our_members.get(key, _ABSENT)
        below = f"{path}.{key if key.isidentifier() else spelling}"
        value = _merge(below, old.get(key, _ABSENT)[1], our_value, their_members.get(key, _ABSENT)[1], clashes)
        if value is not None:
            members.append(f"{our_spelling or spelling}:{value}")
    return "{" + ",".join(members) + "}"
