"""A connection to a pack's MCP server, through the protocol's own SDK."""

from __future__ import annotations

import logging
import os
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import anyio
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp_types import CONNECTION_CLOSED, REQUEST_TIMEOUT

from activegraph_cli.errors import Error
from activegraph_cli.process.capture import TIMED_OUT
from activegraph_cli.process.stderr import StderrTail, relayed_stderr

if TYPE_CHECKING:
    from collections.abc import Mapping

    from pydantic import BaseModel

# As a command that was killed exits: it may or may not have had its effect.
_CUT_OFF = 137
_MAX_PAGES = 100
_START_TIMEOUT_S = 120


class McpConnection:
    """One server, which keeps its state until `close`. `target` is its argv, or else its URL.

    `stderr` is the end of what a server that we started has written there.
    """

    def __init__(self, name: str, target: list[str] | str, variables: dict[str, str], secrets: Mapping[str, str]):
        logging.getLogger("mcp").addHandler(logging.NullHandler())  # or it would print tracebacks
        self.stderr = StderrTail(secrets)
        self._name = name
        self._opened = opened = ExitStack()
        try:
            server: Any = target
            if isinstance(target, list):
                relay = opened.enter_context(relayed_stderr(self.stderr))
                errlog = opened.enter_context(os.fdopen(relay.descriptor, "w", closefd=False))
                server = stdio_client(StdioServerParameters(command=target[0], args=target[1:], env=variables), errlog)
            self._portal = opened.enter_context(start_blocking_portal())
            client = Client(server, read_timeout_seconds=_START_TIMEOUT_S, validate_tool_results=False)
            self._client = opened.enter_context(self._portal.wrap_async_context_manager(client))
        except Exception as cause:
            self.close()
            said = self.stderr.text.strip().rpartition("\n")[2]
            raise Error(f"cannot reach the MCP server {name}: {_reason(cause)}: {said}".removesuffix(": ")) from None

    def tools(self) -> list[dict[str, Any]]:
        found, cursor = list[dict[str, Any]](), None
        for _ in range(_MAX_PAGES):
            try:
                page = self._portal.call(lambda: self._client.list_tools(cursor=cursor))
            except Exception as cause:
                raise Error(f"the MCP server {self._name} did not list its tools: {_reason(cause)}") from None
            found += map(_as_sent, page.tools)
            if not (cursor := page.next_cursor):
                break
        return found

    def call(self, tool: str, arguments: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        """The tool's `result`, or else an `exit` and an `error`."""
        try:
            return {"result": _as_sent(self._portal.call(self._client.call_tool, tool, arguments, timeout_s))}
        except MCPError as cause:
            status = {REQUEST_TIMEOUT: TIMED_OUT, CONNECTION_CLOSED: _CUT_OFF}.get(cause.code, 1)
            return {"exit": status, "error": _reason(cause)}
        except (OSError, RuntimeError, ValueError, anyio.ClosedResourceError, anyio.BrokenResourceError) as cause:
            return {"exit": _CUT_OFF, "error": _reason(cause)}

    def close(self) -> None:
        with suppress(Exception):  # the SDK raises again whatever has broken the connection
            self._opened.close()


def _as_sent(message: BaseModel) -> dict[str, Any]:
    return message.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})


def _reason(cause: BaseException) -> str:
    while isinstance(cause, BaseExceptionGroup):
        cause = cause.exceptions[0]
    return str(cause) or type(cause).__name__
