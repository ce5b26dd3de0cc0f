"""`exec`: a script on a run, from the top, with what it has already done served from the log."""

from __future__ import annotations

import math
import os
import shlex
import signal
import stat
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.errors import BusyError, Error, HeldError, InvalidError, NotFoundError, quoted, shortened
from activegraph_cli.gateway.upstreams import note_upstreams
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import dumps, parse
from activegraph_cli.log import marks
from activegraph_cli.log.calls import label_of
from activegraph_cli.log.model import PROPOSED, now_ms
from activegraph_cli.log.verify import require_intact
from activegraph_cli.process.capture import TIMED_OUT
from activegraph_cli.process.script import Script, watching
from activegraph_cli.resume.lost_commits import require_no_lost_commits
from activegraph_cli.resume.output import NOT_KEPT, ScriptOutput
from activegraph_cli.resume.run_names import run_of_key, tag_of
from activegraph_cli.resume.script import run_script, upstreams_of, variables_for
from activegraph_cli.steps.answers import call_name
from activegraph_cli.steps.hints import command_line
from activegraph_cli.steps.notes import changing_notes, notes_of
from activegraph_cli.steps.plan import resumed_script
from activegraph_cli.write import lifecycle
from activegraph_cli.write.rules import rules_of
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.attempt import Attempt
    from activegraph_cli.steps.notes import Notes
    from activegraph_cli.steps.resuming import Resuming

_MAX_NAMED_FAILURES = 5


@dataclass
class ExecOptions:
    """What `exec` was asked to do. It has `upstreams`, as `Gateway.point` takes them, if it wants a gateway."""

    argv: list[str]
    key: str | None = None
    goal: str = ""
    masks: list[str] = field(default_factory=list)
    strict: bool | None = None
    retry_failed: bool = False
    upstreams: dict[str, str] = field(default_factory=dict)
    choices: dict[str, bool] = field(default_factory=dict)
    timeout_s: float = 0
    approvals: list[str] = field(default_factory=list)


def tags_for(session: Session, key: str | None) -> str | None:
    return dumps([tag_of(session, key)]) if key else None


def child_name(session: Session, parent: Attempt, options: ExecOptions) -> str:
    """The name by which a script's `exec` of another script is the same at each attempt."""
    if options.key:
        return tag_of(session, options.key)
    digest = sha3(parent.identity.masked_text(session.settings.redacted(dumps(options.argv))).encode(errors="replace"))
    return f"{digest.hex()[:16]}:{parent.occurrence(b'child ' + digest)}"


def execute(session: Session, options: ExecOptions, run_id: str | None) -> int:
    """Make one attempt at a script, on the given run or else on that of its key or a new one. Returns its exit status.

    Within another script, a run that is not given is that script's child, and is resumed with it.
    """
    parent = Scope(session).innermost_script()
    name = run_id or (child_name(session, parent, options) if parent else "")
    if run_id:
        run = session.log.runs.get(run_id)
    else:
        run = _child_run(session, parent.run, name, options) if parent else _found_or_started(session, options)
    inherited = rules_of(session, parent.run).approvals if parent else []
    status = _attempt(session, run, options, within(session, parent, name), [*inherited, *options.approvals])
    if status is None and parent:
        parent.pass_inner_script(name_as_call(name))
        if stat.S_ISFIFO(os.fstat(1).st_mode) and not os.path.sameopenfile(1, 2):
            session.warn(f"run {run.id} has ended, so its script is not run and prints nothing; `call` serves output")
    return status or 0


def within(session: Session, parent: Attempt | None, name: str) -> dict[str, str]:
    """The variables that mark what an inner script writes to the outer run, as they do for a call's command."""
    return Scope(session).for_call(parent.run, name_as_call(name)) if parent else {}


def name_as_call(name: str) -> str:
    return call_name(sha3(name.encode()))


def _child_run(session: Session, parent: Run, name: str, options: ExecOptions) -> Run:
    known = None if options.key else notes_of(session.log, parent).children.get(name)
    run = (known and _resumable(session, known)) or _found_or_started(session, options)
    with changing_notes(session, parent) as notes:
        notes.children[name] = run.id
    return run


def _found_or_started(session: Session, options: ExecOptions) -> Run:
    log, tags = session.open_log(create=True), tags_for(session, options.key)
    if not options.key:
        return lifecycle.start_for_script(session, options.goal, None)
    with log.naming_runs():
        return run_of_key(log, tag_of(session, options.key)) or lifecycle.start_for_script(session, options.goal, tags)


def _resumable(session: Session, run_id: str) -> Run | None:
    """The run on which to resume a child that has no key, or None if it needs a new one.

    Such a child runs at each attempt, since its parent may need its output. If it is done, it runs in a fork of its
    run, in which all of its steps are served.
    """
    log = session.log
    try:
        run = log.runs.get(run_id)
    except NotFoundError:
        return None
    if (status := log.runs.status(run)) != "done":
        return run if status == "live" else None
    fork = lifecycle.fork(session, run.id, log.events.head(run) - 1, *log.runs.labels(run), close_parent=False)
    with changing_notes(session, fork) as notes:
        notes.children = notes_of(log, run).children
    return fork


def _attempt(
    session: Session, run: Run, options: ExecOptions, variables: dict[str, str], approvals: list[str]
) -> int | None:
    """Run the script once. Returns its exit status, or None if the run has ended and the script is not run."""
    scope, log = Scope(session), session.log
    if scope.attempt_on(run) or scope.outbox_on(run):
        raise InvalidError(f"this command is already part of a script or a firing on run {run.id}")
    with log.lease(run, "exec"):
        status = log.runs.status(run)
        if options.key and status == "failed" and lifecycle.reason_for_end(log, run) == lifecycle.ABANDONED:
            raise InvalidError(
                f"the run {run.id} of the key {quoted(options.key)} was abandoned, so nothing was run",
                hint=f"`active-graph fork {run.id} {log.events.head(run) - 1} --take-key` goes on from it",
            )
        if options.key and status not in ("live", "done"):
            session.warn(f"the run {run.id} of the key {quoted(options.key)} has ended as {status}, so nothing was run")
        if status == "done" or (options.key and status != "live"):
            return None
        lifecycle.require_live(session, run)
        require_intact(log, run)
        require_no_lost_commits(session, run)
        layout.remove_scratch_files(session.folder, lambda run_id: run_id == run.id, (layout.ATTEMPT_PREFIX,))
        lifecycle.require_approvals(session, run, approvals)
        name = os.urandom(6).hex()
        notes = _note_start(session, run, options)
        with resumed_script(session, run, name, notes, options.strict) as attempt:
            variables = variables_for(session, run, name) | variables
            return _Execution(session, attempt, options).make(variables, upstreams_of(notes, options.upstreams))


def starting_folders(session: Session) -> list[str]:
    """The working folder, and the shell's name for it if that leads through a link."""
    folder, spelled = session.caller.absolute("."), session.environment.get("PWD", "")
    is_same = os.path.isabs(spelled) and os.path.realpath(spelled) == folder
    return [name for name in dict.fromkeys([folder, spelled if is_same else folder]) if name.isprintable()]


def _note_start(session: Session, run: Run, options: ExecOptions) -> Notes:
    number, folders = session.log.events.head(run) + 1, starting_folders(session)
    with changing_notes(session, run) as notes:
        notes.masks = list(dict.fromkeys([*notes.masks, *options.masks]))
        notes.folders = list(dict.fromkeys([*notes.folders, *folders]))
        notes.unbroken_since = number if options.retry_failed else notes.unbroken_since or number
        notes.retried_at = number if options.retry_failed else notes.retried_at
        notes.choices |= options.choices
        if notes.is_on("gateway"):
            note_upstreams(notes, options.upstreams, session.environment)
        earlier = notes.attempts[-1]["argv"] if notes.attempts else None
        noted = {"number": number, "argv": options.argv, "folder": session.caller.absolute("."), "started_ms": now_ms()}
        limit = {"timeout_s": options.timeout_s} if options.timeout_s else {}
        notes.attempts.append(noted | limit | {"unbroken_since": notes.unbroken_since})
    argv = parse(session.settings.redacted(dumps(options.argv).encode(errors="backslashreplace").decode()))
    if options.key and earlier and notes.identity.masked(earlier) != notes.identity.masked(argv):
        session.warn(
            f"the unfinished run {run.id} of the key {quoted(options.key)} was last tried with another command, "
            f"`{shortened(shlex.join(earlier), 200)}`; if this one succeeds, it ends that run"
        )
    return notes


class _Execution:
    """One attempt of `exec`, from the start of its script to the end of the run."""

    def __init__(self, session: Session, attempt: Resuming, options: ExecOptions) -> None:
        self._session = session
        self._attempt = attempt
        self._run = attempt.run
        self._options = options
        self._noted = notes_of(session.log, attempt.run).attempts[-1:]
        self._deadline = time.monotonic() + (options.timeout_s or math.inf)

    def make(self, variables: dict[str, str], upstreams: dict[str, str]) -> int:
        session, attempt = self._session, self._attempt
        self._tell_of_failures()
        # Only a time limit needs a group of its own, which keeps a kill of our group from the script.
        script = Script(self._options.argv, bool(self._options.timeout_s), session.warn)
        script.on_signal = attempt.note_signal
        output = None if os.isatty(1) else ScriptOutput(session, 1)
        try:
            with output or nullcontext(), watching(self._end_if_it_must):
                status = run_script(
                    session, attempt, script, variables, upstreams, output.descriptor if output else None
                )
        except _OutOfTime:
            status, script.was_interrupted = TIMED_OUT, True
            script.fault = f"it was ended after {self._options.timeout_s:g} s (--timeout)"
            session.warn(f"the script timed out: {script.fault}")
        session.begin(session.environment, session.caller, session.folder)
        stop = next(iter(attempt.refusals()), None)
        status = stop.status if stop else status
        if number := attempt.signal:
            script.was_interrupted = True
            if not status and session.log.runs.status(self._run) == "live":
                session.warn(f"the script exited 0 after {signal.Signals(number).name}, so its work may not be done")
                status = 128 + number
        is_held = attempt.was_held or (status == HeldError.status and session.log.events.last(self._run, (PROPOSED,)))
        # A failure makes the next attempt run failed calls again. A script that came to no step, as when its name
        # is mistyped, has not failed in that sense.
        has_failed = bool(status) and attempt.has_taken_steps and not (stop or is_held or script.was_interrupted)
        self._note_end(status, has_failed, stop, script.fault)
        if attempt.unused_answers():
            from activegraph_cli.steps.unused import warn_of_unused

            warn_of_unused(session, attempt, has_finished=not status)
        if stop:
            raise stop
        if output and not status:
            output.note_on(self._run)
        elif not status:
            with changing_notes(session, self._run) as notes:
                notes.stdout = dict(NOT_KEPT)
        if (
            self._options.choices.get("gateway")
            and not status
            and not session.log.events.last(self._run, ("llm.requested",))
            and not session.settings.gateway
        ):
            session.warn("no request came to the gateway; a client with an address of its own does not use it")
        if session.log.runs.status(self._run) == "live":
            self._end_run(status)
        return status

    def _end_run(self, status: int) -> None:
        session = self._session
        if status:
            limit = ["--timeout", f"{self._options.timeout_s:.15g}"] if self._options.timeout_s else []
            line = command_line(session, "exec", self._run, *limit, "--", *self._options.argv)
            session.warn(f"the script exited {status}; to resume it: {line}")
        else:
            self._warn_of_idle_approvals()
            ending = lifecycle.ending("done")
            ending.ctx = marks.added(None, self._attempt.ending_marks())
            lifecycle.end(session, self._run, ending)

    def _note_end(self, status: int, has_failed: bool, stop: Error | None, fault: str) -> None:
        said = {"error": stop.message, "hint": stop.hint} if stop else {"error": fault}
        if isinstance(stop, HeldError) and not self._attempt.was_held:  # it waits for `settle`, which adds an event
            said["held_at"] = str(self._session.log.events.head(self._run))
        if self._session.log.runs.status(self._run) != "purged":
            with changing_notes(self._session, self._run) as notes:
                for noted in notes.attempts[-1:]:
                    noted.update({name: text for name, text in said.items() if text}, ended_ms=now_ms(), exit=status)
                notes.unbroken_since = 0 if has_failed else notes.unbroken_since

    def _tell_of_failures(self) -> None:
        if seqs := self._attempt.failures_to_serve():
            requests = (self._session.log.events.at(self._run, seq) for seq in seqs[:_MAX_NAMED_FAILURES])
            named = ", ".join(f"{quoted(label_of(event.payload))} (seq {event.seq})" for event in requests)
            if len(seqs) > _MAX_NAMED_FAILURES:
                named += f" and {len(seqs) - _MAX_NAMED_FAILURES} more"
            self._session.warn(
                f"the failure of {named} is served, since the script went on from it before it was interrupted; "
                "`exec --retry-failed` runs it again"
            )
        elif self._options.retry_failed and self._attempt.has_open_tries():
            self._session.warn(
                "with --retry-failed, the calls that failed run again, so the script may take a new path"
            )

    def _warn_of_idle_approvals(self) -> None:
        """Warn of each --approve that matched no call, since a mistyped name holds nothing."""
        requests = self._session.log.events.read(self._run, types=("tool.requested",))
        called = {label_of(event.payload) for event in requests} if self._options.approvals else set()
        for pattern in self._options.approvals:
            if not any(fnmatchcase(name, pattern) for name in called):
                self._session.warn(f"--approve {quoted(pattern)} held nothing: the run has called no tool of that name")

    def _end_if_it_must(self) -> None:
        if time.monotonic() > self._deadline:
            self._attempt.note_signal(signal.SIGTERM)
            raise _OutOfTime
        if (is_renewed := self._session.log.renew_leases()) is not None:
            if not is_renewed or notes_of(self._session.log, self._run).attempts[-1:] != self._noted:
                message = f"the connection to PostgreSQL was lost, and another exec has taken run {self._run.id}"
                raise BusyError(f"{message}, so this script was ended")


class _OutOfTime(BaseException):
    """Raised into the wait for a script whose time is up, to end it."""
