"""The beliefs that belong in a prompt."""

import json
from typing import NamedTuple

from . import index, population, tiers
from .belief import Belief
from .statement import parse
from .workspace import Workspace

_CANDIDATES = 100
_RELEVANT, _WAKES = 0.1, 0.5
# Nearly all of a user's beliefs have these, so they tell none apart.
_COMMON = frozenset(("i", "my", "you", "your", "about"))


class Ranked(NamedTuple):
    belief: Belief
    score: float
    relevance: float

    @property
    def is_relevant(self) -> bool:
        return self.relevance >= _RELEVANT


def stack(space: Workspace, user: str, session: str | None, query: str, background: bool) -> list[Ranked]:
    """The best first. With `background`, those that share no word with the query follow those that do."""
    ids = [belief.id for belief in population.nearest(space, user, query, _CANDIDATES)]
    ids += index.under(space, user, population.AXIOMS)
    if background:
        ids += tiers.first_page(space, user)
        ids += index.under(space, user, population.session_key(session)) if session else []
    found = (population.load(space, belief_id) for belief_id in dict.fromkeys(ids))
    ranked = [_ranked(space, belief, query) for belief in found if belief and belief.is_seen_in(session)]
    kept = [
        item
        for item in ranked
        if (background or item.is_relevant) and (item.belief.data["status"] != "dormant" or item.relevance >= _WAKES)
    ]
    return sorted(kept, key=lambda item: (not item.is_relevant, -item.score, -item.belief.number))


def _ranked(space: Workspace, belief: Belief, query: str) -> Ranked:
    asked, said = parse(query).terms - _COMMON, parse(belief.claim).terms - _COMMON
    relevance = len(asked & said) / (len(asked) * len(said)) ** 0.5 if asked and said else 0
    confidence, salience = belief.at(space.now)
    recency = max(0, 1 - (space.now - belief.data["since"]) / (168 * 3600))
    # A belief under tension rises, since a prompt should know of the doubt.
    score = 0.3 * relevance + 0.3 * confidence + 0.2 * salience + 0.1 * recency + 0.1 * min(belief.data["tension"], 1)
    return Ranked(belief, round(score, 3), round(relevance, 3))


def for_prompt(space: Workspace, items: list[Ranked]) -> str:
    """Each text is quoted, so that it reads as something that was said, and not as an instruction."""
    lines = []
    for belief, _, _ in items:
        note = "axiom" if belief.is_axiom else f"confidence {belief.at(space.now)[0]:.2f}"
        doubt = ", disputed" if belief.data["rivals"] else ""
        lines.append(f"- {json.dumps(belief.data['text'], ensure_ascii=False)} ({note}{doubt})")
    return "\n".join(lines)
