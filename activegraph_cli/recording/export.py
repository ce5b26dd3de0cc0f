"""Writing a recording: a header, the behaviours, the events, and a closing record that vouches for them all."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import dumps
from activegraph_cli.log.digest import Digest, stored_events
from activegraph_cli.reactor.behavior import Behavior
from activegraph_cli.recording.lines import Lines
from activegraph_cli.redaction import first_named

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

FORMAT, VERSION = "active-graph recording", 1


def export(session: Session, run: Run) -> Iterator[str]:
    return recording_of(session, run, stored_events(session.log, run), [part.run_id for part in run.slices])


def recording_of(session: Session, labelled: Run, events: Iterable[Stored], run_ids: list[str]) -> Iterator[str]:
    """Yield the lines of a recording of these events, with the goal and tags of the run `labelled`.

    The last of `run_ids` that an event mentions is noted, so that a check can give its own run that id.
    """
    settings, (goal, tags) = session.settings, session.log.runs.labels(labelled)
    head = [{"format": FORMAT, "version": VERSION, "goal": goal, "tags": tags}]
    head += [Behavior(row).described() for row in session.log.behaviors.rows()]
    preamble = [settings.redacted(dumps(record)) for record in head]
    yield from preamble
    lines, digest, secrets = Lines(), Digest(), settings.secrets
    mentioned = None
    for event in events:
        if found := [run_id for run_id in run_ids if run_id in event.payload]:
            mentioned, run_ids = found[-1], run_ids[run_ids.index(found[-1]) + 1 :]
        text = lines.text_of(event)
        if secrets and (name := first_named(text, secrets)):
            session.warn(f"seq {event.seq} holds the value of {name}, which was no secret when it was stored")
            secrets = {}
        digest.add(event)
        yield text
    yield dumps(closing_record(preamble, digest, mentioned))


def closing_record(preamble: list[str], digest: Digest, run_id: str | None) -> dict[str, object]:
    count, value = digest.count, digest.value.hex()
    header = sha3("\n".join([*preamble, run_id] if run_id else preamble).encode()).hex()
    return {"count": count, "digest": f"{count}:{value}", "header": header} | ({"run": run_id} if run_id else {})
