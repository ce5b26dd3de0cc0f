"""JSON merge patch (RFC 7386) on compact text."""

from __future__ import annotations

from activegraph_cli.jsontext import spelled_members

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import TypeAlias

    # Text is split only where a patch reaches, so many patches to one large value cost one pass over it.
    Tree: TypeAlias = "str | dict[str, tuple[str, Tree]]"


def merge(target: str, patches: Iterable[str]) -> str:
    tree: Tree = target
    for patch in patches:
        tree = _apply(tree, patch)
    return _render(tree)


def _apply(tree: Tree, patch: str) -> Tree:
    if patch[0] != "{":
        return patch
    if isinstance(tree, str):
        tree = {**spelled_members(tree)} if tree[0] == "{" else {}
    for key, (spelling, value) in spelled_members(patch).items():
        if value == "null":
            tree.pop(key, None)
        else:
            kept_spelling, old = tree.get(key) or (spelling, "null")
            tree[key] = (kept_spelling, _apply(old, value))
    return tree


def _render(tree: Tree) -> str:
    if isinstance(tree, str):
        return tree
    members = []
    for spelling, value in tree.values():
        members.append(f"{spelling}:{value if isinstance(value, str) else _render(value)}")
    return "{" + ",".join(members) + "}"
