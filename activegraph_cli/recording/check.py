"""`check`: one recording against today's code, and recording it again."""

from __future__ import annotations

import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from activegraph_cli.errors import Error
from activegraph_cli.jsontext.paths import parse_path
from activegraph_cli.log.model import CHAIN_START, RESPONSES
from activegraph_cli.recording.compare import Comparison
from activegraph_cli.recording.export import recording_of
from activegraph_cli.recording.lines import Lines, chained
from activegraph_cli.recording.load import read_runs
from activegraph_cli.recording.replay import Replay
from activegraph_cli.recording.story import Story
from activegraph_cli.runtime import outfile
from activegraph_cli.runtime.session import Session

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.recording.compare import Divergence

_OUTER_ONLY = ("AG_RUN", "AG_EXEC", "AG_FIRING", "AG_LIMIT_DEFAULT")


@dataclass
class Verdict:
    """`error` is set if the file could not be checked or updated. Event N is on line `first_line` + N - 1."""

    file: str
    events: int = 0
    first_line: int = 2
    divergences: list[Divergence] = field(default_factory=list)
    updated: bool = False
    error: Error | None = None
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return not self.error and (self.updated or not self.divergences)

    def described(self) -> dict[str, object]:
        described: dict[str, object] = {"file": self.file, "ok": self.ok, "events": self.events}
        if self.divergences:
            first = self.divergences[0]
            described |= {
                "differences": len(self.divergences),
                "divergence": first.described() | {"line": self.line_of(first)},
            }
        return (
            described
            | ({"updated": True} if self.updated else {})
            | ({"error": self.error.described()} if self.error else {})
        )

    def line_of(self, divergence: Divergence) -> int:
        return self.first_line + divergence.seq - 1


def check(session: Session, file: str, script: list[str], ignore: list[str], update: bool) -> Verdict:
    verdict, started = Verdict(file), time.monotonic()
    variables = {name: value for name, value in session.variables.items() if name not in _OUTER_ONLY}
    # A path may start at the payload, or at the event.
    paths = [*ignore, *(text.split("payload", 1)[1] for text in ignore if parse_path(text)[:-1][:1] == ("payload",))]
    try:
        with (
            tempfile.TemporaryDirectory(prefix="active-graph-check-", ignore_cleanup_errors=True) as folder,
            closing(Session(variables | {"AG_SYNC": "normal", "AG_DIR": folder}, session.caller)) as scratch,
        ):
            for row in session.log.behaviors.rows():
                scratch.store(create=True).behaviors.put(row)
            _check_in(scratch, verdict, script, paths, update and outfile.checked(file, session.folder))
    except Error as error:
        verdict.error = error
    verdict.seconds = time.monotonic() - started
    return verdict


def _check_in(scratch: Session, verdict: Verdict, script: list[str], paths: list[str], update: str | bool) -> None:
    (source,) = read_runs(scratch, verdict.file, only_recordings=True)
    recorded, verdict.events = source.store()
    verdict.first_line = source.first_line
    story = Story(scratch.log, recorded)
    replay = Replay(scratch, recorded, story)
    replay.make(script, paths, live=bool(update))
    replayed = Story(scratch.log, replay.run)
    comparison = Comparison(story, replayed, [parse_path(text) for text in paths], replay.fed)
    verdict.divergences = comparison.divergences(replay.in_order)
    if replay.script_status and not verdict.divergences:
        scratch.warn(f"{verdict.file}: the script exited {replay.script_status}, after all that is recorded")
    if isinstance(update, str) and verdict.divergences:
        if replay.script_status:
            raise Error(f"{verdict.file} is not updated: the script exited {replay.script_status}")
        is_chained = bool(story.all and story.all[-1].event.chain)
        events = _merged(story, replayed, comparison, is_chained)
        outfile.write(update, recording_of(scratch, recorded, events))
        verdict.updated = True


def _merged(recorded: Story, replayed: Story, comparison: Comparison, is_chained: bool) -> Iterator[Stored]:
    """The replay's events, each with what does not count taken from its twin, so that their lines are the same."""
    lines = Lines()
    hashes: dict[int | None, bytes | None] = {}
    for new, _ in replayed.all:
        twin = recorded.all[0] if new.seq == 1 and recorded.all else comparison.twins.get(new.seq)
        old = twin.event if twin and twin.event.type == new.type else new
        # The runtime's payloads hold seqs, and others may hold ids that have moved.
        content = new if comparison.renamed or new.type.startswith(("behavior.", "frame.")) else old
        event = lines.usual(new.type, new.actor, new.caused_by, old.ts_ms, content.idem, old.ctx, content.payload)
        hashes[event.seq] = event.hash
        if event.type in RESPONSES:
            event = event._replace(req_hash=hashes.get(event.caused_by) or new.req_hash)
        if is_chained and event.seq == 1:
            event = event._replace(chain=chained(CHAIN_START, event))
        lines.note(event)
        yield event
