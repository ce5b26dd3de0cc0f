"""The edits that turn what a container held into what it holds now, and making them.

An edit is a JSON object. Its "at" is the path of the container, or of one attribute or key. The rest is one of:

    set, with `from` if a number was added to     delete            suffix, which was added to a text
    last: the key has moved to the end            default: the empty container that the key needs, if it has none
    append          index, remove and insert, with the fingerprints of what is `gone`          add and discard
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from activegraph_cli.doors.step.parts import ATOMS, MISSING


def is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in ATOMS and bool(one == other))


def is_unchanged(old: Any, new: Any) -> bool:
    """Whether two copies hold the very same objects. It runs no `__eq__` of a list's or a dict's items."""
    if type(old) is not list and type(old) is not dict:
        return bool(old == new)
    if len(old) != len(new) or not all(map(operator.is_, old, new)):
        return False
    return isinstance(old, list) or all(map(operator.is_, old.values(), new.values()))


def splices(old: list[Any], new: list[Any]) -> list[tuple[int, int, list[Any]]]:
    """Where to remove how many items, and what to insert there, one after the other, with few items inserted."""
    if len(old) <= len(new) and all(map(operator.is_, old, new)):
        return [(len(old), 0, new[len(old) :])]
    start, most = 0, min(len(old), len(new))
    while start < most and is_same(old[start], new[start]):
        start += 1
    end = 0
    while end < most - start and is_same(old[-1 - end], new[-1 - end]):
        end += 1
    in_one_piece = [(start, len(old) - start - end, new[start : len(new) - end])]
    dropped: list[tuple[int, int, list[Any]]] = []
    kept = 0
    for item in old:
        if kept < len(new) and is_same(item, new[kept]):
            kept += 1
        elif dropped and dropped[-1][0] == kept:
            dropped[-1] = (kept, dropped[-1][1] + 1, [])
        else:
            dropped.append((kept, 1, []))
    ways = [in_one_piece, [*dropped, (kept, 0, new[kept:])]]
    if len(old) == len(new):
        ways.insert(0, [(n, 1, [item]) for n, item in enumerate(new) if not is_same(old[n], item)])
    return [each for each in min(ways, key=lambda way: sum(len(one[2]) for one in way)) if each[1] or each[2]]


def changed_keys(old: dict[Any, Any], new: dict[Any, Any], has_order: bool) -> Iterator[tuple[Any, Any, Any, bool]]:
    """Each key that differs, with its old and its new value, either of which may be MISSING, and whether it moved."""
    for key in [key for key in old if key not in new]:
        yield key, old[key], MISSING, False
    in_place = iter(list(old))
    is_in_order = True
    for key, value in new.items():
        was = old.get(key, MISSING)
        is_in_order = is_in_order and was is not MISSING and key in in_place
        has_moved = has_order and was is not MISSING and not is_in_order
        if has_moved or not is_same(was, value):
            yield key, was, value, has_moved


def new_member(edit: dict[str, Any], old: Any, given: Any) -> Any:
    """What an attribute or a key holds after an edit. `given` is the value of its "set"."""
    if "suffix" in edit:
        return old + edit["suffix"]
    if "from" in edit:
        base = edit["from"] if old is MISSING and edit.get("was_missing") else 0 if old is MISSING else old
        return given if base == edit["from"] else base + (given - edit["from"])
    return given if "set" in edit else MISSING if "delete" in edit else old


def edit_items(target: Any, edit: dict[str, Any], given: list[list[Any]], fingerprint: Callable[[Any], str]) -> None:
    """Make an edit in a list, a deque or a set. `given` are the values that it puts in, and those that it discards."""
    added, discarded = given
    if isinstance(target, set):
        target.difference_update(discarded)
        target.update(added)
        return
    if "append" in edit:
        target.extend(added)
        return
    index, count = edit["index"], edit["remove"]
    if "gone" in edit:  # other workers have moved the items, so they are looked for
        for gone in edit["gone"]:
            places = [*range(min(index, len(target)), len(target)), *range(min(index, len(target)))]
            if (place := next((n for n in places if fingerprint(target[n]) == gone), None)) is not None:
                del target[place]
        count = 0
    if isinstance(target, deque):
        whole = list(target)
        whole[index : index + count] = added
        target.clear()
        target.extend(whole)
    else:
        target[index : index + count] = added
