"""Beliefs coming, changing state and going, with the index and the tiers kept in step."""

from itertools import islice

from . import index, tiers, vectors
from .belief import Belief
from .workspace import Record, Workspace

AXIOMS = "@axioms"
_MAX_SPANS = 20


def session_key(session: str) -> str:
    return f"@session {session}"


def load(space: Workspace, belief_id: str) -> Belief | None:
    """The belief as it is now, unless it is final."""
    data = space.get(belief_id)
    return belief if data and _is_live(space, belief := Belief(belief_id, data)) else None


def nearest(space: Workspace, user: str, text: str, count: int) -> list[Belief]:
    """Up to `count` by their words, and with the local models as many again by their meaning."""
    by_words = list(islice((belief for belief in index.nearest(space, user, text) if _is_live(space, belief)), count))
    others = [key for key in vectors.nearest(space, user, text, count) if key not in {belief.id for belief in by_words}]
    return by_words + [belief for key in others if (belief := load(space, key))]


def retired(space: Workspace, user: str, text: str) -> list[Belief]:
    """The deprecated beliefs that may say the same as a text, the latest first."""
    found = ((key, space.get(key)) for key in reversed(index.under(space, user, index.retired_key(text))))
    return [Belief(key, data) for key, data in found if data and data["status"] == "deprecated"]


def revive(space: Workspace, belief: Belief, at: float, confidence: float) -> None:
    """It starts afresh, since what spoke against it was about another time."""
    data = belief.data
    data |= {"held": [*belief.held, [at, None]][-_MAX_SPANS:], "status": "active", "tension": 0, "rivals": {}}
    data["evidence"] |= {"weight_for": 0, "weight_against": 0}
    data.pop("reason", None)
    belief.set(at, confidence, 1)
    _enter(space, belief)


def _is_live(space: Workspace, belief: Belief) -> bool:
    """Time has its effect on a belief when it is met, so nothing depends on whether a tick came first."""
    if belief.status(space.now, space.settings["unused_days"]) != belief.data["status"]:
        settle(space, belief)
    return not belief.is_final


def add(space: Workspace, data: Record) -> Belief:
    """It has no tier until it is settled."""
    while True:
        space.state["count"] += 1
        if space.get_or_make(belief_id := f"belief#{space.state['count']}", data) is data:
            break
    _enter(space, belief := Belief(belief_id, data))
    return belief


def _enter(space: Workspace, belief: Belief) -> None:
    index.add(space, belief)
    vectors.add(space, belief)
    for session in belief.data["sessions"]:
        index.enter(space, belief, session_key(session))


def settle(space: Workspace, belief: Belief) -> None:
    """Brings its state and its tier into line with its strength."""
    if belief.is_final:
        return
    if (status := belief.status(space.now, space.settings["unused_days"])) == "deprecated":
        retire(space, belief, status, "it faded", space.now)
        return
    belief.data["status"] = status
    if homeless := tiers.seat(space, belief):
        retire(space, homeless, "deprecated", "no tier had room", space.now)


def retire(space: Workspace, belief: Belief, status: str, reason: str, at: float) -> None:
    """Its rivals are relieved, and it keeps its own tension for the record."""
    *earlier, (start, _) = belief.held
    belief.data |= {"status": status, "reason": reason, "held": [*earlier, [start, max(start, at)]]}
    index.enter(space, belief, index.retired_key(belief.claim))
    tiers.seat(space, belief)
    for rival in belief.data["rivals"]:
        if (data := space.get(rival)) and not (other := Belief(rival, data)).is_final:
            other.strain(belief.id, None)
