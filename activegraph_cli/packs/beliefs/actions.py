"""What each kind of percept does. Each returns its result."""

from . import index, population
from .belief import Belief
from .contest import contest
from .judges import verdicts
from .perception import MAX_CHARS, clauses, objection, tidy
from .workspace import DEFAULT_USER, Record, Workspace

_CONFIDENCE = 0.8
_MAX_STATEMENTS = 200
_TICKED_AT_ONCE = 10_000


def observe(space: Workspace, percept_id: str, percept: Record) -> list[Record]:
    text, is_verbatim = percept.get("text", ""), percept.get("verbatim") or percept.get("axiom")
    statements, results = [tidy(text)] if is_verbatim else list(clauses(text)), []
    for statement in statements[:_MAX_STATEMENTS]:
        reason = None if is_verbatim and 0 < len(statement) <= MAX_CHARS else objection(statement)
        if reason:
            results.append({"outcome": "ignored", "text": statement[:100], "reason": reason})
        else:
            results.append(_believe(space, statement, percept_id, percept))
    if rest := statements[_MAX_STATEMENTS:]:
        reason = f"it and {len(rest) - 1} more come after the first {_MAX_STATEMENTS} statements"
        results.append({"outcome": "ignored", "text": rest[0][:100], "reason": reason})
    return results


def _believe(space: Workspace, text: str, percept_id: str, percept: Record) -> Record:
    at, source = percept["at"], percept.get("source", percept_id)
    near = population.nearest(space, percept.get("user", DEFAULT_USER), text, space.settings["neighbours"])
    judged = list(zip(near, verdicts(space.context, [(text, other.claim) for other in near]), strict=True))
    if twin := next((other for other, verdict in judged if verdict.rule == "duplicate"), None):
        _merge(space, belief := twin, percept)
        _reinforce(belief, text, source, 1, at)
    else:
        belief = population.add(space, new_belief(space, text, percept_id, percept))
        belief.note("for", text, source, belief.data["confidence"], at)
    if percept.get("axiom"):
        belief.data |= {"axiom": True, "confidence": 1, "salience": 1, "status": "active"}
        index.enter(space, belief, population.AXIOMS)
    result: Record = {"outcome": "merged" if twin else "created", "id": belief.id}
    # Rivals come first, and the strongest of them: what has lost reinforces nothing, and unseats no weaker rival.
    judged.sort(key=lambda pair: (pair[1].relation != "contradicts", -pair[0].at(at)[0]))
    for other, verdict in judged:
        if verdict.relation == "unrelated" or other is twin or other.is_final or belief.is_final:
            continue
        result.setdefault(verdict.relation, []).append(other.id)
        if verdict.relation == "contradicts":
            belief = contest(space, belief, other, verdict.score, text, at)
        else:
            _reinforce(other, text, source, verdict.score, at)
            space.link(belief.id, "reinforces", other.id, verdict.score)
            population.settle(space, other)
    population.settle(space, belief)
    return result


def new_belief(space: Workspace, text: str, percept_id: str, percept: Record) -> Record:
    settings, tags = space.settings, percept.get("tags", [])
    rates = [settings["decay_by_tag"][tag] for tag in tags if tag in settings["decay_by_tag"]]
    return {
        "text": text,
        "user": percept.get("user", DEFAULT_USER),
        "sessions": [percept["session"]] if "session" in percept else [],
        "status": "active",
        "confidence": percept.get("confidence", _CONFIDENCE),
        "salience": 1,
        "since": percept["at"],
        "decay": max(rates, default=settings["decay"]),
        "half_life_days": settings["half_life_days"],
        "uses": 0,
        "tension": 0,
        "rivals": {},
        "axiom": False,
        "depth": 0,
        "tags": tags,
        "origin": {"source": percept.get("source", percept_id), "percept": percept_id, "at": percept["at"]},
        "evidence": {"for": [], "against": [], "weight_for": 0, "weight_against": 0},
    }


def _merge(space: Workspace, belief: Belief, percept: Record) -> None:
    data = belief.data
    data["text"] = data.pop("claim", data["text"])  # said again, it loses its hedge
    data["tags"] = list(dict.fromkeys([*data["tags"], *percept.get("tags", [])]))
    if "session" not in percept:
        data["sessions"] = []
    elif not belief.is_seen_in(percept["session"]):
        data["sessions"] = [*data["sessions"], percept["session"]]
        index.enter(space, belief, population.session_key(percept["session"]))


def _reinforce(belief: Belief, text: str, source: str, weight: float, at: float) -> None:
    belief.note("for", text, source, weight, at)
    confidence = belief.at(at)[0]
    belief.weigh(at, bonus=0.05)
    if belief.at(at)[0] < confidence:  # support never lowers it
        belief.data["confidence"] = round(confidence, 6)
    belief.use(at, boost=0.15)


def use(space: Workspace, percept: Record) -> list[Record]:
    results = []
    for belief_id in percept.get("beliefs", []):
        if belief := population.load(space, belief_id):
            results.append({"outcome": "woken" if belief.data["status"] == "dormant" else "used", "id": belief.id})
            belief.use(percept["at"])
            population.settle(space, belief)
    return results


def tick(space: Workspace, percept: Record) -> list[Record] | None:
    """Stores each belief's state and tier. None means that it has more to do than one firing's output may hold."""
    start, changed = percept.pop("reached", 0), percept.pop("changed", {})
    end = min(start + _TICKED_AT_ONCE, space.state["count"])
    for belief_id in (f"belief#{number}" for number in range(start + 1, end + 1)):
        if data := space.get(belief_id):
            status = data["status"]
            population.settle(space, Belief(belief_id, data))
            if data["status"] != status:
                changed[data["status"]] = changed.get(data["status"], 0) + 1
    if end < space.state["count"]:
        percept |= {"reached": end, "changed": changed}
        return None
    return [{"changed": changed}]
