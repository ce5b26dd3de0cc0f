"""The lab's report. It is made from the log alone: each experiment has its claims, its diff and its trial."""

import re
from collections.abc import Iterator

from activegraph_cli import Context

from .experiments import Record, experiments_of, program_of


def report(context: Context) -> str:
    return "\n\n".join(_paragraphs(context))


def _paragraphs(context: Context) -> Iterator[str]:
    store, run = context.store, context.run
    models = sorted({call["name"] for call in store.calls(run) if call["kind"] == "llm"})
    yield "# Lab report"
    yield f"Run `{run}`. The model was {_plain(', '.join(models)) or '(none)'}."
    if "scripted" in models:
        yield "**That model is scripted**: its answers are fixed. The trials' figures are measured."
    branch = program_of(context).get("data", {}).get("branch")
    yield f"The promoted changes are on the branch `{branch}`." if branch else "No change has been promoted."
    evidence = [
        match["bind"] for match in store.query(run, "(c:claim)<-[:supports]-(e:evidence)-[:quotes]->(s:source)")
    ]
    for n, entry in enumerate(experiments_of(context), 1):
        yield f"## Experiment {n}: {entry['verdict']}"
        yield _plain(entry["issue"])
        for match in (match for match in evidence if match["c"]["id"] in entry["cites"]):
            quote, title = _plain(match["e"]["data"]["quote"]), _plain(match["s"]["data"]["title"])
            yield f"> {quote}\n>\n> {title}, {match['c']['id']}"
        if change := entry.get("change"):
            yield f"The change, on the branch `{change['branch']}`:"
            yield "\n".join(f"    {line}" for line in change["diff"].splitlines())
        if entry.get("reason"):
            yield f"The reason for the verdict: {_plain(entry['reason'])}."
        if "trial" in entry:
            yield from _figures(entry["trial"])


def _figures(trial: Record) -> Iterator[str]:
    sets = {"in-sample": trial.get("in_sample"), "held-out": trial.get("held_out")}
    row = "| {} | {n} | {baseline:.3f} | {candidate:.3f} | {wins} | {losses} | {p:.2g} |"
    if rows := [row.format(name, **figures) for name, figures in sets.items() if figures]:
        yield "\n".join(["| Set | Cases | Baseline | Candidate | Better | Worse | p |", "|---" * 7 + "|", *rows])
    yield f"Each case's scores: `active-graph events --run {trial['fork']} --type trial.scored`"


def _plain(text: str) -> str:
    """So that a model's or a source's words cannot pass for a link, a heading or HTML."""
    return re.sub(r"[\\\[\]<*`]|^#", r"\\\g<0>", " ".join(text.split()))
