"""Scoring the agent as it is on the in-sample cases, and classifying its failures."""

import json
import math
import os
import subprocess
from collections import Counter
from hashlib import sha256
from statistics import fmean

from activegraph_cli import Context, Error, InvalidError

from .journal import SCORED, note
from .options import Options, Record, id_of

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
    results = _results_in(_evaluate(context, options), options)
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


def _evaluate(context: Context, options: Options) -> str:
    """On a fork, so that what the command writes does not reach the run."""
    store, tag = context.store, f"improve-of:{context.run}"
    for left_by_a_kill in store.runs(status="live", tag=tag):
        store.run_end(left_by_a_kill["run"], "failed")
    head = next(run["last_seq"] for run in store.runs(status="live") if run["run"] == context.run)
    fork, status = store.fork(context.run, head, goal="improve: scoring", tags=["improve", tag])["run"], "failed"
    try:
        done = subprocess.run(
            ["sh", "-c", options.evaluator],
            input="".join(f"{_line(case)}\n" for case in options.cases.values()).encode(errors="backslashreplace"),
            stdout=subprocess.PIPE,
            env=os.environ | {"AG_RUN": fork, "AG_EXEC": ""},
            check=False,
        )
        if done.returncode:
            raise Error(f"the eval command failed on the agent as it is: exit status {done.returncode}")
        status = "done"
        return done.stdout.decode("utf-8-sig", errors="replace")
    finally:
        if any(run["run"] == fork for run in store.runs(status="live", tag=tag)):  # the command may have ended it
            store.run_end(fork, status)


def _line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _results_in(output: str, options: Options) -> list[Record]:
    """In the order of the cases. The rules are a trial's: a score that is in doubt is never a zero."""
    results: dict[str, Record] = {}
    for n, line in enumerate(output.split("\n"), 1):
        if not line.strip() or (line.startswith('{"run":"') and '"score":' not in line):  # what its own emits answer
            continue
        try:
            result = json.loads(line)
        except ValueError:
            raise InvalidError(f"the eval command's line {n} is not JSON: {line[:80]!r}") from None
        if (case_id := id_of(result)) is None or case_id not in options.cases or case_id in results:
            raise InvalidError(f"the eval command's line {n} needs the id of a case that has no score yet")
        if type(result.get("score")) not in (int, float) or not math.fabs(result["score"]) <= 1e15:
            raise InvalidError(f"the eval command's line {n}: the score must be a number of at most 1e15")
        results[case_id] = result | {"id": case_id}
    if missing := [case_id for case_id in options.cases if case_id not in results]:
        raise InvalidError(f"the eval command gave no score for the case {missing[0]!r}")
    return [results[case_id] for case_id in options.cases]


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
        classes = {id_of(item): item["class"] for item in answer["failures"]}
        for failure in page:
            failure["class"] = classes.get(failure["id"])
