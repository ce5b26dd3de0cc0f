"""`active-graph planner COMMAND`."""

from argparse import ArgumentParser

from activegraph_cli import Context, Error, InvalidError, NotFoundError

from .steps import blockers_of, tasks_of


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
    return _outline(context, goal)


def done(context: Context) -> str:
    parser = ArgumentParser("active-graph planner done", description="Mark a task as done, which may unblock others.")
    parser.add_argument("task", help="its id, such as task#2, or just its number")
    task = "task#" + parser.parse_args(context["args"]).task.removeprefix("task#")
    store, run = context.store, context.run
    if not (found := [node for node in store.graph(run, kind="task") if node["id"] == task]):
        raise NotFoundError(f"there is no {task}", hint="`active-graph planner show` lists the tasks")
    if found[0]["data"].get("status") != "done":
        if awaited := _awaited(context, task):
            raise InvalidError(f"{task} waits for {awaited}")
        store.emit(run, "object.updated", {"id": task, "patch": {"status": "done"}}, actor="user")
    store.react(run)
    edges = store.graph(run, edges=True, kind="has_task", dst=task)
    return "\n\n".join(_outline(context, edge["src"]) for edge in edges)


def show(context: Context) -> str | None:
    ArgumentParser("active-graph planner show", description="Print every goal's tasks.").parse_args(context["args"])
    return "\n\n".join(_outline(context, goal["id"]) for goal in context.store.graph(context.run, kind="goal")) or None


def _outline(context: Context, goal: str) -> str:
    data = context.store.graph(context.run, id=goal)[0]["data"]
    lines = [f"{goal} [{data.get('status', 'open')}] {data['text']}"]
    for task in tasks_of(context, goal):
        note = f" (waits for {awaited})" if (awaited := _awaited(context, task["id"])) else ""
        lines.append(f"  {task['id']} [{task['data']['status']}] {task['data']['title']}{note}")
    return "\n".join(lines)


def _awaited(context: Context, task: str) -> str:
    return ", ".join(other["id"] for other in blockers_of(context, task) if other["data"].get("status") != "done")
