"""The planner's behaviours."""

from collections.abc import Iterator
from typing import Any

from activegraph_cli import Context

Record = dict[str, Any]

_TASK = {
    "type": "object",
    "properties": {
        "number": {"type": "integer"},
        "title": {"type": "string"},
        "after": {"type": "array", "items": {"type": "integer"}},
    },
    "required": ["number", "title", "after"],
    "additionalProperties": False,
}
_PLAN = {
    "type": "object",
    "properties": {"tasks": {"type": "array", "items": _TASK}},
    "required": ["tasks"],
    "additionalProperties": False,
}


def plan(context: Context) -> Iterator[Record]:
    goal = context["bind"]["goal"]
    proposed = context.llm(context.prompt("plan"), schema=_PLAN)["tasks"]
    tasks = [task for task in proposed if task["title"].strip()][: max(context.settings["max_tasks"], 0)]
    # A goal that the model did not split is its own task.
    tasks = tasks or [{"number": 1, "title": goal["data"]["text"], "after": []}]
    waits = _waits(tasks)
    for n, task in enumerate(tasks):
        data = {"title": task["title"].strip(), "status": "blocked" if waits[n] else "ready"}
        yield {"type": "object.created", "payload": {"kind": "task", "data": data}, "as": f"t{n}"}
        yield _edge(goal["id"], "has_task", f"$t{n}")
    for n, blockers in enumerate(waits):
        yield from (_edge(f"$t{blocker}", "blocks", f"$t{n}") for blocker in sorted(blockers))


def unblock(context: Context) -> Iterator[Record]:
    task = context["bind"]["task"]["id"]
    if _are_done(blockers_of(context, task)):
        yield {"type": "object.updated", "payload": {"id": task, "patch": {"status": "ready"}}}


def finish(context: Context) -> Iterator[Record]:
    goal = context["bind"]["goal"]["id"]
    if _are_done(tasks_of(context, goal)):
        yield {"type": "object.updated", "payload": {"id": goal, "patch": {"status": "done"}}}


def accept(context: Context) -> Iterator[Record]:
    message = context["bind"]["message"]
    if not (text := message["data"]["text"].strip()):
        yield from _reply(message, "Say what to plan, as in: /plan Launch the site.")
        return
    yield {
        "type": "object.created",
        "payload": {"kind": "goal", "data": {"text": text, "status": "open"}},
        "as": "goal",
    }
    yield _edge("$goal", "asked_in", message["id"])


def report(context: Context) -> Iterator[Record]:
    return _reply(context["bind"]["message"], outline(context, context["bind"]["goal"]["id"]))


def outline(context: Context, goal: str) -> str:
    data = context.store.graph(context.run, id=goal)[0]["data"]
    lines = [f"{goal} [{data.get('status', 'open')}] {data['text']}"]
    for task in tasks_of(context, goal):
        note = f" (waits for {awaited})" if (awaited := awaited_by(context, task["id"])) else ""
        lines.append(f"  {task['id']} [{task['data']['status']}] {task['data']['title']}{note}")
    return "\n".join(lines)


def awaited_by(context: Context, task: str) -> str:
    return ", ".join(other["id"] for other in blockers_of(context, task) if other["data"].get("status") != "done")


def tasks_of(context: Context, goal: str) -> list[Record]:
    edges = context.store.graph(context.run, edges=True, kind="has_task", src=goal)
    return [task for edge in edges for task in context.store.graph(context.run, kind="task", id=edge["dst"])]


def blockers_of(context: Context, task: str) -> list[Record]:
    edges = context.store.graph(context.run, edges=True, kind="blocks", dst=task)
    return [task for edge in edges for task in context.store.graph(context.run, kind="task", id=edge["src"])]


def _waits(tasks: list[Record]) -> list[set[int]]:
    """The places of each task's blockers. A number that no task has, or that would close a cycle, is dropped."""
    places = {task["number"]: n for n, task in enumerate(tasks)}
    waits: list[set[int]] = [set() for _ in tasks]
    wanted = [(n, places[number]) for n, task in enumerate(tasks) for number in task["after"] if number in places]
    # Links to earlier tasks go first, so that a cycle is cut where it runs against the order of the list.
    for n, blocker in sorted(wanted, key=lambda link: link[1] > link[0]):
        before = {blocker}
        while more := {other for place in before for other in waits[place]} - before:
            before |= more
        if n not in before:
            waits[n].add(blocker)
    return waits


def _are_done(tasks: list[Record]) -> bool:
    return all(task["data"].get("status") == "done" for task in tasks)


def _reply(message: Record, text: str) -> Iterator[Record]:
    data = {"role": "assistant", "text": text} | {key: message["data"][key] for key in ("user", "session")}
    yield {"type": "object.created", "payload": {"kind": "message", "data": data}, "as": "reply"}
    yield _edge("$reply", "replies_to", message["id"])


def _edge(src: str, kind: str, dst: str) -> Record:
    return {"type": "relation.created", "payload": {"src": src, "kind": kind, "dst": dst}}
