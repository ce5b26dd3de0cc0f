"""`check`: one file against today's code, and recording it again."""

from __future__ import annotations

import shlex
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from activegraph_cli.check import stdout
from activegraph_cli.check.confined import confinement_for, refused_connections
from activegraph_cli.check.divergence import Divergence
from activegraph_cli.check.packs import TodaysPacks
from activegraph_cli.check.run import CheckOptions, Findings, RunCheck, pieces_of, write_setup
from activegraph_cli.db.scratch import folder as scratch_folder
from activegraph_cli.errors import Error, HeldError, InvalidError, shortened
from activegraph_cli.gateway.upstreams import without_gateway
from activegraph_cli.jsontext import Raw
from activegraph_cli.log.calls import Request, label_of
from activegraph_cli.loops import TOOL_RESULTS
from activegraph_cli.process.script import watching
from activegraph_cli.recording.load import read_runs
from activegraph_cli.session import Session
from activegraph_cli.steps.offline import is_named, is_tool, live_only
from activegraph_cli.userfiles.write import checked_path, write_bytes
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.packformat.model import Pack

_OUTER_ONLY = ("AG_URL", "AG_RUN", "AG_LIMIT_DEFAULT")
_MAX_NAMED_CALLS = 10
# A check holds two runs in memory, so it leaves the caching of their files to the system.
_SCRATCH_CACHE_KB = "4096"


@dataclass
class Verdict:
    """The result of checking one file. `error` is set if it could not be checked or updated."""

    file: str
    events: int = 0
    divergences: list[Divergence] = field(default_factory=list)
    packs: list[dict[str, object]] = field(default_factory=list)
    updated: bool = False
    # The addresses that the agent was kept from. They make no difference by themselves, since SDKs send telemetry.
    refused: list[str] = field(default_factory=list)
    # With --dry-run, the first requests that an update would make.
    would_call: list[str] | None = None
    error: Error | None = None
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return not self.error and (self.updated or self.would_call is not None or not self.divergences)

    def described(self) -> dict[str, object]:
        described: dict[str, object] = {"file": self.file, "ok": self.ok, "events": self.events}
        if self.divergences:
            described |= {"differences": len(self.divergences), "divergence": self.divergences[0].described()}
        return (
            described
            | ({"packs": self.packs} if self.packs else {})
            | ({"refused": self.refused} if self.refused else {})
            | ({"updated": True} if self.updated else {})
            | ({"would_call": [*map(Raw, self.would_call)]} if self.would_call is not None else {})
            | ({"error": self.error.described()} if self.error else {})
        )


class _CheckTimedOut(BaseException):
    """Raised into whatever a check is doing, to end it."""


def check(session: Session, file: str, script: list[str], options: CheckOptions, packs: list[Pack]) -> Verdict:
    verdict, started = Verdict(file), time.monotonic()
    try:
        with scratch_session(session, options, packs) as scratch:
            _FileCheck(session, scratch, verdict, options, TodaysPacks(session, scratch, packs)).make(script)
    except Error as error:
        verdict.error = error
    verdict.seconds = time.monotonic() - started
    return verdict


@contextmanager
def scratch_session(session: Session, options: CheckOptions, packs: list[Pack]) -> Iterator[Session]:
    """A session on a store that is thrown away, which has the behaviours of the caller's."""
    variables = {name: value for name, value in session.variables.items() if name not in _OUTER_ONLY}
    variables = without_gateway(variables)
    variables |= Scope(session).for_other_store() | {"AG_SYNC": "normal", "AG_LIVE_ONLY": ""}
    if options.is_live:
        variables["AG_LIVE_ONLY"] = live_only(options.only)
    variables.setdefault("AG_CACHE_KB", _SCRATCH_CACHE_KB)
    variables["AG_STAND_INS"] = " ".join(pack.hash for pack in packs)
    with (
        scratch_folder() as folder,
        closing(Session(variables | {"AG_DIR": folder}, session.caller)) as scratch,
    ):
        for row in session.log.behaviors.rows():
            scratch.open_log(create=True).behaviors.put(row, session.log.behaviors.trusts(row))
        yield scratch


class _FileCheck:
    """The check of one file, which fills its verdict, and writes the file again if it is to be updated."""

    def __init__(
        self, session: Session, scratch: Session, verdict: Verdict, options: CheckOptions, packs: TodaysPacks
    ) -> None:
        self._session = session
        self._scratch = scratch
        self._verdict = verdict
        self._options = options
        self._packs = packs
        self._deadline = time.monotonic() + (options.timeout_s or float("inf"))
        self._run_check: RunCheck | None = None
        self._is_outdated = False
        self._hint_on_failure: str | None = None

    def make(self, script: list[str]) -> None:
        verdict, options = self._verdict, self._options
        named = (verdict.file, options.stdout) if options.is_live else ()
        targets = [name and checked_path(name, self._session.folder) for name in named]
        try:
            with watching(self._require_time):
                findings = self._check(script)
        except _CheckTimedOut:
            message = f"the check was not over after {options.timeout_s:g} s (--timeout)"
            if options.is_live:
                raise Error(f"{verdict.file} is not updated: {message}") from None
            verdict.divergences = [Divergence(max(verdict.events, 1), "failed", "run.ended", error=message)]
            return
        if options.is_dry_run:
            verdict.would_call = findings.missed[:_MAX_NAMED_CALLS]
            for request in verdict.would_call:
                self._session.warn(
                    f"{verdict.file}: an update would call {label_of(request)}: {shortened(request, 300)}"
                )
        elif options.is_live and (verdict.divergences or verdict.packs or findings.is_outdated or self._is_outdated):
            self._update(findings, *targets)
        elif not verdict.divergences:
            self._warn_if_hollow(findings)

    def _check(self, script: list[str]) -> Findings:
        session, scratch, verdict, options = self._session, self._scratch, self._verdict, self._options
        may_be_new = options.is_live or options.is_dry_run
        expected = stdout.expected_output(session, options.stdout, may_be_new) if options.stdout else None
        (source,) = read_runs(scratch, verdict.file, only_recordings=True)
        recorded, verdict.events = source.store(with_tags=False)
        self._is_outdated = not set(options.masks) <= set(source.notes.masks)
        self._is_outdated |= bool(options.stdout) and expected is None
        self._is_outdated |= TOOL_RESULTS in options.ignored and TOOL_RESULTS not in source.notes.ignored
        with confinement_for(scratch, options) as confinement:
            if confinement.lacks_passes:
                self._hint_on_failure = "on this machine, only calls through the gateway get out without --network"
            setup = write_setup(scratch, source, options, confinement.root)
            run_check = RunCheck(scratch, recorded, setup, self._packs, [], options.upstreams, confinement=confinement)
            self._run_check, run_check.expected.given = run_check, expected
            try:
                findings = run_check.make(script, {})
            finally:
                self._note_refused(confinement.take_refused())
        if not (run_check.has_run_code or findings.divergences):
            raise InvalidError(
                f"{verdict.file}: no code ran, since no script was given and no behaviour fired",
                hint="give the agent's command after --",
            )
        verdict.divergences, verdict.packs = findings.divergences, run_check.changed_packs
        return findings

    def _note_refused(self, addresses: list[str]) -> None:
        self._verdict.refused = addresses
        if addresses:
            self._session.warn(
                f"{self._verdict.file}: {refused_connections(addresses)}; "
                "make it a step, with `active-graph call` or @step, or give --network"
            )

    def _require_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise _CheckTimedOut

    def _update(self, findings: Findings, path: str | None, stdout_path: str | None) -> None:
        name = self._verdict.file
        if findings.missed:
            raise self._not_allowed(Request(findings.missed[0]))
        if findings.status:
            message = f"{name} is not updated: the script exited {findings.status}"
            if findings.status == HeldError.status:
                message += ", as a step needs an approval that the recording does not have"
            raise Error(message, hint=self._hint_on_failure)
        if findings.refusal:
            raise Error(f"{name} is not updated: {findings.refusal}")
        assert path
        write_bytes(path, pieces_of(findings.lines_path))
        if stdout_path and self._run_check and (output := self._run_check.output):
            write_bytes(stdout_path, [stdout.as_text(output.pieces()).encode()])
        self._verdict.updated = True

    def _not_allowed(self, request: Request) -> Error:
        name, tool, shown = self._verdict.file, request.label, shortened(request.text, 300)
        if is_tool(request) and not is_named(self._scratch.settings, tool):
            hint = f"to really call it, give --only {shlex.quote(tool)}"
            return Error(f"{name} is not updated: it would call the tool {tool}: {shown}", hint=hint)
        return Error(f"{name} is not updated: it may not make the call {shown}", hint=self._hint_on_failure)

    def _warn_if_hollow(self, findings: Findings) -> None:
        assert self._run_check
        has_printed = self._run_check.output and any(self._run_check.output.pieces())
        if self._run_check.expected.is_lacking and has_printed:
            self._session.warn(
                f"{self._verdict.file}: what the script printed is not compared, since the recording lacks it, "
                "as when `exec` prints to a terminal or skips turns; `check --update` adds it"
            )
        elif not (findings.compared or has_printed):
            self._session.warn(f"{self._verdict.file}: no step was compared, since neither run has any of its own")
