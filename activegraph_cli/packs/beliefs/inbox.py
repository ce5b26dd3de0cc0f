"""Handing percepts to the run, and waiting for their results."""

from activegraph_cli import Context, Error, HeldError, UnauthorizedError

from .steps import beside, percept_line, waiting
from .workspace import Record, Workspace


def submit(context: Context, percepts: list[Record]) -> list[Record]:
    store, run = context.store, context.run
    stored = store.emit_batch(run, (percept_line(percept) | {"actor": "user"} for percept in percepts))
    events = store.events(run, type="object.created", since=stored["first_seq"] - 1, until=stored["last_seq"])
    ids = [event["payload"]["id"] for event in events]
    reacted = store.react(run)
    if waiting(space := Workspace(context), ids[-1]):
        if not reacted["failed"] and "budget" not in reacted and not store.command("pending", run=run):
            # An earlier percept's firing has failed or was rejected, and these wait behind it.
            first = ids[-1]
            while waiting(space, beside(first, -1)):
                first = beside(first, -1)
            store.emit(run, "x.beliefs.more", {"id": first}, actor="user")
            reacted = store.react(run)
        if waiting(space := Workspace(context), ids[-1]):
            raise _unfinished(f"{ids[-1]} is stored, and has had no effect yet", reacted, context)
    return [result for percept_id in ids for result in (space.get(percept_id) or {}).get("result", [])]


def _unfinished(message: str, reacted: Record, context: Context) -> Error:
    if "budget" in reacted:
        return UnauthorizedError(f"{message}: the budget is reached", hint="raise it with `budget`, and `react`")
    if context.store.command("pending", run=context.run):
        return HeldError(f"{message}: a step waits for approval", hint="settle what is `pending`, and `react`")
    return Error(message, hint="`active-graph react --retry-failed` tries again")
