"""`propose`: asking for a change to be held, by writing its events after a `patch.proposed` with only a reason."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.jsontext import dumps
from activegraph_cli.log.draft import Draft, draft_from_text
from activegraph_cli.log.model import PROPOSED
from activegraph_cli.log.spool import Spool
from activegraph_cli.write.ingest import Ingest
from activegraph_cli.write.run_writer import RunWriter

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session


def propose(
    session: Session, run: Run, reason: str, actor: str | None, event: tuple[str, str, str | None] | None
) -> bool:
    """Ask for events to be held. If they are, this raises HeldError, as any held write does.

    It returns True if the events are in the log already, and False inside a body, where they wait in the outbox.
    `event` is a type, a payload and an idem key. Without it, batch lines are read from the caller's input.
    """
    request = Draft(PROPOSED, session.settings.redacted(dumps({"reason": reason})))
    if event:
        draft = draft_from_text(session.settings, event[0], event[1], actor, idem=event[2])
        return RunWriter(session, run).write_for_caller(Spool(session.folder, [request, draft])) is not None
    ingest = Ingest(session, run, stream=False, first=[request])
    ingest.reader.default_actor = actor
    ingest.run()
    return not ingest.deferred
