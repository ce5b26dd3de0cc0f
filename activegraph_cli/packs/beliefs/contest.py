"""What comes of a contradiction: tension, and then a winner, a hedged child, or neither yet."""

import re
from copy import deepcopy
from datetime import UTC, datetime

from . import population
from .belief import Belief
from .perception import is_update
from .statement import parse
from .workspace import Workspace

_DECISIVE_GAP, _MUTATES_AT, _TOO_SURE_TO_MUTATE, _MAX_DEPTH = 0.1, 0.5, 0.9, 5
_SOFTER = {"always": "usually", "never": "rarely", "all": "most", "definitely": "probably", "must": "should"}
_ABSOLUTE = re.compile(rf"(?<!not )(?<!at )\b({'|'.join(_SOFTER)})\b", re.I)


def contest(space: Workspace, new: Belief, old: Belief, score: float, text: str, at: float) -> Belief:
    """`text` has just been observed, and is `new` or repeats it. Returns `new`, or its child."""
    before = {side: side.at(at)[0] for side in (new, old)}
    is_correction = is_update(text) and at >= old.data["origin"]["at"]
    # A repetition is fresh evidence against the rival. The rival has said nothing more.
    for side, other in [(old, new)] if old.id in new.data["rivals"] else [(old, new), (new, old)]:
        side.note("against", other.claim, other.id, before[other] * score, at)
        side.weigh(at)
    tension = score * (before[new] + before[old]) / 2
    new.strain(old.id, tension)
    old.strain(new.id, tension)
    space.link(new.id, "contradicts", old.id, score)

    weaker, stronger = sorted((old, new), key=lambda side: (side.is_axiom, round(before[side], 6)))
    if is_correction and not old.is_axiom:
        _resolve(space, new, old, at)
    elif not weaker.is_axiom and (stronger.is_axiom or round(before[stronger] - before[weaker], 6) > _DECISIVE_GAP):
        _resolve(space, stronger, weaker, at)
    elif _can_mutate(weaker, before[weaker]):
        child = _mutate(space, weaker, stronger, at)
        new = child if weaker is new else new
    population.settle(space, old)
    return new


def _resolve(space: Workspace, winner: Belief, loser: Belief, at: float) -> None:
    winner.set(at, winner.at(at)[0] + 0.05)
    loser.set(at, loser.at(at)[0] / 2)
    population.retire(space, loser, "deprecated", f"it lost to {winner.id}")


def _can_mutate(belief: Belief, confidence: float) -> bool:
    data = belief.data
    is_open = data["status"] == "active" and confidence < _TOO_SURE_TO_MUTATE and data["depth"] < _MAX_DEPTH
    return bool(is_open and data["tension"] >= _MUTATES_AT)


def _mutate(space: Workspace, parent: Belief, rival: Belief, at: float) -> Belief:
    """The child has all that its parent has, its user and sessions too, apart from the tension."""
    data = {key: value for key, value in deepcopy(parent.data).items() if key not in ("tier", "page")}
    data |= {"text": _hedged(parent, rival, at), "claim": parent.claim, "parent": parent.id, "depth": data["depth"] + 1}
    child = population.add(space, data | {"tension": 0, "rivals": {}})
    child.set(at, max(0.3, parent.at(at)[0] - 0.1 - 0.1 * parent.data["tension"]))
    # The doubt is not settled, so the rivals stay as tense as they were.
    for rival_id in parent.data["rivals"]:
        if other := population.load(space, rival_id):
            child.strain(other.id, 0)
            other.strain(child.id, other.data["rivals"].get(parent.id, 0))
    space.link(child.id, "mutated_from", parent.id, 1)
    population.retire(space, parent, "mutated", f"it became {child.id}")
    population.settle(space, child)
    return child


def _hedged(belief: Belief, rival: Belief, at: float) -> str:
    claim, origin = belief.claim, belief.data["origin"]
    if parse(rival.claim).times and not parse(claim).times:
        return f"As of {datetime.fromtimestamp(origin['at'], UTC).date()}: {claim}"
    if _ABSOLUTE.search(claim):
        return _ABSOLUTE.sub(_softer, claim)
    return f"According to {origin['source']}: {claim}" if belief.at(at)[0] < 0.3 else f"Possibly: {claim}"


def _softer(found: re.Match[str]) -> str:
    word = _SOFTER.get(found[0].lower(), found[0])
    return word.capitalize() if found[0][0].isupper() else word
