"""The rules, and then a judge for the pairs that they leave undecided.

The settings hold a tool's or a model's name and never a command, since an imported run can carry any settings.
"""

import json
from typing import Any

from activegraph_cli import Context, Error

from .rules import UNDECIDED, Verdict, compare
from .statement import parse

_NUMBERS = {"type": "array", "items": {"type": "integer"}}
_ANSWER = {
    "type": "object",
    "properties": {"contradicts": _NUMBERS, "reinforces": _NUMBERS},
    "required": ["contradicts", "reinforces"],
    "additionalProperties": False,
}
_RELATIONS = ("contradicts", "reinforces", "unrelated")
_UNSCORED = 0.8


def verdicts(context: Context, pairs: list[tuple[str, str]]) -> list[Verdict]:
    found = [compare(*pair) for pair in pairs]
    # A judge is not paid for pairs that share no word.
    places = [n for n, (a, b) in enumerate(pairs) if not found[n].rule and parse(a).terms & parse(b).terms]
    if places and has_judge(context):
        ask = _ask_tool if context.settings["judge_tool"] else _ask_model
        for n, verdict in zip(places, ask(context, [pairs[n] for n in places]), strict=True):
            found[n] = verdict
    return found


def has_judge(context: Context) -> bool:
    return bool(context.settings["judge_tool"] or context.settings["judge_model"])


def _ask_tool(context: Context, pairs: list[tuple[str, str]]) -> list[Verdict]:
    name = context.settings["judge_tool"]
    output = context.tool(name, "".join(json.dumps({"a": a, "b": b}) + "\n" for a, b in pairs))
    try:
        answers = [json.loads(line) for line in output.split("\n") if line.strip()]
    except ValueError:
        answers = []
    if len(answers) != len(pairs) or not all(map(_is_answer, answers)):
        raise Error(f'the judge {name} must print one line for each pair, as {{"relation":"contradicts","score":0.9}}')
    return [
        Verdict(answer["relation"], answer.get("score", _UNSCORED), "judge")
        if answer.get("score", 1) >= context.settings["judge_threshold"]
        else UNDECIDED
        for answer in answers
    ]


def _is_answer(answer: Any) -> bool:
    if not isinstance(answer, dict) or answer.get("relation") not in _RELATIONS:
        return False
    return type(score := answer.get("score", 1)) in (int, float) and 0 <= score <= 1


def _ask_model(context: Context, pairs: list[tuple[str, str]]) -> list[Verdict]:
    """One call for each new statement."""
    found = {}
    for statement in dict.fromkeys(a for a, _ in pairs):
        others = [b for a, b in pairs if a == statement]
        earlier = "\n".join(f"{n}. {other}" for n, other in enumerate(others, 1))
        prompt = context.prompt("judge", statement=statement, earlier=earlier)
        answer = context.llm(prompt, schema=_ANSWER, model=context.settings["judge_model"])
        for n, other in enumerate(others, 1):
            relation = next((name for name in _RELATIONS[:2] if n in answer[name]), "unrelated")
            found[statement, other] = Verdict(relation, _UNSCORED, "judge")
    return [found[pair] for pair in pairs]
