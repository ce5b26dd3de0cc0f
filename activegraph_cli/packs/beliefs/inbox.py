"""Handing percepts to the run, and waiting for their results."""

from activegraph_cli import Context, Error, HeldError, UnauthorizedError

from .steps import MAX_TRIES, beside, percept_line, waiting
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
    results = {percept_id: (space.get(percept_id) or {}).get("result", []) for percept_id in ids}
    if failed := [key for key, found in results.items() if found and found[0].get("outcome") == "failed"]:
        more = f" ({len(failed) - 1} more have failed too)" * (len(failed) > 1)
        is_retried = failed[0] in space.state.get("to_retry", {})
        hint = f"this user's next observations, or a `beliefs tick`, try it again, {MAX_TRIES} times in all"
        raise Error(
            f"{failed[0]} is set aside{more}: {results[failed[0]][0]['reason']}", hint=hint if is_retried else None
        )
    return [result for found in results.values() for result in found]


def _unfinished(message: str, reacted: Record, context: Context) -> Error:
    if "budget" in reacted:
        return UnauthorizedError(f"{message}: the budget is reached", hint="raise it with `budget`, and `react`")
    if context.store.command("pending", run=context.run):
        return HeldError(f"{message}: a step waits for approval", hint="settle what is `pending`, and `react`")
    return Error(message, hint="`active-graph react --retry-failed` tries again")
