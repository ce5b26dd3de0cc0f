"""Scoring the agent as it is on the in-sample cases, and classifying its failures."""

import json
from collections import Counter
from hashlib import sha256
from statistics import fmean

from activegraph_cli import Context, InvalidError

from .journal import SCORED, note
from .options import Options, Record

_MOVES_THE_AGENT = ("object.", "relation.", "pack.", "promote.")
_MAX_SHOWN_CHARS = 2000
_FAILURES_PER_CALL = 20
_MAX_OTHER_CLASSES = 20


def standing(context: Context, options: Options) -> Record:
    """The mean, and the failures by class. The log answers for as long as the agent and the terms are the same."""
    store, run = context.store, context.run
    terms = [options.evaluator, options.cases, options.classes, context.settings]
    digest = sha256(json.dumps(terms, sort_keys=True).encode()).hexdigest()[:32]
    for event in list(store.events(run, type=SCORED))[-1:]:
        has_moved = any(later["type"].startswith(_MOVES_THE_AGENT) for later in store.events(run, since=event["seq"]))
        if event["payload"].get("terms") == digest and not has_moved:
            return dict(event["payload"])
    given = {name: options.for_trial[name] for name in ("eval", "cases", "id")}
    results = [result | {"id": str(result["id"])} for result in store.command("score", run=run, **given)]
    failures = [result for result in results if result["score"] < context.settings["pass_score"]]
    _classify(context, options, [failure for failure in failures if not failure.get("class")])
    counts = Counter(str(failure.get("class") or "unclassified")[:80] for failure in failures)
    others = [name for name, _ in counts.most_common() if name not in options.classes][:_MAX_OTHER_CLASSES]
    failures.sort(key=lambda failure: failure["score"])
    examples = {
        name: [_brief(failure) for failure in failures if failure.get("class") == name][: context.settings["examples"]]
        for name in options.classes
    }
    scored = {
        "mean": fmean(result["score"] for result in results),
        "cases": len(results),
        "failed": len(failures),
        "classes": {name: counts[name] for name in (*options.classes, *others) if counts[name]},
        "examples": examples,
        "terms": digest,
    }
    note(context, SCORED, scored)
    return scored


def with_case(failure: Record, options: Options) -> Record:
    return failure | {"case": _bounded(options.cases[failure["id"]])}


def _brief(failure: Record) -> Record:
    brief = {"id": failure["id"], "score": failure["score"]}
    return brief | ({"note": _bounded(failure["note"])} if "note" in failure else {})


def _bounded(value: object) -> object:
    text = json.dumps(value, ensure_ascii=False)
    return value if len(text) <= _MAX_SHOWN_CHARS else f"{text[:_MAX_SHOWN_CHARS]}…"


def _line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _classify(context: Context, options: Options, failures: list[Record]) -> None:
    """Those to which the eval command gave no class. Only a choice between several needs the model."""
    if len(options.classes) == 1:
        for failure in failures:
            (failure["class"],) = options.classes
        return
    fields = {"id": {"type": ["string", "number"]}, "class": {"type": "string", "enum": list(options.classes)}}
    item = {"type": "object", "required": list(fields), "properties": fields}
    schema = {"type": "object", "required": ["failures"], "properties": {"failures": {"type": "array", "items": item}}}
    for start in range(0, len(failures), _FAILURES_PER_CALL):
        page = failures[start : start + _FAILURES_PER_CALL]
        shown = "\n".join(_line(with_case(_brief(failure), options)) for failure in page)
        try:
            answer = context.llm(context.prompt("classify", classes=options.classes, failures=shown), schema=schema)
        except InvalidError as error:
            hint = 'configure a model, or have the eval command print a "class" beside each failing score'
            raise InvalidError(f"cannot classify the failures: {error.message}", hint=hint) from None
        classes = {str(item["id"]): item["class"] for item in answer["failures"]}
        for failure in page:
            failure["class"] = classes.get(failure["id"])
