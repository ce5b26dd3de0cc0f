"""What the command of a recorded call has read, even if it was killed before its response could say so."""

from __future__ import annotations

from activegraph_cli.errors import Error
from activegraph_cli.log.calls import COMMAND, Request
from activegraph_cli.log.model import RESPONSES
from activegraph_cli.log.tries import latest_response
from activegraph_cli.steps.inherited_input import read_for, with_input

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.inherited_input import Read


def note_input(session: Session, run: Run, seq: int, read: Read) -> None:
    """Keep what the running call at `seq` has read so far. The notes of calls that have a response are dropped."""
    from contextlib import suppress

    from activegraph_cli.steps.notes import changing_notes

    log = session.log
    # An error here would cut the input short, and the command would take that for its end.
    with suppress(Error), changing_notes(session, run) as notes:
        notes.inputs = {at: text for at, text in notes.inputs.items() if not latest_response(log, run, int(at))}
        notes.inputs[str(seq)] = read


def input_of(log: Log, run: Run, event: Event) -> Read:
    """What a call read, as far as that is known. The event is its response or its request."""
    if response := event if event.type in RESPONSES else latest_response(log, run, event.seq):
        return read_for(response.payload)
    return noted_inputs(log, run).get(event.seq, {})


def noted_inputs(log: Log, run: Run) -> dict[int, Read]:
    """What has been noted of the run's own calls and of those that it inherits, by seq."""
    if not any(log.runs.notes(part.rid) for part in run.slices):
        return {}
    from activegraph_cli.steps.notes import inputs_in_lineage  # which takes a lone call long to import

    return inputs_in_lineage(log, run)


def with_known_input(session: Session, run: Run, asked: Event) -> Request:
    """A recorded request with what its command read, for a message."""
    request = Request(asked.payload, session.values(run))
    return with_input(request, input_of(session.log, run, asked)) if request.kind is COMMAND else request
