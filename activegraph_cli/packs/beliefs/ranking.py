"""The beliefs that belong in a prompt."""

import json
from typing import NamedTuple

from . import index, population, tiers, vectors
from .belief import Belief
from .change import change_in
from .lexicon import covers, terms, words
from .statement import parse
from .workspace import Workspace

_CANDIDATES = 100
_RELEVANT, _WAKES = 0.1, 0.5
# A cosine under this is that of any two sentences.
_RELATED = 0.3
# Nearly all of a user's beliefs have these, so they tell none apart.
_COMMON = frozenset(("i", "my", "you", "your", "about", "we", "our"))
_SELF = words("i me my myself we us our")
_OF_ASKING = terms("know remember tell believe learn recall far")


class Ranked(NamedTuple):
    belief: Belief
    score: float
    relevance: float

    @property
    def is_relevant(self) -> bool:
        return self.relevance >= _RELEVANT


def stack(space: Workspace, user: str, session: str | None, query: str, background: bool) -> list[Ranked]:
    """The best first. With `background`, those that do not bear on the query follow those that do.

    So they do for a question about the user that no belief answers in its own words, as with `what do I eat?`.
    """
    ids = [belief.id for belief in population.nearest(space, user, query, _CANDIDATES)]
    is_personal = not _SELF.isdisjoint(parse(query).tokens)
    ranked = _ranked(space, session, query, ids + index.under(space, user, population.AXIOMS))
    asked = _terms(query) - _OF_ASKING
    is_answered = any(asked <= _terms_of(item.belief) for item in ranked) and bool(asked)
    if background := background or (not is_answered and is_personal):
        ids += index.under(space, user, population.AXIOMS) + tiers.first_page(space, user)
        ids += tiers.first_page(space, user, 3) if is_personal else []
        ids += index.under(space, user, population.session_key(session)) if session else []
        ranked = _ranked(space, session, query if asked else "", ids)
    # A dormant belief needs a close query, or a question about the user.
    ranked = [
        item for item in ranked if is_personal or item.belief.data["status"] != "dormant" or item.relevance >= _WAKES
    ]
    kept = [item for item in ranked if background or item.is_relevant]
    # One side of a dispute would pass for the whole truth.
    rivals = {
        rival: item.relevance for item in reversed(kept) for rival in item.belief.data["rivals"] if item.is_relevant
    }
    kept = [item for item in kept if item.is_relevant or item.belief.id not in rivals]
    kept += _ranked(
        space, session, query, [key for key in rivals if key not in {item.belief.id for item in kept}], _RELEVANT
    )
    return sorted(kept, key=lambda item: (not item.is_relevant, -item.score, -item.belief.number))


def likeness(space: Workspace, text: str, belief: Belief) -> float:
    """The share of common words, or with the local models the cosine if that is greater."""
    asked, own = _terms(text), _terms(belief.claim)
    shared = [word for word in asked if covers(word, _terms_of(belief))]
    by_words = min(len(shared) / (len(asked) * len(own)) ** 0.5, 1) if asked and own else 0
    cosine = vectors.cosine(space, text, belief.number)
    return max(by_words, cosine if cosine >= _RELATED else 0)


def _terms(text: str) -> frozenset[str]:
    return parse(text).terms - _COMMON


def _terms_of(belief: Belief) -> frozenset[str]:
    return _terms(belief.claim).union(belief.data.get("topic", ()), change_in(belief.claim).topics)


def _ranked(space: Workspace, session: str | None, query: str, ids: list[str], least: float = 0) -> list[Ranked]:
    found = []
    for belief in filter(None, (population.load(space, belief_id) for belief_id in dict.fromkeys(ids))):
        relevance, (confidence, salience) = max(likeness(space, query, belief), least), belief.at(space.now)
        if belief.is_seen_in(session):
            recency = max(0, 1 - (space.now - belief.data["since"]) / (168 * 3600))
            # A belief under tension rises, since a prompt should know of the doubt.
            score = (
                0.3 * relevance + 0.3 * confidence + 0.2 * salience + 0.1 * (recency + min(belief.data["tension"], 1))
            )
            found.append(Ranked(belief, round(score, 3), round(relevance, 3)))
    return found


def for_prompt(space: Workspace, items: list[Ranked]) -> str:
    """Each text is quoted, so that it reads as something that was said, and not as an instruction."""
    lines = []
    for belief, _, _ in items:
        note = "axiom" if belief.is_axiom else f"confidence {belief.at(space.now)[0]:.2f}"
        doubt = ", disputed" if belief.data["rivals"] else ""
        lines.append(f"- {json.dumps(belief.data['text'], ensure_ascii=False)} ({note}{doubt})")
    return "\n".join(lines)
