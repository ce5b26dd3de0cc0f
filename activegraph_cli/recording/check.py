"""`check`: one recording against today's code, and recording it again."""

from __future__ import annotations

import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from activegraph_cli.errors import Error
from activegraph_cli.jsontext import fields_in, whole_in
from activegraph_cli.jsontext.paths import parse_path
from activegraph_cli.log import marks
from activegraph_cli.log.model import CHAIN_START, RESPONSES
from activegraph_cli.recording.compare import Comparison, Divergence
from activegraph_cli.recording.effective_run import EffectiveRun
from activegraph_cli.recording.export import recording_of
from activegraph_cli.recording.lines import Lines, chained
from activegraph_cli.recording.load import read_runs
from activegraph_cli.recording.packs import TodaysPacks, changed_packs
from activegraph_cli.recording.rerun import Rerun
from activegraph_cli.resume.history import marks_of
from activegraph_cli.session import Session
from activegraph_cli.userfiles.write import checked_path, write_lines
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.packformat.model import Pack

_OUTER_ONLY = ("AG_URL", "AG_RUN", "AG_LIMIT_DEFAULT")
_STOPS = {"budget.exhausted": 6, "patch.proposed": 8}


@dataclass
class Verdict:
    """The result of checking one file.

    `error` is set if it could not be checked or updated. Event N is on line `first_line` + N - 1.
    """

    file: str
    events: int = 0
    first_line: int = 2
    divergences: list[Divergence] = field(default_factory=list)
    packs: list[dict[str, object]] = field(default_factory=list)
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
            | ({"packs": self.packs} if self.packs else {})
            | ({"updated": True} if self.updated else {})
            | ({"error": self.error.described()} if self.error else {})
        )

    def line_of(self, divergence: Divergence) -> int:
        return self.first_line + divergence.seq - 1


def check(
    session: Session, file: str, script: list[str], ignore: list[str], update: bool, packs: list[Pack]
) -> Verdict:
    verdict, started = Verdict(file), time.monotonic()
    variables = {name: value for name, value in session.variables.items() if name not in _OUTER_ONLY}
    variables |= Scope(session).for_other_store()
    variables["AG_STAND_INS"] = " ".join(pack.hash for pack in packs)
    # A path may start at the payload, or at the event.
    paths = [*ignore, *(text.split("payload", 1)[1] for text in ignore if parse_path(text)[:-1][:1] == ("payload",))]
    try:
        with (
            tempfile.TemporaryDirectory(prefix="active-graph-check-", ignore_cleanup_errors=True) as folder,
            closing(Session(variables | {"AG_SYNC": "normal", "AG_DIR": folder}, session.caller)) as scratch,
        ):
            for row in session.log.behaviors.rows():
                scratch.open_log(create=True).behaviors.put(row, session.log.behaviors.trusts(row))
            _check_in(
                scratch,
                verdict,
                script,
                paths,
                TodaysPacks(session, scratch, packs),
                update and checked_path(file, session.folder),
            )
    except Error as error:
        verdict.error = error
    verdict.seconds = time.monotonic() - started
    return verdict


def _check_in(
    scratch: Session, verdict: Verdict, script: list[str], paths: list[str], packs: TodaysPacks, update: str | bool
) -> None:
    (source,) = read_runs(scratch, verdict.file, only_recordings=True)
    recorded, verdict.events = source.store()
    verdict.first_line = source.first_line
    effective = EffectiveRun(scratch.log, recorded)
    rerun = Rerun(scratch, recorded, effective, source.run_id, packs)
    rerun.make(script, paths, live=bool(update))
    replayed = EffectiveRun(scratch.log, rerun.run)
    replayed.steps = [step for step in replayed.steps if step.event.seq not in packs.added_seqs]
    verdict.packs = changed_packs(effective, replayed)
    comparison = Comparison(effective, replayed, [parse_path(text) for text in paths], rerun)
    verdict.divergences = comparison.divergences()
    if (status := rerun.script_status) and not verdict.divergences and not _fails_with(effective, status):
        verdict.divergences = [Divergence(max(verdict.events, 1), "failed", replayed.all[-1], "exit", 0, status)]
    if isinstance(update, str) and (verdict.divergences or verdict.packs):
        if rerun.script_status:
            raise Error(f"{verdict.file} is not updated: the script exited {rerun.script_status}")
        is_chained = bool(effective.all and effective.all[-1].event.chain)
        events = _merged(effective, replayed, comparison, is_chained, bool(script))
        write_lines(update, recording_of(scratch, recorded, events, [rerun.run.id]))
        verdict.updated = True


def _fails_with(effective: EffectiveRun, status: int) -> bool:
    """Whether the recording ends in failure: it says so, or it stops at a step that gave this status."""
    if effective.ending:
        return fields_in(effective.ending.payload).get("status") == "failed"
    last = effective.steps[-1].event if effective.steps else None
    if last and last.type in _STOPS:
        return status == _STOPS[last.type]
    return last is not None and last.type in RESPONSES and whole_in(fields_in(last.payload), "exit") == status


def _merged(
    recorded: EffectiveRun, replayed: EffectiveRun, comparison: Comparison, is_chained: bool, by_script: bool
) -> Iterator[Stored]:
    """The replay's events, each with what does not count taken from its twin, so that their lines are the same."""
    lines = Lines()
    hashes: dict[int | None, bytes | None] = {}
    seqs = {twin.event.seq: seq for seq, twin in comparison.twins.items()}
    for new, _ in replayed.all:
        twin = recorded.all[0] if new.seq == 1 and recorded.all else comparison.twins.get(new.seq)
        old = twin.event if twin and _place_of(twin.event) == _place_of(new) else new
        # A script has made it in one attempt.
        ctx = new.ctx if old is new or (by_script and new.type == "run.ended") else _renumbered(old, seqs)
        # The runtime's payloads hold seqs, and others may hold ids that have moved.
        content = new if comparison.renamed or new.type.startswith(("behavior.", "frame.", "pack.")) else old
        event = lines.usual(new.type, new.actor, new.caused_by, old.ts_ms, content.idem, ctx, content.payload)
        hashes[event.seq] = event.hash
        if event.type in RESPONSES:
            event = event._replace(req_hash=hashes.get(event.caused_by) or new.req_hash)
        if is_chained and event.seq == 1:
            event = event._replace(chain=chained(CHAIN_START, event))
        lines.note(event)
        yield event


def _place_of(event: Stored) -> tuple[str, object]:
    return event.type, marks_of(event).word(marks.IN_CALL)


def _renumbered(event: Stored, seqs: dict[int, int]) -> str | None:
    """Its ctx, with today's seqs in the runtime's marks."""
    found = marks_of(event)
    if event.ctx and (renewed := found.number(marks.RENEWS)):
        return marks.replaced(event.ctx, marks.RENEWS, seqs.get(renewed))
    if event.ctx and (unreached := found.numbers(marks.UNREACHED)):
        return marks.replaced(event.ctx, marks.UNREACHED, [seqs[seq] for seq in unreached if seq in seqs])
    return event.ctx
