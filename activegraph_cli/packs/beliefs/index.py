"""Finding a text's nearest beliefs, at a cost that does not depend on how many there are.

Each key has one object with its newest beliefs. A common word forgets the older ones, which are still found by their
rarer words, by their pairs of words, or by all their words together.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from .belief import Belief
from .change import change_in
from .lexicon import generals_of
from .statement import parse
from .workspace import Workspace, keyed

_NEWEST, _MAX_TERMS, _MAX_TOPIC = 40, 40, 12
_ATTRIBUTE = "@attribute "


def _keys(text: str) -> list[str]:
    statement = parse(text)
    terms = statement.sequence[:_MAX_TERMS]
    keys = [*terms, *(" ".join(sorted(pair)) for pair in pairwise(terms)), "=" + " ".join(sorted(statement.terms))]
    if statement.quantities or statement.times:  # or it would be lost among those that differ only in these
        keys.append("!" + " ".join(statement.tokens))
    change = change_in(text)
    # `I joined Bosch` has no word of `I work at Siemens`.
    keys += [f"{_ATTRIBUTE}{name} {' '.join(change.clause.nouns)}" for name in change.attributes]
    keys += sorted(change.topics)
    keys += [general for term in terms for general in generals_of(term)]
    return list(dict.fromkeys(keys))


def retired_key(text: str) -> str:
    """Under this a retired belief is found when it is stated again."""
    return "~" + (change_in(text).home or " ".join(sorted(parse(text).terms)))


def inherit(space: Workspace, heir: Belief, belief: Belief) -> None:
    """What asked for a belief now finds the one that has superseded it."""
    terms = [*parse(belief.claim).sequence, *belief.data.get("topic", ()), *heir.data.get("topic", ())]
    heir.data["topic"] = [term for term in dict.fromkeys(terms) if term not in parse(heir.claim).terms][:_MAX_TOPIC]
    for term in heir.data["topic"]:
        enter(space, heir, term)


def add(space: Workspace, belief: Belief) -> None:
    for key in [*_keys(belief.claim), *belief.data.get("topic", ())]:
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
    entries = {key: entry for key in _keys(text) if (entry := space.get(keyed("belief_index", user, key)))}
    scores: Counter[int] = Counter()
    for key, entry in entries.items():
        # Whole numbers, so that the order is the same on any machine.
        weight = 3000 if key.startswith(_ATTRIBUTE) else 1000
        scores.update(dict.fromkeys(entry["newest"], round(weight / math.log2(1 + entry["count"]))))
    for number in sorted(scores, key=lambda number: (-scores[number], -number)):
        data = space.get(f"belief#{number}")
        if data and not (belief := Belief(f"belief#{number}", data)).is_final:
            yield belief
        else:
            for entry in entries.values():
                entry["newest"] = [other for other in entry["newest"] if other != number]
