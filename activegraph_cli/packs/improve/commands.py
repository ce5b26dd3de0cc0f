"""`active-graph improve COMMAND`. The loop is a command, since a behaviour's body cannot run a trial."""

import json
from argparse import ArgumentParser

from activegraph_cli import Context, HeldError, UnauthorizedError

from .journal import PROPOSED, WAITING, note, retired_in, rounds_of
from .options import Options, Record, options_of
from .proposing import ask
from .scoring import standing
from .trying import advance, reject

_PRINTED = ("round", "class", "verdict", "trial", "gate", "reason", "why")


def run(context: Context) -> Record:
    """Each turn reads the log and takes one step, so starting again is the same as going on."""
    options, done = options_of(context), rounds_of(context)
    printed = sum(entry["verdict"] not in WAITING for entry in done)
    if options.drop and done and done[-1]["verdict"] == "unfinished":
        reject(context, done[-1], "it was dropped before its trial came to a verdict")
    while True:
        done = rounds_of(context)
        last = done[-1] if done else {"verdict": None}
        if last["verdict"] == "unfinished":
            _require_budget(context)
            advance(context, options, last)
            continue
        if last["verdict"] in WAITING:
            step = "promotion" if last["verdict"] == "held" else "trial"
            hint = "see `pending`, then `approve` or `reject` it, and the same command goes on"
            raise HeldError(f"the {step} of round {last['round']} waits for approval, as {last['patch']}", hint=hint)
        for entry in done[printed:]:
            print(json.dumps({name: entry.get(name) for name in _PRINTED}, separators=(",", ":")), flush=True)
        printed = len(done)
        if summary := _open_round(context, options, done):
            return summary


def rounds(context: Context) -> list[Record]:
    ArgumentParser("active-graph improve rounds", description="List the rounds.").parse_args(context["args"])
    return rounds_of(context)


def _open_round(context: Context, options: Options, done: list[Record]) -> Record | None:
    """The summary, if there is to be no further round."""
    _require_budget(context)
    scored, retired = standing(context, options), retired_in(done, context.settings["retire_after"])
    counts = {name: count for name, count in scored["classes"].items() if name in options.classes}
    open_classes = [name for name in counts if name not in retired]
    if open_classes and len(done) < options.max_trials:
        note(context, PROPOSED, ask(context, options, scored, max(open_classes, key=counts.__getitem__), done))
        return None
    if open_classes:
        stopped = "max_trials"
    else:
        stopped = "retired" if counts else "out_of_reach" if scored["failed"] else "no_failures"
    promoted = sum(entry["verdict"] == "promoted" for entry in done)
    tally = {"rounds": len(done), "promoted": promoted, "rejected": len(done) - promoted, "retired": retired}
    return {"stopped": stopped, **tally, "mean": scored["mean"], "failures": scored["classes"]}


def _require_budget(context: Context) -> None:
    if reached := context.store.command("budget", run=context.run)["reached"]:
        hint = f"`active-graph budget --{reached[0]} N` raises it, and the same command goes on"
        raise UnauthorizedError(f"run {context.run} has reached its budget of {reached[0]}", hint=hint)
