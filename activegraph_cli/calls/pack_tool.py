"""A pack's tool as a call. The request has the tool as it is declared, so it holds no path of this machine."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.calls.command import CommandTool
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext.schema import Schema
from activegraph_cli.write.pack_listing import having
from activegraph_cli.write.rules import rules_of
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from activegraph_cli.calls.mcp_tool import McpTool
    from activegraph_cli.packformat.loaded import Loaded
    from activegraph_cli.session import Session


def pack_tool(
    session: Session, run_id: str, name: str, stdin: bytes, timeout_s: float, key: str | None
) -> CommandTool | McpTool:
    if servers := _servers_that_may_have(rules_of(session, Scope(session).visible_run(run_id)).packs, name):
        from activegraph_cli.calls.mcp_tool import McpTool

        return McpTool(session, name, servers, stdin, timeout_s, key)
    loaded = having(session, run_id, "tools", name)
    schema, program = loaded.pack.tools[name].input, loaded.pack.tools[name].program
    if schema and (fault := Schema(schema).fault(stdin.decode(errors="replace"))):
        raise InvalidError(f"the input of the tool {name} does not fit its schema: {fault}")
    tool = CommandTool(
        session, name, program.argv or [program.function], stdin, timeout_s or program.timeout_s or 0, key
    )
    tool.is_repeatable |= not loaded.pack.tools[name].once
    tool.started_as = lambda: (loaded.argv(program, "tool", name), loaded.variables())
    return tool


def _servers_that_may_have(packs: list[Loaded], name: str) -> dict[str, Loaded]:
    """The server that a pack declares for this name, or if no pack declares it, those whose tools are not declared."""
    is_declared = any(name in loaded.pack.tool_names for loaded in packs)
    return {
        server: loaded
        for loaded in packs
        for server, spec in loaded.pack.servers.items()
        if (name in (server, *spec.tools) if is_declared else not spec.tools)
    }
