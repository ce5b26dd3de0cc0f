"""`rpc-child`: one connection, on stdin and stdout."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.commands.declare import NOTHING
from activegraph_cli.doors.cli.streams import STDIN, STDOUT
from activegraph_cli.doors.rpc.auth import find_token
from activegraph_cli.doors.rpc.connection import RpcConnection
from activegraph_cli.doors.rpc.service import Service

if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


def enter(session: Session, token_file: str | None) -> Result:
    service = Service(session, find_token(session.settings, token_file))
    service.stop_on_signals()
    RpcConnection(service, STDIN, STDOUT, "stdio").serve()
    return NOTHING
