"""Writing a recording: a header, the behaviours, the events, and a closing record that vouches for them all."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import dumps
from activegraph_cli.log.digest import Digest, stored_events
from activegraph_cli.recording.lines import Lines
from activegraph_cli.redaction import first_named
from activegraph_cli.runtime.behavior import Behavior

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.runtime.session import Session

FORMAT, VERSION = "active-graph recording", 1


def export(session: Session, run: Run) -> Iterator[str]:
    return recording_of(session, run, stored_events(session.log, run))


def recording_of(session: Session, labelled: Run, events: Iterable[Stored]) -> Iterator[str]:
    settings, (goal, tags) = session.settings, session.log.runs.labels(labelled)
    head = [{"format": FORMAT, "version": VERSION, "goal": goal, "tags": tags}]
    head += [Behavior(row).described() for row in session.log.behaviors.rows()]
    preamble = [settings.redacted(dumps(record)) for record in head]
    yield from preamble
    lines, digest, secrets = Lines(), Digest(), settings.secrets
    for event in events:
        text = lines.text_of(event)
        if secrets and (name := first_named(text, secrets)):
            session.warn(f"seq {event.seq} holds the value of {name}, which was no secret when it was stored")
            secrets = {}
        digest.add(event)
        yield text
    yield dumps(closing_record(preamble, digest))


def closing_record(preamble: list[str], digest: Digest) -> dict[str, object]:
    count, value = digest.count, digest.value.hex()
    return {"count": count, "digest": f"{count}:{value}", "header": sha3("\n".join(preamble).encode()).hex()}
