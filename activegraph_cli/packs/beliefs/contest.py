"""What comes of a contradiction. One alone is a dispute: only a correction, an axiom or repetition retires a belief."""

import re
from copy import deepcopy
from datetime import UTC, datetime

from . import index, population
from .belief import Belief
from .local_models import NLI
from .revision import SUPERSEDES
from .rules import DOUBTFUL, Judgement
from .statement import parse
from .workspace import Workspace

# How often a rival must be stated, with no word for the belief in between.
_MUTATES_AT, _RETIRES_AT = 2, 3
_MAX_DEPTH = 5
_SOFTER = {"always": "usually", "never": "rarely", "all": "most", "definitely": "probably", "must": "should"}
_ABSOLUTE = re.compile(rf"(?<!not )(?<!at )\b({'|'.join(_SOFTER)})\b", re.I)


def contest(space: Workspace, new: Belief, old: Belief, verdict: Judgement, at: float) -> None:
    """`new` has just been stated, for the time `at`."""
    if old.is_axiom != new.is_axiom and verdict.score > DOUBTFUL:
        axiom, other = (new, old) if new.is_axiom else (old, new)
        space.link(new.id, "contradicts", old.id, verdict.score)
        _defeat(space, axiom, other, verdict, at)
    elif at < old.stated and not (new.is_axiom or old.is_axiom):
        # It is news of the past, so it casts no doubt on what was said since.
        if verdict.rule != NLI and new.stated < old.stated:
            _supersede(space, old, new, verdict, max(at, min(old.began_after(at), old.stated)))
    elif verdict.relation == SUPERSEDES and not old.is_axiom:
        _supersede(space, new, old, verdict, at)
    else:
        _dispute(space, new, old, verdict, at)
    population.settle(space, old)


def _supersede(space: Workspace, winner: Belief, loser: Belief, verdict: Judgement, at: float) -> None:
    space.link(winner.id, SUPERSEDES, loser.id, verdict.score)
    index.inherit(space, winner, loser)
    _defeat(space, winner, loser, verdict, at)


def _defeat(space: Workspace, winner: Belief, loser: Belief, verdict: Judgement, at: float) -> None:
    loser.note("against", winner.claim, winner.id, winner.at(at)[0] * verdict.score, at)
    loser.set(at, loser.at(at)[0] / 2)
    population.retire(space, loser, "deprecated", f"it lost to {winner.id}", at)


def _dispute(space: Workspace, new: Belief, old: Belief, verdict: Judgement, at: float) -> None:
    before, is_first = {side: side.at(at)[0] for side in (new, old)}, old.id not in new.data["rivals"]
    # A repetition is fresh evidence against the rival. The rival has said nothing more.
    for side, other in [(old, new), (new, old)] if is_first else [(old, new)]:
        side.note("against", other.claim, other.id, before[other] * verdict.score, at)
        side.weigh(at)
        side.strain(other.id, verdict.score * (before[new] + before[old]) / 2)
    space.link(new.id, "contradicts", old.id, verdict.score)
    if verdict.score <= DOUBTFUL or old.is_axiom:
        return
    times = old.data["unanswered"][new.id] = old.data.setdefault("unanswered", {}).get(new.id, 0) + 1
    if times >= _RETIRES_AT:
        _supersede(space, new, old, verdict, at)
    elif times == _MUTATES_AT and old.data["depth"] < _MAX_DEPTH:
        _mutate(space, old, new, at)


def _mutate(space: Workspace, parent: Belief, rival: Belief, at: float) -> None:
    """The child has all that its parent has, its user, its sessions and its disputes too."""
    data = {key: value for key, value in deepcopy(parent.data).items() if key not in ("tier", "page")}
    data |= {"text": _hedged(parent, rival, at), "claim": parent.claim, "parent": parent.id, "depth": data["depth"] + 1}
    child = population.add(space, data | {"held": [[at, None]]})
    child.set(at, max(0.3, parent.at(at)[0] - 0.1 - 0.1 * parent.data["tension"]))
    for rival_id in parent.data["rivals"]:
        if other := population.load(space, rival_id):
            other.strain(child.id, other.data["rivals"].get(parent.id, 0))
    space.link(child.id, "mutated_from", parent.id, 1)
    population.retire(space, parent, "mutated", f"it became {child.id}", at)
    population.settle(space, child)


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
