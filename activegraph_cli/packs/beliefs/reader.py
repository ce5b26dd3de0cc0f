"""An LLM reads a message: one call draws out its facts, and says how each bears on the beliefs near it."""

import json
from datetime import UTC, datetime
from typing import NamedTuple

from activegraph_cli import InvalidError

from . import population, tiers
from .belief import Belief
from .perception import MAX_CHARS, tidy
from .revision import SUPERSEDES
from .rules import Judgement
from .workspace import Workspace

# The mildest comes last, so that it holds for a belief that the model lists twice.
_RELATIONS = (SUPERSEDES, "contradicts", "reinforces", "repeats")
_FACT = {"text": {"type": "string"}} | {name: {"type": "array", "items": {"type": "integer"}} for name in _RELATIONS}
_FACTS = {"type": "object", "properties": _FACT, "required": ["text"], "additionalProperties": False}
_ANSWER = {
    "type": "object",
    "properties": {"facts": {"type": "array", "items": _FACTS}},
    "required": ["facts"],
    "additionalProperties": False,
}
_SCORE = 0.8
_MAX_MESSAGE_CHARS = 100_000


class Fact(NamedTuple):
    text: str
    judged: list[tuple[Belief, Judgement]]


def facts_in(space: Workspace, user: str, text: str, at: float) -> list[Fact]:
    if len(text) > _MAX_MESSAGE_CHARS:
        raise InvalidError(f"a message for the model has at most {_MAX_MESSAGE_CHARS} characters")
    most = space.settings["neighbours"]
    near = {belief.id: belief for belief in population.nearest(space, user, text[:MAX_CHARS], most)}
    # In another language, or in other words, a message shares no word with the belief that it changes.
    for belief_id in tiers.first_page(space, user):
        if len(near) < 2 * most and (belief := population.load(space, belief_id)):
            near.setdefault(belief_id, belief)
    known = dict(enumerate(sorted(near.values(), key=lambda belief: belief.number), 1))
    listed = "\n".join(f"{n}. ({_day(b.stated)}) {json.dumps(b.claim, ensure_ascii=False)}" for n, b in known.items())
    prompt = space.context.prompt(
        "read", day=_day(at), beliefs=listed or "(none)", message=json.dumps(text, ensure_ascii=False)
    )
    facts = []
    for fact in space.context.llm(prompt, schema=_ANSWER, model=space.settings["reader_model"])["facts"]:
        relations = {n: name for name in _RELATIONS for n in fact.get(name, ()) if n in known}
        verdicts = {
            n: Judgement("reinforces", 1, "duplicate") if name == "repeats" else Judgement(name, _SCORE, "reader")
            for n, name in relations.items()
        }
        if 0 < len(said := tidy(fact["text"])) <= MAX_CHARS:
            facts.append(Fact(said, [(known[n], verdict) for n, verdict in verdicts.items()]))
    return facts


def _day(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()
