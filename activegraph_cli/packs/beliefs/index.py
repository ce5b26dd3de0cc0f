"""Finding a text's nearest beliefs, at a cost that does not depend on how many there are.

Each key has one object with its newest beliefs. A common word forgets the older ones, which are still found by their
rarer words, by their pairs of words, or by all their words together.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from .belief import Belief
from .statement import parse
from .workspace import Workspace, keyed

_NEWEST, _MAX_TERMS = 40, 40


def _keys(text: str) -> list[str]:
    statement = parse(text)
    terms = statement.sequence[:_MAX_TERMS]
    keys = [*terms, *(" ".join(sorted(pair)) for pair in pairwise(terms)), "=" + " ".join(sorted(statement.terms))]
    if statement.quantities or statement.times:  # or it would be lost among those that differ only in these
        keys.append("!" + " ".join(statement.tokens))
    return list(dict.fromkeys(keys))


def add(space: Workspace, belief: Belief) -> None:
    for key in _keys(belief.claim):
        enter(space, belief, key)


def enter(space: Workspace, belief: Belief, key: str) -> None:
    entry = space.get_or_make(keyed("belief_index", belief.data["user"], key), {"count": 0, "newest": []})
    if belief.number not in entry["newest"]:
        entry["count"] += 1
        entry["newest"] = [*entry["newest"], belief.number][-_NEWEST:]


def under(space: Workspace, user: str, key: str) -> list[str]:
    entry = space.get(keyed("belief_index", user, key))
    return [f"belief#{number}" for number in entry["newest"]] if entry else []


def nearest(space: Workspace, user: str, text: str) -> Iterator[Belief]:
    """The nearest first, each read only when it is asked for. Final beliefs leave the index as they are met."""
    entries = [entry for key in _keys(text) if (entry := space.get(keyed("belief_index", user, key)))]
    scores: Counter[int] = Counter()
    for entry in entries:
        # Whole numbers, so that the order is the same on any machine.
        scores.update(dict.fromkeys(entry["newest"], round(1000 / math.log2(1 + entry["count"]))))
    for number in sorted(scores, key=lambda number: (-scores[number], -number)):
        data = space.get(f"belief#{number}")
        if data and not (belief := Belief(f"belief#{number}", data)).is_final:
            yield belief
        else:
            for entry in entries:
                entry["newest"] = [other for other in entry["newest"] if other != number]
