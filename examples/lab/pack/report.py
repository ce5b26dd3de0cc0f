"""The lab's report. It is made from the log alone: each finding links to its trial, and each claim to its quotes."""

import json
import re
import sys
from collections.abc import Iterator
from typing import Any

from activegraph_cli import Context

Record = dict[str, Any]


def report(context: Context) -> str:
    store, run = context.store, context.run
    trials = {trial["trial"]: trial for trial in store.command("trials", run=run)}
    rounds = [json.loads(line) for line in sys.stdin]
    evidence: dict[str, list[Record]] = {}
    for match in store.query(run, "(claim:claim)<-[:supports]-(evidence:evidence)-[:quotes]->(source:source)"):
        evidence.setdefault(match["bind"]["claim"]["id"], []).append(match["bind"])
    return "\n\n".join(_paragraphs(context, rounds, trials, evidence))


def _paragraphs(
    context: Context, rounds: list[Record], trials: dict[str, Record], evidence: dict[str, list[Record]]
) -> Iterator[str]:
    store, run = context.store, context.run
    models = sorted({event["payload"]["model"] for event in store.events(run, type="llm.requested")})
    yield "# Lab report"
    yield f"Run `{run}`. The claims and the proposals are by the model {_plain(', '.join(models)) or '(none)'}."
    if "scripted" in models:
        yield "**That model is scripted**: its answers are fixed. The trials' figures are measured."
    for cache in store.graph(run, kind="cache"):
        yield f"The cache is now {_plain(json.dumps(cache['data']))}."
    yield "## Findings"
    yield "\n".join(_finding(entry, evidence) for entry in rounds) or "No experiment has been proposed."
    cited = {claim for entry in rounds for claim in entry["cites"]}
    if untested := [claim for claim in evidence if claim not in cited]:
        yield f"No experiment rests on {', '.join(map(_link, untested))}."
    yield "## Trials"
    for trial in trials.values():
        yield from _trial(trial)
    yield "## Claims"
    for claim, matches in evidence.items():
        yield f"### {claim.replace('#', ' ')}"
        yield _plain(matches[0]["claim"]["data"]["text"])
        for match in matches:
            source = match["source"]["data"]
            title = f"[{_plain(source['title'])}](<{source['url']}>)" if source.get("url") else _plain(source["title"])
            yield f"> {_plain(match['evidence']['data']['quote'])}\n>\n> {title}, {match['evidence']['id']}"


def _finding(entry: Record, evidence: dict[str, list[Record]]) -> str:
    claims = ", ".join(_link(claim) for claim in entry["cites"] if claim in evidence) or "no claim"
    result = f"**{entry['verdict'].capitalize()}**"
    result += f" in {_link('trial ' + entry['trial'])}" if entry.get("trial") else ""
    result += f": {_plain(entry['reason'])}." if entry.get("reason") else "."
    result += f" Approved by {_plain(entry['approved_by'])}." if entry.get("approved_by") else ""
    return f"{entry['round']}. Proposed: “{_plain(entry['why'])}” It rests on {claims}. {result}"


def _trial(trial: Record) -> Iterator[str]:
    yield f"### trial {trial['trial']}"
    yield f"The change: {_plain(json.dumps([line.get('payload') for line in trial['change'] or ()]))}"
    sets = {"in-sample": trial.get("in_sample"), "held-out": trial.get("held_out")}
    row = "| {} | {n} | {baseline:.3f} | {candidate:.3f} | {wins} | {losses} | {p:.2g} |"
    if rows := [row.format(name, **figures) for name, figures in sets.items() if figures]:
        yield "\n".join(["| Set | Cases | Baseline | Candidate | Better | Worse | p |", "|---" * 7 + "|", *rows])
    yield f"Each case's scores: `active-graph events --run {trial['fork']} --type trial.scored`"


def _link(name: str) -> str:
    return f"[{name.replace('#', ' ')}](#{re.sub('[ #]', '-', name)})"


def _plain(text: str) -> str:
    """So that a model's or a source's words cannot pass for a link, a heading or HTML."""
    return re.sub(r"[\\\[\]<*`]|^#", r"\\\g<0>", " ".join(text.split()))
