"""`active-graph lab run`. The loop is a command, since a behaviour cannot run a trial."""

import json
import shlex
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import NamedTemporaryFile

from activegraph_cli import Context, Error, HeldError, InvalidError

from .experiments import Record, experiments_of, program_of

_MAX_SOURCE_CHARS = 60_000
_MAX_FAILURES = 15
_PROPOSAL = {
    "type": "object",
    "properties": {"issue": {"type": "string"}, "cites": {"type": "array", "items": {"type": "string"}}},
    "required": ["issue", "cites"],
    "additionalProperties": False,
}


def run(context: Context) -> Record:
    parser = ArgumentParser("active-graph lab run", description="Improve a program, by one experiment after another.")
    parser.add_argument("--repo", required=True, metavar="DIR", help="its git repository; `research read` it first")
    parser.add_argument("--eval", required=True, metavar="CMD", help="as for trial; it runs in a checkout")
    parser.add_argument("--cases", required=True, metavar="FILE", help="as for trial")
    parser.add_argument("--holdout", required=True, metavar="FILE", help="as for trial; keep it out of the repository")
    args, store, run = parser.parse_args(context["args"]), context.store, context.run
    if Path(args.holdout).resolve().is_relative_to(Path(args.repo).resolve()):
        raise InvalidError("the held-out cases are in the repository, where the model could read them")
    cases = {case["id"]: case for case in store.command("cases", file=args.cases, holdout=args.holdout)}
    terms = {"eval": shlex.join([sys.executable, f"{context.folder}/checkout.py", args.eval]), "cases": args.cases}
    if not program_of(context):
        opened = json.loads(context.tool("open_repository", {"folder": args.repo, "base": "HEAD"}))
        store.emit(
            run, "object.created", {"kind": "program", "data": {"repo": opened["repo"], "commit": opened["base"]}}
        )
    while True:
        store.react(run, strict=True, retry_failed=True)
        done = experiments_of(context)
        if done and done[-1]["verdict"] == "awaits approval":
            raise HeldError(f"an experiment waits for approval, as {done[-1]['patch']}")
        if done and done[-1]["verdict"] == "unfinished":
            _try(context, done[-1], terms | {"holdout": args.holdout})
        elif len(done) >= context.settings["max_experiments"] or not _propose(context, done, cases, terms):
            return {
                "verdicts": [entry["verdict"] for entry in done],
                "branch": program_of(context)["data"].get("branch"),
            }


def _try(context: Context, experiment: Record, terms: Record) -> None:
    if not experiment["change"]:
        raise Error(f"coder has not finished {experiment['patch']}", hint="`active-graph show` says why")
    patch = {key: experiment["change"][key] for key in ("commit", "branch")}
    with NamedTemporaryFile("w") as file:
        print(
            json.dumps({"type": "object.updated", "payload": {"id": program_of(context)["id"], "patch": patch}}),
            file=file,
            flush=True,
        )
        trial = context.store.command(
            "trial", run=context.run, change=file.name, label=experiment["patch"], again=True, **terms
        )
    if trial.get("baseline_fails"):
        raise Error(trial["reason"])


def _propose(context: Context, done: list[Record], cases: dict[object, Record], terms: Record) -> bool:
    """Whether the model has an idea. It is shown no held-out case or figure, since it could fit that set."""
    store, run = context.store, context.run
    results = sorted(store.command("score", run=run, **terms), key=lambda result: result["score"])
    claims = {node["id"]: node["data"]["text"] for node in store.graph(run, kind="claim")}
    sources = (f"--- {node['data']['title']}\n{node['data']['text']}" for node in store.graph(run, kind="source"))
    prompt = context.prompt(
        "propose",
        sources="\n".join(sources)[:_MAX_SOURCE_CHARS],
        claims=claims,
        experiments=[{key: entry[key] for key in ("issue", "verdict")} for entry in done],
        failures=[cases.get(result["id"], {}) | result for result in results[:_MAX_FAILURES]],
    )
    proposal = context.llm(prompt, schema=_PROPOSAL)
    if issue := proposal["issue"].strip():
        data = {"issue": issue, "cites": [claim for claim in claims if claim in proposal["cites"]]}
        store.propose(run, [{"type": "object.created", "payload": {"kind": "experiment", "data": data}}], actor="lab")
    return bool(issue)
