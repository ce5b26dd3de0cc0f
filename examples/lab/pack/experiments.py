"""The experiments as the log has them. Nothing else keeps the lab's state."""

from collections.abc import Iterator
from typing import Any

from activegraph_cli import Context

Record = dict[str, Any]


def commission(context: Context) -> Iterator[Record]:
    """An approved experiment becomes a fix, which is all that `coder` needs."""
    experiment, program = context["bind"]["experiment"], program_of(context)["data"]
    data = {"text": experiment["data"]["issue"], "repo": program["repo"], "base": program["commit"]}
    yield {"type": "object.created", "payload": {"kind": "fix", "data": data}, "as": "fix"}
    yield {"type": "relation.created", "payload": {"src": "$fix", "kind": "carries_out", "dst": experiment["id"]}}


def program_of(context: Context) -> Record:
    return next(iter(context.store.graph(context.run, kind="program")), {})


def experiments_of(context: Context) -> list[Record]:
    """Each has its `issue`, `cites` and `verdict`, and as far as it has come its `change`, `trial` and `reason`."""
    store, run = context.store, context.run
    trials = {trial["label"]: trial for trial in store.command("trials", run=run)}
    changes = {node["data"]["fix"]: node["data"] for node in store.graph(run, kind="change")}
    fixes = (match["bind"]["f"] for match in store.query(run, "(f:fix)-[:carries_out]->(e:experiment)"))
    found = []
    for patch in store.command("pending", run=run, all=True):
        if (payload := patch["events"][0]["payload"]).get("kind") != "experiment":
            continue
        entry = payload["data"] | {"patch": patch["patch"], "verdict": "awaits approval"}
        if patch["status"] == "rejected":
            entry |= {"verdict": "not approved", "reason": patch["settlement"].get("reason")}
        elif patch["status"] == "applied":
            fix = next(fixes, {"id": None, "data": {}})
            entry |= {"verdict": "unfinished", "change": changes.get(fix["id"])}
            if "failed" in fix["data"]:
                entry |= {"verdict": "not made", "reason": fix["data"]["failed"]}
            elif (trial := trials.get(patch["patch"])) and trial["verdict"] in ("promoted", "rejected", "held"):
                if not trial.get("baseline_fails"):
                    entry |= {"verdict": trial["verdict"], "reason": trial["reason"], "trial": trial}
        found.append(entry)
    return found
