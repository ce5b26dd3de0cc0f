"""The two modes of `replay`: listing the requests that the log can answer, and comparing a stream with the log."""

from __future__ import annotations

from itertools import islice

from activegraph_cli.errors import DivergedError, InvalidError, shortened
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import MAX_DEPTH, Raw, dumps, extract, parse
from activegraph_cli.jsontext.compare import MISSING, differences
from activegraph_cli.jsontext.stream import ValueStream
from activegraph_cli.log import validate
from activegraph_cli.log.batch import envelope_of
from activegraph_cli.log.model import REQUESTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.jsontext.decode import Read
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Event, Run

# The runtime's own events wrap users' data, so a stream may be deeper than a batch.
_MAX_STREAM_DEPTH = MAX_DEPTH + 8
_REQUESTS_PER_PAGE = 1000


def plan(log: Log, run: Run) -> Iterator[str]:
    requests = map(_without_payload, log.events.read(run, types=REQUESTS))
    while page := list(islice(requests, _REQUESTS_PER_PAGE)):
        answers = log.events.responses_to(run, page)
        for request in page:
            seq = answers.get(request.seq)
            yield dumps(
                {
                    "seq": request.seq,
                    "type": request.type,
                    "request_hash": request.hash,
                    "cache": "hit" if seq else "miss",
                    "response_seq": seq,
                    "response": Raw(log.events.at(run, seq).payload) if seq else None,
                }
            )


def _without_payload(request: Event) -> Event:
    request.payload = ""  # a page of them could take gigabytes
    return request


def compare(log: Log, run: Run, read: Read, max_chars: int, progress: Callable[[int, int], None]) -> int:
    """The number of events, if the stream repeats the lineage. Raises DivergedError if it does not."""
    head = log.events.head(run)
    recorded = log.events.read(run, until=head)
    stream = ValueStream(read, max_chars, _MAX_STREAM_DEPTH)

    def next_recorded() -> Event | None:
        # A recorded event may be past today's limit, and escapes can make its copy six times as long.
        event = next(recorded, None)
        stream.max_chars = max_chars + (6 * len(event.payload) if event else 0)
        return event

    count, event = 0, next_recorded()
    for (line, value, _), (payload,) in _with_payloads(stream):
        try:
            fields = envelope_of(value)
            type = validate.text(fields.get("type"), "type")
        except InvalidError as error:
            raise error.on_line(line) from None
        count += 1
        if event is None:
            raise _diverged(count, "stream longer than recorded log")
        if type != event.type or payload != event.payload:
            _compare_values(event, type, fields["payload"], payload)
        progress(count, head)
        event = next_recorded()
    if count < head:
        raise _diverged(count + 1, f"stream shorter than recorded log ({count} < {head})")
    return count


def _with_payloads(stream: ValueStream) -> Iterator[tuple[tuple[int, object, str], tuple[str]]]:
    for page in stream:
        yield from zip(page, extract([text for _, _, text in page], "$.payload"), strict=True)


def _compare_values(event: Event, type: str, value: object, payload: str) -> None:
    found = ("type", event.type, type) if type != event.type else next(differences(parse(event.payload), value), None)
    if found is None:
        return
    path, expected, got = found
    details = {
        "expected_type": event.type,
        "got_type": type,
        "expected_hash": sha3(event.payload.encode()),
        "got_hash": sha3(payload.encode()),
        "path": path,
        "expected": None if expected is MISSING else expected,
        "got": None if got is MISSING else got,
    }
    if expected is MISSING or got is MISSING:
        details["missing"] = "expected" if expected is MISSING else "got"
    raise _diverged(event.seq, f"{path} should be {_brief(expected)}, and is {_brief(got)}", details)


def _brief(value: object) -> str:
    return "absent" if value is MISSING else shortened(dumps(value), 80)


def _diverged(seq: int, reason: str, details: dict[str, object] | None = None) -> DivergedError:
    divergence = {"seq": seq, **(details or {"reason": reason})}
    return DivergedError(f"replay diverged at seq {seq}: {reason}", result={"ok": False, "divergence": divergence})
