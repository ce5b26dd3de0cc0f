"""The rules, and then a judge for the pairs that they leave undecided.

The settings hold a tool's or a model's name and never a command, since an imported run can carry any settings.
"""

import json
from datetime import UTC, datetime
from typing import Any

from activegraph_cli import Context, Error

from . import local_models, vectors
from .belief import Belief
from .change import change_in
from .revision import SUPERSEDES, TOPIC, relate
from .rules import UNDECIDED, Judgement
from .statement import parse
from .workspace import Workspace

_NUMBERS = {"type": "array", "items": {"type": "integer"}}
_ANSWER = {
    "type": "object",
    "properties": {"contradicts": _NUMBERS, "reinforces": _NUMBERS},
    "required": ["contradicts", "reinforces"],
    "additionalProperties": False,
}
_RELATIONS = ("contradicts", "reinforces", "unrelated")
_UNSCORED = 0.8
# Cosines from which a pair goes to a judge, and from which it may be a paraphrase.
_NEAR, _PARAPHRASE = 0.2, 0.55
_MAX_INFERRED = 5


def verdicts(space: Workspace, text: str, others: list[Belief]) -> list[Judgement]:
    """How a new statement bears on each of some beliefs."""
    found = [relate(text, other.claim, datetime.fromtimestamp(other.stated, UTC).year) for other in others]
    if sum(verdict.rule == TOPIC for verdict in found) > 1:  # it is a topic of many, and so says nothing of any
        found = [UNDECIDED if verdict.rule == TOPIC else verdict for verdict in found]
    cosines = {n: vectors.cosine(space, text, other.number) for n, other in enumerate(others) if not found[n].rule}
    if _is_paid(space.context):  # it is not paid for pairs that have nothing in common
        places = [n for n in cosines if parse(text).terms & parse(others[n].claim).terms or cosines[n] >= _NEAR]
    else:
        near = [n for n in cosines if cosines[n] >= _NEAR and not change_in(others[n].claim).clause.is_unreal]
        places = sorted(near, key=lambda n: -cosines[n])[:_MAX_INFERRED]
    for n, verdict in zip(places, asked(space.context, [(text, others[n].claim) for n in places]), strict=True):
        if verdict.rule != local_models.NLI or _is_credible(verdict, text, others[n].claim, cosines[n]):
            found[n] = verdict
    return found


def _is_credible(verdict: Judgement, new: str, old: str, cosine: float) -> bool:
    """That model finds contradictions between two past events, and between two people."""
    if verdict.relation == "reinforces":
        return cosine >= _PARAPHRASE
    a, b = change_in(new), change_in(old)
    are_two_people = a.clause.is_person and b.clause.is_person and not (a.clause.is_speaker or b.clause.is_speaker)
    return (
        not a.clause.is_unreal
        and (b.is_current or a.statement.is_negated)
        and (not are_two_people or a.clause.has_subject_of(b.clause))
    )


def judged(context: Context, pairs: list[tuple[str, str]], may_ask: bool) -> list[Judgement]:
    """For pairs in no order of time, of which either may be the change of the other."""
    found = []
    for a, b in pairs:
        forth, back = (UNDECIDED if v.rule == TOPIC else v for v in (relate(a, b), relate(b, a)))
        verdict = back if back.relation in (SUPERSEDES, "contradicts") and forth.relation != "contradicts" else forth
        found.append(verdict._replace(relation="contradicts") if verdict.relation == SUPERSEDES else verdict)
    places = [n for n, (a, b) in enumerate(pairs) if may_ask and not found[n].rule and parse(a).terms & parse(b).terms]
    for n, verdict in zip(places, asked(context, [pairs[n] for n in places]), strict=True):
        found[n] = verdict
    return found


def asked(context: Context, pairs: list[tuple[str, str]]) -> list[Judgement]:
    if not pairs:
        return []
    if context.settings["judge_tool"]:
        return _ask_tool(context, pairs)
    return _ask_model(context, pairs) if context.settings["judge_model"] else local_models.verdicts(context, pairs)


def has_judge(context: Context) -> bool:
    return _is_paid(context) or bool(context.settings["local_models"])


def _is_paid(context: Context) -> bool:
    return bool(context.settings["judge_tool"] or context.settings["judge_model"])


def _ask_tool(context: Context, pairs: list[tuple[str, str]]) -> list[Judgement]:
    name = context.settings["judge_tool"]
    output = context.tool(name, "".join(json.dumps({"a": a, "b": b}) + "\n" for a, b in pairs))
    try:
        answers = [json.loads(line) for line in output.split("\n") if line.strip()]
    except ValueError:
        answers = []
    if len(answers) != len(pairs) or not all(map(_is_answer, answers)):
        raise Error(f'the judge {name} must print one line for each pair, as {{"relation":"contradicts","score":0.9}}')
    return [
        Judgement(answer["relation"], answer.get("score", _UNSCORED), "judge")
        if answer.get("score", 1) >= context.settings["judge_threshold"]
        else UNDECIDED
        for answer in answers
    ]


def _is_answer(answer: Any) -> bool:
    if not isinstance(answer, dict) or answer.get("relation") not in _RELATIONS:
        return False
    return type(score := answer.get("score", 1)) in (int, float) and 0 <= score <= 1


def _ask_model(context: Context, pairs: list[tuple[str, str]]) -> list[Judgement]:
    """One call for each new statement."""
    found = {}
    for statement in dict.fromkeys(a for a, _ in pairs):
        others = [b for a, b in pairs if a == statement]
        earlier = "\n".join(f"{n}. {other}" for n, other in enumerate(others, 1))
        prompt = context.prompt("judge", statement=statement, earlier=earlier)
        answer = context.llm(prompt, schema=_ANSWER, model=context.settings["judge_model"])
        for n, other in enumerate(others, 1):
            relation = next((name for name in _RELATIONS[:2] if n in answer[name]), "unrelated")
            found[statement, other] = Judgement(relation, _UNSCORED, "judge")
    return [found[pair] for pair in pairs]
