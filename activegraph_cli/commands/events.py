"""The commands that read events: `events` and `wait`."""

from __future__ import annotations

from itertools import islice

from activegraph_cli.commands.declare import EVERY_DOOR, LOCAL, PAUSE, WITH_RPC, Param, command, number, run_option
from activegraph_cli.jsontext import Raw, dumps
from activegraph_cli.log import validate
from activegraph_cli.log.follow import watch
from activegraph_cli.log.model import END, Event
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session
    from activegraph_cli.steps.attempt import Attempt

_MAX_EVENTS_PER_WAIT = 100
_SINCE = number("--since SEQ", "Only events after this seq.", default=0, field="since_seq")


@command(
    "events",
    run_option(),
    Param("--type TYPE", "Only events of this type.", validate.event_type),
    Param("--actor ACTOR", "Only events by this actor.", validate.actor),
    _SINCE,
    number("--until SEQ", "Only events up to and including this seq.", default=END, field="until_seq"),
    number("--limit N", "At most this many. The default is AG_LIMIT_DEFAULT, or all.", 1, setting="limit_default"),
    Param("--follow", "Keep printing new events until the run ends.", doors=LOCAL),
    example="events --run $R --type object.created --since 1",
    reads_store=True,
    doors=EVERY_DOOR,
    lists="events",
)
def events(
    session: Session,
    run: str,
    type: str | None,
    actor: str | None,
    since: int,
    until: int,
    limit: int | None,
    follow: bool,
) -> Result:
    """Print a run's events in order, those that it inherits included."""
    log, types = session.log, (type,) if type else None
    if follow:
        watched = log.runs.get(run)
        return _followed(
            watch(log, watched, since, until, types, actor), limit or END, Scope(session).attempt_on(watched)
        )
    return map(Event.json, islice(log.events.read(Scope(session).visible_run(run), since, until, types, actor), limit))


def _followed(arriving: Iterable[Event | None], most: int, attempt: Attempt | None) -> Iterator[str]:
    for event in arriving:
        if attempt and not event:
            attempt.note_waiting()
        yield event.json() if event else PAUSE
        most -= event is not None
        if not most:
            return


def _type_list(text: str) -> list[str] | None:
    return [validate.event_type(name.strip(), "types") for name in text.split(",") if name.strip()] or None


@command(
    "wait",
    run_option(),
    Param("--types A,B", "Only events of these types.", _type_list, kind="names"),
    _SINCE,
    number(
        "--timeout MS",
        "Give up after this long, from 0 to 60000. The default is 30000.",
        0,
        60000,
        default=30000,
        field="timeout_ms",
    ),
    example="wait --run $R --types object.created,object.updated --since 1 --timeout 5000",
    reads_store=True,
    doors=WITH_RPC,
    lists="events",
)
def wait(session: Session, run: str, types: list[str] | None, since: int, timeout: int) -> Result:
    """Wait for an event, then print up to 100.

    If the time runs out it prints nothing, and exits 0.
    """
    log = session.log
    watched, horizon = log.runs.get(run), Scope(session).visible_run(run).horizon
    attempt = Scope(session).attempt_on(watched)
    # An ended run waits too: a loop round `wait` would otherwise spin.
    for _ in log.pauses(timeout / 1000):
        head = log.events.head(watched)
        if found := list(islice(log.events.read(watched, since, head, types), _MAX_EVENTS_PER_WAIT)):
            if found[-1].seq > horizon:  # a resumed script gets what had come by this step, or else the next one
                found = [event for event in found if event.seq <= horizon] or found[:1]
            return [dumps({"seq": e.seq, "type": e.type, "actor": e.actor, "payload": Raw(e.payload)}) for e in found]
        if attempt:
            attempt.note_waiting()
        if session.caller.has_given_up():
            break
        since = max(since, head)
    return []
