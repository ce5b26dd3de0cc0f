"""Beliefs coming, changing state and going, with the index and the tiers kept in step."""

from itertools import islice

from . import index, tiers
from .belief import Belief
from .workspace import Record, Workspace

AXIOMS = "@axioms"


def session_key(session: str) -> str:
    return f"@session {session}"


def load(space: Workspace, belief_id: str) -> Belief | None:
    """The belief as it is now, unless it is final."""
    data = space.get(belief_id)
    return belief if data and _is_live(space, belief := Belief(belief_id, data)) else None


def nearest(space: Workspace, user: str, text: str, count: int) -> list[Belief]:
    return list(islice((belief for belief in index.nearest(space, user, text) if _is_live(space, belief)), count))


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
    index.add(space, belief := Belief(belief_id, data))
    for session in data["sessions"]:
        index.enter(space, belief, session_key(session))
    return belief


def settle(space: Workspace, belief: Belief) -> None:
    """Brings its state and its tier into line with its strength."""
    if belief.is_final:
        return
    if (status := belief.status(space.now, space.settings["unused_days"])) == "deprecated":
        retire(space, belief, status, "it faded")
        return
    belief.data["status"] = status
    if homeless := tiers.seat(space, belief):
        retire(space, homeless, "deprecated", "no tier had room")


def retire(space: Workspace, belief: Belief, status: str, reason: str) -> None:
    """Its rivals are relieved, and it keeps its own tension for the record."""
    belief.data |= {"status": status, "reason": reason}
    tiers.seat(space, belief)
    for rival in belief.data["rivals"]:
        if (data := space.get(rival)) and not (other := Belief(rival, data)).is_final:
            other.strain(belief.id, None)
