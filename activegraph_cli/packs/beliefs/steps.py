"""The behaviours."""

from collections.abc import Iterator

from activegraph_cli import Context, DivergedError, Error, HeldError, StorageError, UnauthorizedError

from . import actions
from .tools import recalled
from .workspace import DEFAULT_USER, Record, Workspace

MAX_TRIES = 3
_RESULTS_AT_ONCE = _RETRIED_AT_ONCE = 250
_MAX_REASON_CHARS = 500
# An approval, a budget, a check or the store itself stops every percept alike.
_STOPS_THE_FIRING = (HeldError, UnauthorizedError, DivergedError, StorageError)


def absorb(context: Context) -> Iterator[Record]:
    """Takes the waiting percepts in order, many in one firing.

    Only the firing of the first one that waits does anything. So `react --jobs` cannot have two write the same index,
    and the outcome does not depend on when `react` is called.
    """
    space, percept_id = Workspace(context), context["bind"]["percept"]["id"]
    if waiting(space, beside(percept_id, -1)):
        return
    room = _RESULTS_AT_ONCE
    is_continued = context.get("event", {}).get("type") == "x.beliefs.more"
    if (first := waiting(space, percept_id)) and not is_continued:
        for failed_id, user in list(space.state.get("to_retry", {}).items())[:_RETRIED_AT_ONCE]:
            if first["action"] == "tick" or user == first.get("user", DEFAULT_USER):
                _take(space, failed_id)
    while room > 0 and (percept := waiting(space, percept_id)):
        if (result := _take(space, percept_id)) is None:
            break
        percept_id = beside(percept_id, 1)
        room -= _RESULTS_AT_ONCE if percept["action"] == "tick" else max(len(result), 1)
    yield from space.lines()
    if waiting(space, percept_id):
        yield {"type": "x.beliefs.more", "payload": {"id": percept_id}}


def _take(space: Workspace, percept_id: str) -> list[Record] | None:
    """Gives a percept its effect and its result. One that fails has no effect, and keeps no other waiting."""
    space.state.get("to_retry", {}).pop(percept_id, None)
    if not (percept := space.get(percept_id)):
        return []
    try:
        with space.all_or_nothing():
            space.state["clock"] = max(percept["at"], space.state.get("clock", 0))
            result = _act(space, percept_id, percept)
    except _STOPS_THE_FIRING:
        raise
    except Exception as cause:
        tries = percept["tries"] = percept.get("tries", 0) + 1
        reason = str(cause) if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}"
        result = [{"outcome": "failed", "reason": reason[:_MAX_REASON_CHARS], "tries": tries}]
        if tries < MAX_TRIES and percept["action"] == "observe" and isinstance(cause, Error):
            space.state.setdefault("to_retry", {})[percept_id] = percept.get("user", DEFAULT_USER)
    if result is not None:
        percept["result"] = result
    return result


def _act(space: Workspace, percept_id: str, percept: Record) -> list[Record] | None:
    if percept["action"] == "observe":
        return actions.observe(space, percept_id, percept)
    return actions.use(space, percept) if percept["action"] == "use" else actions.tick(space, percept)


def beside(percept_id: str, step: int) -> str:
    number = percept_id.partition("#")[2]
    return f"percept#{int(number) + step if number.isdecimal() else 0}"


def waiting(space: Workspace, percept_id: str) -> Record | None:
    percept = space.get(percept_id)
    return percept if percept and "action" in percept and percept.get("result") is None else None


def hear(context: Context) -> Iterator[Record]:
    """A user's message uses the beliefs that it calls up, and is observed."""
    node = context["bind"]["message"]
    message = {"text": "", "user": DEFAULT_USER, "session": "main"} | node["data"]
    # A message has no time in its payload, and a recorded call gives a replay the same one.
    space = Workspace(context)
    at = max(int(context.tool("beliefs_now")), space.now)
    if used := [item.belief.id for item in recalled(space, message) if item.is_relevant]:
        yield percept_line({"action": "use", "at": at, "beliefs": used})
    said = {key: message[key] for key in ("text", "user", "session")}
    yield percept_line({"action": "observe", "at": at, "source": node["id"], **said}) | {"as": "percept"}
    yield {"type": "relation.created", "payload": {"src": "$percept", "kind": "heard", "dst": node["id"]}}


def percept_line(data: Record) -> Record:
    return {"type": "object.created", "payload": {"kind": "percept", "data": data}}
