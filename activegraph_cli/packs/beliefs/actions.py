"""What each kind of percept does. Each returns its result."""

from itertools import islice

from . import index, population, reader, vectors
from .belief import Belief
from .contest import contest
from .judges import verdicts
from .perception import MAX_CHARS, statements, tidy
from .ranking import likeness
from .revision import SUPERSEDES, relate
from .rules import Judgement
from .workspace import DEFAULT_USER, Record, Workspace

_CONFIDENCE = 0.8
_MAX_STATEMENTS = 200
_TICKED_AT_ONCE = 2500
_IN_ONE_CLUSTER = 0.45
Judged = list[tuple[Belief, Judgement]]


def observe(space: Workspace, percept_id: str, percept: Record) -> list[Record]:
    text, known = percept.get("text", ""), dict[str, Judged]()
    found: list[tuple[str, str | None]]
    if percept.get("verbatim") or percept.get("axiom"):
        found = [(said := tidy(text), None if 0 < len(said) <= MAX_CHARS else f"not of 1 to {MAX_CHARS} characters")]
    elif space.settings["reader_model"]:
        known = dict(reader.facts_in(space, percept.get("user", DEFAULT_USER), text, percept["at"]))
        found = [(said, None) for said in known] or [(tidy(text), "no lasting fact")]
    else:
        found = list(islice(statements(text), _MAX_STATEMENTS + 1))
    if rest := found[_MAX_STATEMENTS:]:
        found[_MAX_STATEMENTS:] = [(rest[0][0], f"it and the rest come after the first {_MAX_STATEMENTS} statements")]
    vectors.embed(space, [said for said, reason in found if not reason])
    return [
        {"outcome": "ignored", "text": said[:100], "reason": reason}
        if reason
        else _believe(space, said, known.get(said), percept_id, percept)
        for said, reason in found
    ]


def _believe(space: Workspace, text: str, judged: Judged | None, percept_id: str, percept: Record) -> Record:
    """`judged` is how it bears on other beliefs, if the model that has read it has said so."""
    at, source, user = percept["at"], percept.get("source", percept_id), percept.get("user", DEFAULT_USER)
    near = population.nearest(space, user, text, space.settings["neighbours"])
    if judged is None:
        judged = list(zip(near, verdicts(space, text, near), strict=True))
    twins = [other for other, verdict in judged if verdict.rule == "duplicate" and not other.is_final]
    twins += [
        other for other in near + population.retired(space, user, text) if relate(text, other.claim).rule == "duplicate"
    ]
    # What was said of a time before a belief last began or ended is another span of it, and so a belief of its own.
    twin = next((other for other in twins if not other.is_final or at >= other.held[-1][1]), None)
    if twin is None:
        data = new_belief(space, text, percept_id, percept)
        belief, outcome = population.add(space, data), "created"
        closest = max(near, key=lambda other: likeness(space, text, other), default=None)
        is_close = closest and likeness(space, text, closest) >= _IN_ONE_CLUSTER
        data["cluster"] = closest.data.get("cluster", closest.id) if closest and is_close else belief.id
        belief.note("for", text, source, data["confidence"], at)
    elif (belief := twin).is_final:
        population.revive(space, belief, at, confidence := percept.get("confidence", _CONFIDENCE))
        belief.note("for", text, source, confidence, at)
        outcome = "revived"
    else:
        _reinforce(belief, text, source, 1, at)
        outcome = "merged"
    if twin:
        _merge(space, belief, percept)
    if percept.get("axiom"):
        belief.data |= {"axiom": True, "confidence": 1, "salience": 1, "status": "active"}
        index.enter(space, belief, population.AXIOMS)
    result: Record = {"outcome": outcome, "id": belief.id}
    # Those that it may lose to come first: what has lost reinforces nothing, and unseats no other rival.
    judged.sort(
        key=lambda pair: (
            pair[1].relation == "reinforces",
            not pair[0].is_axiom,
            min(pair[0].began_after(at), pair[0].stated) <= at,
            pair[0].began_after(at),
        )
    )
    for other, verdict in judged:
        if verdict.relation == "unrelated" or other.id == belief.id or other.is_final or belief.is_final:
            continue
        if verdict.relation == "reinforces":
            result.setdefault("reinforces", []).append(other.id)
            _reinforce(other, text, source, verdict.score, at)
            space.link(belief.id, "reinforces", other.id, verdict.score)
            population.settle(space, other)
            continue
        result.setdefault("contradicts", []).append(other.id)
        contest(space, belief, other, verdict, at)
        if other.data["status"] == "deprecated":
            result.setdefault(SUPERSEDES, []).append(other.id)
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
        "stated": percept["at"],
        "held": [[percept["at"], None]],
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
    if percept["at"] >= belief.stated:
        data |= {"held": belief.held, "stated": percept["at"], "unanswered": {}}
    elif "topic" not in data:  # it has superseded nothing, so it has held all along
        data["held"] = [[min(percept["at"], belief.held[0][0]), belief.held[0][1]], *belief.held[1:]]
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
    ids = (f"belief#{number}" for number in range(start + 1, end + 1))
    beliefs = [Belief(belief_id, data) for belief_id in ids if (data := space.get(belief_id))]
    # Those that were made before the local models were turned on.
    lacking = vectors.lacking(space, [belief for belief in beliefs if not belief.is_final])
    vectors.embed(space, [belief.claim for belief in lacking])
    for belief in lacking:
        vectors.add(space, belief)
    for belief in beliefs:
        before = belief.data["status"]
        population.settle(space, belief)
        if (status := belief.data["status"]) != before:
            changed[status] = changed.get(status, 0) + 1
    if end < space.state["count"]:
        percept |= {"reached": end, "changed": changed}
        return None
    return [{"changed": changed}]
