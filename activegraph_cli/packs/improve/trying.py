"""Taking a proposal to its verdict."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from activegraph_cli import Context, Error, InvalidError

from .journal import ACTOR, CLEARED, SETTLED, label_of, note, outcome_of
from .options import Options, Record

_GOING_ON = "the same command tries this round again, and with --drop gives it up"


def advance(context: Context, options: Options, entry: Record) -> None:
    """One step of an unfinished round."""
    if "fault" in entry:
        reject(context, entry, entry["fault"])
    elif entry["class"] not in options.classes:
        message = f"round {entry['round']} is unfinished, and no --class says what {entry['class']} may change"
        raise InvalidError(message, hint="give that class, or --drop")
    elif context.settings["approve_first"] and "approved_by" not in entry:
        line = {"type": CLEARED, "payload": {name: entry[name] for name in ("round", "class", "cites", "change")}}
        context.store.propose(context.run, [line], reason=f"try {label_of(entry)}", actor=ACTOR)
    else:
        _try(context, options, entry)


def reject(context: Context, entry: Record, reason: str) -> None:
    note(context, SETTLED, {"round": entry["round"], "verdict": "rejected", "gate": "proposal", "reason": reason})


def _try(context: Context, options: Options, entry: Record) -> None:
    with TemporaryDirectory() as folder:
        path = Path(folder, "change.jsonl")
        path.write_text("".join(f"{json.dumps(line)}\n" for line in entry["change"]))
        terms = {"change": path, "allow": options.classes[entry["class"]], "actor": ACTOR, "label": label_of(entry)}
        try:
            trial = context.store.command("trial", run=context.run, **terms, **options.for_trial)
        except Error as error:
            if isinstance(error, InvalidError) and error.message.startswith(f"{path}: "):
                reject(context, entry, error.message.removeprefix(f"{path}: "))
                return
            if error.status in (1, 2):
                error.hint = _GOING_ON
            raise
    if trial.get("baseline_fails"):
        raise Error(f"trial {trial['trial']}: {trial['reason']}", hint=_GOING_ON)
    if trial["label"] != terms["label"]:
        # An earlier trial of the same change has answered, or was resumed, and it bears another label.
        outcome = outcome_of(trial)
        if outcome["verdict"] == "held":
            outcome |= {"verdict": "rejected", "reason": f"it waits for approval already, as {outcome['patch']}"}
        note(context, SETTLED, {"round": entry["round"], "repeated": True} | outcome)
