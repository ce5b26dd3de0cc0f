"""Starting the script of an attempt and watching it, for `exec` and for `check`."""

from __future__ import annotations

import math
import time
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from activegraph_cli.gateway.upstreams import with_addresses_of, without_gateway
from activegraph_cli.process.script import watching
from activegraph_cli.settings import Settings
from activegraph_cli.steps.notes import notes_of
from activegraph_cli.userfiles import dotenv
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.confinement.ladder import Confinement
    from activegraph_cli.log.model import Run
    from activegraph_cli.process.script import Script
    from activegraph_cli.resume.output import ScriptOutput
    from activegraph_cli.session import Session
    from activegraph_cli.steps.attempt import Attempt
    from activegraph_cli.steps.notes import Notes


class _Stopped(BaseException):
    """Raised into the wait for a script, to end it."""


def variables_for(session: Session, run: Run, attempt_name: str) -> dict[str, str]:
    """The environment in which a script's commands are steps of this attempt."""
    own = {"AG_DIR": session.folder, "AG_RUN": run.id}
    return without_gateway(session.variables) | Scope(session).for_script(run, attempt_name) | own


def upstreams_of(notes: Notes, given: dict[str, str]) -> dict[str, str]:
    """The upstreams of an attempt: the run's, with the URLs that were given this time. Or none, without a gateway."""
    if not notes.is_on("gateway"):
        return {}
    return notes.upstreams | {variable: url for variable, url in given.items() if url}


def run_script(
    session: Session,
    attempt: Attempt,
    script: Script,
    variables: dict[str, str],
    upstreams: dict[str, str],
    output: ScriptOutput | None,
    confinement: Confinement | None = None,
) -> int:
    """Run an attempt's script, behind a gateway if there are any upstreams. Returns its exit status.

    A script in a `confinement` may have a network of its own, in which the gateway must listen.
    """
    variables = variables | {"AG_DOTENV": dotenv.path_for(script.argv)}
    if output:
        output.secrets = Settings(dotenv.with_secrets(variables)).secrets
    with ExitStack() as gateway:
        if upstreams:
            from activegraph_cli.gateway.server import with_gateway

            upstreams = with_addresses_of(dotenv.variables_in(variables["AG_DOTENV"]), upstreams, variables)
            interception, listener = None, confinement.listener() if confinement else None
            if hosts := notes_of(session.log, attempt.run).http:
                from activegraph_cli.gateway.interception import intercepting

                interception = gateway.enter_context(intercepting(hosts, confinement))
            secrets = output.secrets if output else None
            serving = with_gateway(variables, upstreams, session.warn, listener, interception, secrets)
            variables = gateway.enter_context(serving)
        with ending_once_stopped(attempt):
            return script.run(variables, output.descriptor if output else None)
    return attempt.refusals()[0].status


@contextmanager
def ending_once_stopped(attempt: Attempt) -> Iterator[None]:
    """Leave the `with` early if the attempt has been stopped, and goes on asking for steps, or does not end."""
    ends_at = math.inf

    def look() -> None:
        nonlocal ends_at
        if not (refusals := attempt.refusals()):
            return
        ends_at = min(ends_at, time.monotonic() + attempt.tidying_s)
        # To end a call that is being made would leave one more to settle.
        if (len(refusals) >= attempt.max_refusals or time.monotonic() > ends_at) and not attempt.is_making_calls():
            raise _Stopped

    with suppress(_Stopped), watching(look):
        yield
