"""Each user's three tiers, kept within their caps without reading their members.

A tier is made of pages, which hold their members' strengths. When it is full, a newcomer competes with the weakest of
one page, and the loser goes down. So the order is exact for a tier of one page, and sampled for a larger one.
"""

from .belief import Belief, Strength
from .workspace import Record, Workspace, keyed

_PAGE = 50


def seat(space: Workspace, belief: Belief) -> Belief | None:
    """Puts a belief where it now belongs, and returns the one for which no tier has room any more."""
    _unseat(space, belief)
    if belief.is_final:
        return None
    if belief.is_axiom:  # it takes no one's place
        belief.data["tier"] = 1
        return None
    homeless: Belief | None = belief
    for tier in (1, 2, 3):
        if homeless and (tier == 3 or homeless.data["status"] != "dormant"):
            homeless = _offer(space, tier, homeless)
    return homeless


def first_page(space: Workspace, user: str, tier: int = 1) -> list[str]:
    return list(space.get(keyed("belief_tier", user, tier, 0)) or ())


def _sizes(space: Workspace, user: str, tier: int) -> Record:
    return space.get_or_make(keyed("belief_tier", user, tier), {})


def _page(space: Workspace, user: str, tier: int, number: int) -> Record:
    return space.get_or_make(keyed("belief_tier", user, tier, number), {})


def _unseat(space: Workspace, belief: Belief) -> None:
    tier, number = belief.data.pop("tier", None), belief.data.pop("page", None)
    if number is not None:
        page = _page(space, belief.data["user"], tier, number)
        page.pop(belief.id, None)
        _sizes(space, belief.data["user"], tier)[str(number)] = len(page)


def _offer(space: Workspace, tier: int, belief: Belief) -> Belief | None:
    """Returns the belief that must go down: this one, another, or none."""
    user, cap, now = belief.data["user"], space.settings["caps"][tier - 1], space.now
    if not cap:
        return belief
    sizes, count, loser = _sizes(space, user, tier), -(-cap // _PAGE), None
    numbers = range(min(len(sizes) + 1, count))
    number = next((n for n in numbers if sizes.get(str(n), 0) < min(_PAGE, cap - n * _PAGE)), None)
    if number is None:
        page = _page(space, user, tier, number := belief.number % count)
        worth, weakest = min((Strength(*strength).worth(now), member) for member, strength in page.items())
        if worth >= belief.strength.worth(now):
            return belief
        del page[weakest]
        if data := space.get(weakest):
            _unseat(space, loser := Belief(weakest, data))
    page = _page(space, user, tier, number)
    page[belief.id] = list(belief.strength)
    sizes[str(number)] = len(page)
    belief.data |= {"tier": tier, "page": number}
    return loser
