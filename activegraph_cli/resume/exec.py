"""`exec`: a script on a run, from the top, with what it has already done served from the log."""

from __future__ import annotations

import os
import signal
import subprocess
from typing import TYPE_CHECKING

from activegraph_cli.db import layout
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import dumps, parse
from activegraph_cli.log import marks
from activegraph_cli.process.capture import shell_status, start_failure
from activegraph_cli.resume.plan import resumed_script
from activegraph_cli.write import lifecycle
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session


def run_named(session: Session, key: str, goal: str) -> Run:
    """The name is a tag, so that `runs --tag` finds it and erasure removes it."""
    log, tags = session.open_log(create=True), session.settings.redacted(dumps([f"key:{key}"]))
    with log.naming_runs():
        found = next(log.runs.summaries(None, parse(tags)[0]), None)
        return log.runs.get(str(found["run"])) if found else lifecycle.start(session, goal, tags)


def execute(session: Session, run: Run, argv: list[str], by_key: bool) -> int:
    """The exit status."""
    if Scope(session).attempt_on(run) or Scope(session).outbox_on(run):
        raise InvalidError(f"this command is already part of a script or a firing on run {run.id}")
    log = session.log
    with log.lease(run, "exec"):
        status = log.runs.status(run)
        if status == "done" or (by_key and status != "live"):
            return 0
        lifecycle.require_live(session, run)
        layout.remove_scratch_files(session.folder, lambda run_id: run_id == run.id, (layout.ATTEMPT_PREFIX,))
        name = os.urandom(6).hex()
        with resumed_script(session, run, name) as attempt:
            exit_status = run_script(argv, variables_for(session, run, name), session.warn)
            ending = lifecycle.ending("done")
            ending.ctx = marks.added(None, attempt.ending_marks())
        session.begin(session.environment, session.caller, session.folder)
        if session.log.runs.status(run) == "live":
            if exit_status:
                session.warn(f"the script exited {exit_status}; to resume it: {_resume_line(session, run, argv)}")
            else:
                lifecycle.end(session, run, ending)
    return exit_status


def variables_for(session: Session, run: Run, name: str) -> dict[str, str]:
    return session.variables | Scope(session).for_script(run, name) | {"AG_DIR": session.folder, "AG_RUN": run.id}


def run_script(
    argv: list[str], variables: Mapping[str, str], warn: Callable[[str], None], stdout: int | None = None
) -> int:
    """A signal goes to the script, which decides when it is over."""
    try:
        script = subprocess.Popen(argv, env=variables, stdout=stdout, close_fds=False)
    except OSError as cause:
        status, reason = start_failure(argv[0], cause)
        warn(reason)
        return status

    def forward(number: int, _: object) -> None:
        if number != signal.SIGINT or not _is_in_foreground():  # there Ctrl-C has reached it already
            script.send_signal(number)

    handled = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, forward) for number in handled}
    try:
        return shell_status(script.wait())
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _resume_line(session: Session, run: Run, argv: list[str]) -> str:
    import shlex

    from activegraph_cli.redaction import in_text

    folder = [] if session.folder == os.path.abspath(session.settings.dir) else ["--dir", session.folder]
    return in_text(
        shlex.join(["active-graph", "exec", *folder, "--run", run.id, "--", *argv]), session.settings.secrets
    )
