"""Asking for a change. Nothing here has the held-out cases, or their figures."""

import json
from collections.abc import Iterable

from activegraph_cli import Context, Error, InvalidError

from .journal import outcome_of
from .options import Options, Record
from .scoring import with_case

_MAX_REJECTED = 20
_MAX_LIST_CHARS = 64 << 10
_MAX_WHY_CHARS = 500


def ask(context: Context, options: Options, scored: Record, name: str, rounds: list[Record]) -> Record:
    """The next round's proposal. If the answer is none, it has the `fault` that the next request will show."""
    allowed, number = options.classes[name], len(rounds) + 1
    kinds = [part.partition(".")[0] for part in allowed]
    # A whole kind may be created, but a field needs its object.
    if all("." in part for part in allowed) and not any(context.store.graph(context.run, kind=kind) for kind in kinds):
        raise InvalidError(f"the class {name} has nothing to change: no object is there for {', '.join(allowed)}")
    objects = _objects(context, kinds)
    request = {
        "round": number,
        "goal": context.settings["goal"],
        "mean": scored["mean"],
        "class": name,
        "count": scored["classes"][name],
        "failures": [with_case(failure, options) for failure in scored["examples"][name]],
        "allow": allowed,
        "objects": objects,
        "background": _objects(context, options.shown_kinds),
        "rejected": _rejected(context, rounds),
    }
    known = [node["id"] for node in (*request["background"], *objects)]
    return {"round": number, "class": name} | _proposal_in(_answer(context, options.proposer, request), known)


def _answer(context: Context, command: str | None, request: Record) -> str:
    """Either is a recorded call, so the run's budget counts it, and a killed loop does not pay for it twice."""
    if command is None:
        return str(context.llm(context.prompt("propose", **request)))
    argv, stdin = ["sh", "-c", command], json.dumps(request) + "\n"
    answer = context.store.call(context.run, "improve.propose", argv, stdin=stdin, once=False)
    if answer["exit"]:
        raise Error(f"the proposer failed: exit status {answer['exit']}", hint="the same command asks it again")
    return str(answer["stdout"])


def _proposal_in(text: str, known: list[str]) -> Record:
    try:
        # A model may put its reasoning, words or a code fence round it.
        found, _ = json.JSONDecoder().raw_decode(text, max(text.find("{", text.find("</think>") + 1), 0))
        json.dumps(found, allow_nan=False, ensure_ascii=False).encode()  # the log takes no NaN and no half character
    except (ValueError, RecursionError):
        found = None
    change = found.get("change") if isinstance(found, dict) else None
    if not (change and isinstance(change, list) and all(isinstance(line, dict) for line in change)):
        fault = f'the answer is no JSON object with a list of batch lines as "change": {text.strip()[:200]!r}'
        return {"why": "", "cites": [], "change": [], "fault": fault}
    cites = found.get("cites") if isinstance(found.get("cites"), list) else []
    why = " ".join(str(found.get("why") or "").split())[:_MAX_WHY_CHARS]
    return {"why": why, "cites": [cited for cited in dict.fromkeys(known) if cited in cites], "change": change}


def _objects(context: Context, kinds: Iterable[str]) -> list[Record]:
    nodes = (node for kind in dict.fromkeys(kinds) for node in context.store.graph(context.run, kind=kind))
    return _fitting({"id": node["id"], "kind": node["kind"], "data": node["data"]} for node in nodes)


def _rejected(context: Context, rounds: list[Record]) -> list[Record]:
    """The run's failed trials, whoever ran them, and the proposals that came to none. The latest is last."""
    trials = [trial | outcome_of(trial) for trial in context.store.command("trials", run=context.run)]
    failed = [entry for entry in (*trials, *rounds) if entry["verdict"] == "rejected"]
    latest = sorted(failed, key=lambda entry: -entry["seq"])
    shown = [_shown(entry) for entry in latest if "round" not in entry or entry["gate"] in ("proposal", "approval")]
    return _fitting(shown[:_MAX_REJECTED])[::-1]


def _shown(entry: Record) -> Record:
    """With held-out means to climb, a proposer could fit that set, and the bound on lucky promotions would not hold."""
    reason = "it showed no clear gain on other cases" if entry["gate"] == "held-out" else entry["reason"]
    shown = {"change": entry.get("change"), "gate": entry["gate"], "reason": reason}
    if figures := entry.get("in_sample"):
        shown["in_sample"] = {name: figures[name] for name in ("baseline", "candidate")}
    return shown


def _fitting(items: Iterable[Record]) -> list[Record]:
    kept, room = [], _MAX_LIST_CHARS
    for item in items:
        if (size := len(json.dumps(item))) <= room:
            kept.append(item)
            room -= size
    return kept
