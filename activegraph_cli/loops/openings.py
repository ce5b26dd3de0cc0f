"""Keeping a conversation from beginning anew because its opening has changed. Its model would call the tools again."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from activegraph_cli.errors import DivergedError
from activegraph_cli.log.calls import Request
from activegraph_cli.loops.verdicts import tool_names
from activegraph_cli.steps.align import change_in_request
from activegraph_cli.steps.pacing import SPARE_S
from activegraph_cli.steps.waiting import Wait, poll_after

if TYPE_CHECKING:
    from activegraph_cli.loops.chat import Chat
    from activegraph_cli.loops.following import Following
    from activegraph_cli.loops.recorded import Exchange
    from activegraph_cli.loops.verdicts import Verdicts
    from activegraph_cli.session import Session
    from activegraph_cli.steps.attempt import Attempt
    from activegraph_cli.steps.call import Call
    from activegraph_cli.steps.waiting import Waiting


def guard(
    session: Session, attempt: Attempt, following: Following, verdicts: Verdicts, chat: Chat, call: Call
) -> Waiting[None]:
    """Have a new opening stop the script, if it may stand for a recorded one whose tools have run."""
    since = time.monotonic()
    while (waiting := _unresumed(following, verdicts, chat)) and verdicts.has_overlap:
        if (idle_s := time.monotonic() - since) > SPARE_S:
            break
        yield Wait(poll_after(idle_s), "opening")  # another worker may be about to ask for it
    if not waiting:
        return
    recorded = Request(session.log.events.at(attempt.run, waiting.call.seq).payload, following.record.values)
    change = change_in_request(attempt.identity, recorded, call.request)
    error = DivergedError(
        f"the conversation opens otherwise than at seq {waiting.call.seq}, and to begin it anew would run "
        f"{tool_names(verdicts.tools_run_from(waiting))} again: {change}"
    )
    error.facts = {"opening": True, "masks": change.masks}

    def refuse() -> None:
        raise attempt.stop(error)

    # The usual stop for a changed request does not know of the tools, and leaves out requests that overlapped.
    call.terms.is_surely_new, call.before_making = True, refuse


def _unresumed(following: Following, verdicts: Verdicts, chat: Chat) -> Exchange | None:
    """A recorded conversation that has run tools, and that nobody has asked for."""
    offered = len(chat.fields.get("tools") or ())
    for openings in following.record.openings.values():
        for opening in openings:
            recorded = len(opening.fields.get("tools") or ())
            is_alike = recorded == offered if verdicts.has_overlap else bool(recorded) == bool(offered)
            if is_alike and opening.call.seq in following.unasked and verdicts.tools_run_from(opening):
                return opening
    return None
