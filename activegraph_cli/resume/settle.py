"""Settling a call whose outcome is unknown: a person records its answer, or allows another try."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import BusyError, HeldError, InvalidError
from activegraph_cli.jsontext import JsonError, dumps, fields_in, parse
from activegraph_cli.log import marks
from activegraph_cli.log.draft import Draft, check_size
from activegraph_cli.log.model import MCP_API, RESPONSES, api_of
from activegraph_cli.log.packing import escaped
from activegraph_cli.log.spool import Spool
from activegraph_cli.resume.command_line import command_line
from activegraph_cli.resume.outcome import UNKNOWN, outcome_of
from activegraph_cli.resume.tries import is_running, response_to
from activegraph_cli.write.run_writer import RunWriter

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session


def unsettled(session: Session, run: Run, seq: int, name: str) -> HeldError:
    """The error with which `call --once` stops."""
    line = command_line(session, "settle", run, str(seq))
    return HeldError(
        f"{name} (seq {seq}) was started and its outcome is unknown, so --once does not start it again",
        hint=f"if it took effect, `{line} --answer TEXT` records TEXT as its output; "
        f"if it did not, `{line} --retry` allows another try",
    )


def settle(session: Session, run: Run, seq: int, answer: str | None) -> dict[str, object]:
    """Write the response that the call did not get. Without an answer it is a failure, so the call may run again."""
    log = session.log
    head = log.events.head(run)
    request = log.events.at(run, seq) if seq <= head else None
    if request is None or request.type != "tool.requested":
        raise InvalidError(f"seq {seq} of run {run.id} is not the request of a `call`")
    if is_running(log, run, seq):
        raise BusyError(f"the call at seq {seq} is still running", hint="a resume waits for it")
    if (response := response_to(log, run, seq)) and outcome_of(response.payload) != UNKNOWN:
        raise InvalidError(f"the outcome of the call at seq {seq} is known: it is at seq {response.seq}")
    name = fields_in(request.payload).get("name")
    if answer is None:
        fields: dict[str, object] = {"exit": 1, "error": "its outcome was unknown, and another try was allowed"}
    else:
        check_size(answer, "the answer", session.settings.max_payload, "AG_MAX_PAYLOAD sets the limit")
        fields = {"exit": 0} | _as_output(api_of(request.payload), answer)
    payload, ctx = session.settings.redacted(dumps({"name": name} | fields)), marks.added(None, {marks.SETTLED: True})
    draft = Draft(
        "tool.responded",
        escaped(payload) if api_of(request.payload) else payload,
        request.actor,
        seq,
        ctx,
        label=str(name),
    )
    receipt = RunWriter(session, run).write_unjudged(Spool(session.folder, [draft]), premises=[(head, RESPONSES)])
    return {"run": run.id, "seq": receipt.seq, "call": seq, "settled": "retry" if answer is None else "answer"}


def _as_output(api: str, answer: str) -> dict[str, object]:
    """The answer as its door records one. That of a function is JSON if it reads as JSON, and else a string."""
    if not api:
        return {"stdout": answer}
    if api == MCP_API:
        return {"result": {"content": [{"type": "text", "text": answer}], "resultType": "complete"}}
    try:
        return {"result": parse(answer)}
    except JsonError:
        return {"result": answer}
