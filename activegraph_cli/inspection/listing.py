"""What the command `calls` prints: a list, which may follow the run, or one call as text."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from activegraph_cli.inspection.calls import OK, RUNNING, Calls
from activegraph_cli.inspection.overview import Overview
from activegraph_cli.log import marks
from activegraph_cli.log.follow import watch
from activegraph_cli.log.model import RESPONSES

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.inspection.calls import LoggedCall
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

# A call takes its lock just after its request, so it counts as killed only once it has had none for this long.
_UNLOCKED_S = 1.0


def listed(
    session: Session, run: Run, since: int, limit: int | None, failed: bool, follow: bool
) -> Iterator[LoggedCall | None]:
    calls, count = Calls(session, run), 0
    if follow:
        found = (call for call in _followed(session, run, since) if not (failed and call and call.outcome == OK))
    elif failed:
        found = (calls.at(seq) for seq in Overview(session, calls).without_answer if seq > since)
    else:
        found = (call for call in calls.after(since))
    for call in found:
        yield call
        if (count := count + bool(call)) == limit:
            return


def sections_of(call: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The headings and texts of a call in full."""
    yield from ((dict(message)["role"], dict(message)["text"]) for message in call.get("messages", ()))
    texts = {"input": call.get("input"), "answer": call["answer"], "stderr": call["stderr"], "failure": call["reason"]}
    yield from ((heading, text) for heading, text in texts.items() if text)
    if "diff" in call:
        yield "files", call["diff"]


def as_text(call: dict[str, Any]) -> Iterator[str]:
    yield f"{call['name']} (seq {call['seq']}): {call['outcome']}"
    for heading, text in sections_of(call):
        yield f"\n--- {heading}\n{text.removesuffix(chr(10))}"


def _followed(session: Session, run: Run, since: int) -> Iterator[LoggedCall | None]:
    """Each call once, when it has ended, and None whenever there is no more for now. It ends when the run does."""
    calls, seen, waiting = Calls(session, run), since, dict[int, float]()

    def ended(is_over: bool) -> Iterator[LoggedCall]:
        nonlocal seen
        calls.until = session.log.events.head(calls.run)
        earlier, new = map(calls.at, list(waiting)), calls.after(seen)
        seen = max(seen, calls.until)
        for call in (call for some in (earlier, new) for call in some):
            alive_at = waiting.pop(call.seq, now := time.monotonic())
            # Of a request that a caller emitted, nothing says whether it is still being worked on.
            alive_at = now if call.outcome == RUNNING or marks.CALL not in call.marks else alive_at
            if call.response or is_over or now - alive_at > _UNLOCKED_S:
                yield call
            else:
                waiting[call.seq] = alive_at

    yield from ended(is_over=session.log.runs.status(run) != "live")
    for event in watch(session.log, calls.run, seen, types=RESPONSES):
        if event is None:
            yield from ended(is_over=False)
            yield None
    yield from ended(is_over=True)
