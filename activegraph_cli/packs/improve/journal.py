"""The loop's state, which is all in the log. It is events and no objects, since those would move the baseline."""

from activegraph_cli import Context

from .options import Record

ACTOR = "improve"
SCORED, PROPOSED, CLEARED, SETTLED = (f"x.improve.{name}" for name in ("scored", "proposed", "cleared", "settled"))
WAITING = ("unfinished", "awaits approval", "held")


def note(context: Context, type: str, payload: Record) -> None:
    # With the key, two loops on one run cannot both write a round.
    key = f"{type}.{payload['round']}" if "round" in payload else None
    context.store.emit(context.run, type, payload, actor=ACTOR, idem=key)


def label_of(entry: Record) -> str:
    return f"round {entry['round']}, {entry['class']}: {entry['why']}"


def rounds_of(context: Context) -> list[Record]:
    """Each is a proposal with its `verdict`. That comes from its trial and its patches, so a kill cannot lose it."""
    store, run = context.store, context.run
    # The latest trial of each label, since a round is tried afresh after an error.
    trials = {trial.get("label"): trial for trial in store.command("trials", run=run)}
    settled = {event["payload"]["round"]: event["payload"] for event in store.events(run, type=SETTLED)}
    requests = {
        line["payload"]["round"]: patch
        for patch in store.command("pending", run=run, all=True)
        for line in patch["events"]
        if line["type"] == CLEARED
    }
    found = []
    for event in store.events(run, type=PROPOSED):
        entry = event["payload"] | {"seq": event["seq"], "verdict": "unfinished"}
        if request := requests.get(entry["round"]):
            entry |= _approval(request)
        if trial := trials.get(label_of(entry)):
            entry |= outcome_of(trial)
        found.append(entry | settled.get(entry["round"], {}))
    return found


def outcome_of(trial: Record) -> Record:
    outcome = {name: trial.get(name) for name in ("trial", "verdict", "gate", "reason")}
    # A broken eval command says nothing of the change.
    if trial["verdict"] == "error" or trial.get("baseline_fails"):
        return outcome | {"verdict": "unfinished"}
    if trial["verdict"] != "held":
        return outcome
    settled: dict[str, Record] = {
        "applied": {"verdict": "promoted"},
        "rejected": {"verdict": "rejected", "reason": "its promotion was not approved"},
    }
    return outcome | {"patch": trial["patch"]} | settled.get(trial.get("patch_status", ""), {})


def retired_in(rounds: list[Record], after: int) -> list[str]:
    streaks: dict[str, int] = {}
    for entry in rounds:
        if entry["verdict"] not in WAITING:
            streaks[entry["class"]] = 0 if entry["verdict"] == "promoted" else streaks.get(entry["class"], 0) + 1
    return [name for name, streak in streaks.items() if streak >= after]


def _approval(patch: Record) -> Record:
    if patch["status"] == "pending":
        return {"verdict": "awaits approval", "patch": patch["patch"]}
    if patch["status"] == "applied":
        return {"approved_by": patch["settlement"].get("by")}
    reason = f"it was not approved: {patch['settlement'].get('reason') or ''}".removesuffix(": ")
    return {"verdict": "rejected", "gate": "approval", "reason": reason}
