"""`active-graph planner COMMAND`."""

from argparse import ArgumentParser

from activegraph_cli import Context, Error, InvalidError, NotFoundError

from .steps import awaited_by, outline, tasks_of


def plan(context: Context) -> str:
    parser = ArgumentParser("active-graph planner plan", description="Add a goal, and have the model split it.")
    parser.add_argument("goal", help="what is to be achieved")
    if not (text := parser.parse_args(context["args"]).goal.strip()):
        raise InvalidError("the goal is empty")
    payload = {"kind": "goal", "data": {"text": text, "status": "open"}}
    goal = context.store.emit(context.run, "object.created", payload, actor="user")["id"]
    try:
        context.store.react(context.run, strict=True)
    except Error as error:
        if not tasks_of(context, goal):  # or else it is another pack's step that is left
            raise error.at(f"{goal} has no plan yet") from None
    return outline(context, goal)


def done(context: Context) -> str:
    return _settle(context, "done", "done", "Mark a task as done, which may unblock others.")


def fail(context: Context) -> str:
    return _settle(context, "fail", "failed", "Mark a task as failed. It can still be done later.")


def _settle(context: Context, command: str, status: str, description: str) -> str:
    parser = ArgumentParser(f"active-graph planner {command}", description=description)
    parser.add_argument("task", help="its id, such as task#2, or just its number")
    parser.add_argument("--note", help="what came of it")
    args = parser.parse_args(context["args"])
    task = "task#" + args.task.removeprefix("task#")
    store, run = context.store, context.run
    if not (found := [node for node in store.graph(run, kind="task") if node["id"] == task]):
        raise NotFoundError(f"there is no {task}", hint="`active-graph planner show` lists the tasks")
    if found[0]["data"].get("status") != "done":
        if awaited := awaited_by(context, task):
            raise InvalidError(f"{task} waits for {awaited}")
        patch = {"status": status} | ({"note": args.note} if args.note or "note" in found[0]["data"] else {})
        store.emit(run, "object.updated", {"id": task, "patch": patch}, actor="user")
    elif status != "done":
        raise InvalidError(f"{task} is done already")
    store.react(run)
    edges = store.graph(run, edges=True, kind="has_task", dst=task)
    return "\n\n".join(outline(context, edge["src"]) for edge in edges)


def show(context: Context) -> str | None:
    ArgumentParser("active-graph planner show", description="Print every goal's tasks.").parse_args(context["args"])
    return "\n\n".join(outline(context, goal["id"]) for goal in context.store.graph(context.run, kind="goal")) or None
