"""`mcp-proxy`: it stands between an MCP client and a server on stdio, and makes each `tools/call` a call."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from activegraph_cli.commands.declare import Exit
from activegraph_cli.process.capture import start_failure
from activegraph_cli.write.scope import script_around

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


def enter(session: Session, server: list[str]) -> Result:
    if script_around(session.environment):
        from activegraph_cli.doors.mcp_proxy.proxy import Proxy

        return Exit(Proxy(server, session.variables, _of_script(session.environment), session.warn).run())
    session.warn(
        "AG_EXEC is not set, so the server's tools are not recorded; "
        "run the agent under `exec`, and have its MCP client pass that variable on"
    )
    try:
        os.execvp(server[0], server)
    except OSError as cause:
        status, reason = start_failure(server[0], cause)
    session.warn(reason)
    return Exit(status)


def _of_script(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment of the script around this command.

    An MCP client passes on only what it is told to. The rest says which values are secrets, and where a shared log is.
    It is read from the ancestors that have the same AG_EXEC, so that none of it has to be written to a file.
    """
    import psutil

    found = dict(environment)
    for ancestor in psutil.Process().parents():
        try:
            theirs = ancestor.environ()
        except psutil.Error:
            continue
        if theirs.get("AG_EXEC") == environment["AG_EXEC"]:
            found = theirs | found
    return found
