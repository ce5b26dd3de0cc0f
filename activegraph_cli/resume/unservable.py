"""Warning of a response that a caller emitted as the answer to one of our calls, and that no call would be served."""

from __future__ import annotations

from itertools import islice

from activegraph_cli.jsontext import member_texts
from activegraph_cli.log import marks
from activegraph_cli.log.calls import Request, label_of
from activegraph_cli.log.model import REQUESTS, RESPONSES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.interface import Events
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.session import Session

_MAX_LOOKED_AT = 5


def warn_if_unservable(session: Session, run_id: str, receipt: Receipt) -> None:
    if not (receipt.first_seq and receipt.last_seq):
        return
    events, run = session.log.events, session.log.runs.get(run_id)
    run.horizon = receipt.first_seq - 1
    latest = {type: events.at(run, seq) for type in REQUESTS if (seq := events.last(run, (type,)))}
    if not any(map(_is_ours, latest.values())):
        return
    run.horizon = receipt.last_seq
    for response in islice(events.read(run, receipt.first_seq - 1, types=RESPONSES), _MAX_LOOKED_AT):
        cause = events.at(run, response.caused_by) if response.caused_by else None
        request = (
            cause if cause and cause.type in REQUESTS else latest.get(response.type.replace("responded", "requested"))
        )
        if request and _is_ours(request) and (fault := _fault(events, run, request, response)):
            session.warn(
                f"the response at seq {response.seq} will not be served as the answer of {label_of(request.payload)}, "
                f"since {fault}; `active-graph fork {run_id} --answer {request.seq}=TEXT` gives that call an answer"
            )


def _is_ours(request: Event) -> bool:
    return marks.CALL in marks.Marks(request.type, request.ctx)


def _fault(events: Events, run: Run, request: Event, response: Event) -> str:
    """Why the response will not be served for the request, or nothing if it will be or is not meant to be."""
    first = events.responses_to(run, [request]).get(request.seq, 0)
    is_answered = request.seq < first < response.seq
    # Outside a script, a call is served the latest answer with its hash.
    is_in_script = bool(marks.Marks(request.type, request.ctx).number(marks.CALL))
    if response.caused_by != request.seq and (is_in_script or response.req_hash != request.hash):
        before = events.at(run, response.seq - 1)
        has_own_request = before.type in REQUESTS and not _is_ours(before)
        is_meant = not is_answered or label_of(response.payload) == label_of(request.payload)
        return f"it lacks --caused-by {request.seq}" if is_meant and not has_own_request else ""
    if is_in_script and is_answered:
        return f"that call has its response at seq {first}"
    fields, needed = member_texts(response.payload), Request(request.payload).kind.answer
    has_failed = fields.get("exit", "0") != "0" or "error" in fields
    missing = [name for name in needed if not any(key.partition("_")[0] == name for key in fields)]
    return f"its payload lacks {' and '.join(missing)}" if missing and not has_failed else ""
