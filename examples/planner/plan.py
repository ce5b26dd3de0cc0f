"""Turns a goal into three tasks, each of which blocks the next."""

import json
import sys

goal = json.load(sys.stdin)["event"]["payload"]["text"]
lines = [{"type": "object.created", "payload": {"kind": "goal", "data": {"text": goal}}, "as": "goal"}]
previous = None
for step in ("design", "build", "ship"):
    data = {"title": f"{step} it", "status": "blocked" if previous else "ready"}
    lines.append({"type": "object.created", "payload": {"kind": "task", "data": data}, "as": step})
    if previous:
        lines.append(
            {"type": "relation.created", "payload": {"src": f"${previous}", "kind": "blocks", "dst": f"${step}"}}
        )
    previous = step
print(json.dumps(lines))
