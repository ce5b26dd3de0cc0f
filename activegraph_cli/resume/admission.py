"""Whether `exec` may start a command on a run. It refuses where it would repeat a job, or pass one over."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import InvalidError, quoted, shortened
from activegraph_cli.jsontext import dumps, parse
from activegraph_cli.log.calls import HTTP_TOOL, Request
from activegraph_cli.steps.hints import command_line
from activegraph_cli.steps.identity import Identity
from activegraph_cli.steps.notes import attempts_in_lineage, changing_notes, notes_of
from activegraph_cli.write import lifecycle

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_MAX_SHOWN_CHARS = 200


def refusal_of_failed(session: Session, run: Run, key: str, status: str) -> InvalidError:
    """The error for the key of a run that has ended without being done."""
    log, head = session.log, session.log.events.head(run)
    was_abandoned = lifecycle.reason_for_end(log, run) == lifecycle.ABANDONED
    seq = head - (log.events.last(run, ("run.ended",)) == head)
    return InvalidError(
        f"the run {run.id} of the key {quoted(key)} {'was abandoned' if was_abandoned else f'has ended as {status}'}, "
        "so nothing was run",
        hint=f"`active-graph fork {run.id} {seq} --take-key` goes on from it, and another key starts afresh",
    )


def require_own_script(session: Session, run: Run, argv: list[str], masks: list[str]) -> None:
    """Refuse a run that is done, unless it is this command that has done it."""
    if not _is_among(session, run, argv, masks, _started(session, run)):
        raise InvalidError(
            f"run {run.id} is done, and not by this command, so nothing was run",
            hint="a run is for one script: unset AG_RUN, or give `exec --key KEY`",
        )


def require_same_command(session: Session, run: Run, key: str, argv: list[str], masks: list[str]) -> None:
    """Refuse to resume a key's run with a command that it has never been given."""
    if shown := other_command(session, run, argv, masks):
        raise InvalidError(
            f"the unfinished run {run.id} of the key {quoted(key)} is for another command, `{shown}`",
            hint=f"if this is the same job, `{command_line(session, 'exec', run, '--', *argv)}` resumes it\n"
            "if not, give it a key of its own",
        )


def require_no_http_steps(session: Session, run: Run) -> None:
    """Refuse to take the gateway from a run whose HTTP requests are steps, since they would all be sent again."""
    notes = notes_of(session.log, run)
    if not notes.is_on("gateway"):
        return
    requests = session.log.events.read(run, types=("tool.requested",))
    if notes.http or any(Request(event.payload).kind is HTTP_TOOL for event in requests):
        raise InvalidError(
            f"run {run.id} records HTTP requests, which --no-gateway would send again, so nothing was run",
            hint="resume it without --no-gateway",
        )


def other_command(session: Session, run: Run, argv: list[str], masks: list[str]) -> str:
    """The run's last command, for a message, if it has never been given this one."""
    if (earlier := _started(session, run)) and not _is_among(session, run, argv, masks, earlier):
        return shortened(shlex.join(earlier[-1]["argv"]), _MAX_SHOWN_CHARS)
    return ""


def require_no_stopped_run(session: Session, argv: list[str], is_new: bool) -> None:
    """Refuse to start a command afresh that has stopped in this folder. With `is_new`, set those runs aside instead."""
    for run in _stopped_runs_of(session, argv):
        if is_new:
            with changing_notes(session, run) as notes:
                notes.attempts[-1]["set_aside"] = True
            continue
        resume = command_line(session, "exec", run, "--", *argv)
        raise InvalidError(
            f"this command has stopped half way in this folder, as run {run.id}, and a new run would repeat its steps",
            hint=f"to resume it, `{resume}`\nto start afresh, `{resume.replace(f'--run {run.id}', '--new', 1)}`",
        )


def _stopped_runs_of(session: Session, argv: list[str]) -> Iterator[Run]:
    log = session.log
    wanted = {"argv": _as_noted(session, argv), "folder": _as_noted(session, session.caller.absolute("."))}
    for run in map(log.runs.get, log.runs.live_with_note(dumps(wanted)[1:-1])):
        last = notes_of(log, run).last_attempt
        if all(last.get(name) == value for name, value in wanted.items()) and _has_started(last):
            if log.runs.status(run) == "live" and not (last.get("set_aside") or log.is_leased(run, "exec")):
                yield run


def _started(session: Session, run: Run) -> list[dict[str, Any]]:
    return list(filter(_has_started, attempts_in_lineage(session.log, run)))


def _has_started(attempt: dict[str, Any]) -> bool:
    """Whether its program was there to be started."""
    return not ("error" in attempt and str(attempt.get("exit")) in ("126", "127"))


def _is_among(session: Session, run: Run, argv: list[str], masks: list[str], attempts: list[dict[str, Any]]) -> bool:
    notes = notes_of(session.log, run)
    identity = Identity(
        [*notes.masks, *masks], [*notes.folders, session.caller.absolute(".")], (), session.settings.secrets
    )
    wanted = identity.masked(_as_noted(session, argv))
    return any(identity.masked(attempt["argv"]) == wanted for attempt in attempts)


def _as_noted(session: Session, value: object) -> object:
    return parse(session.settings.redacted(dumps(value).encode(errors="backslashreplace").decode()))
