"""A pack's tool as a call. The request has the tool as it is declared, so it holds no path of this machine."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext.schema import Schema
from activegraph_cli.resume.tool_call import Tool
from activegraph_cli.write.pack_listing import having

if TYPE_CHECKING:
    from activegraph_cli.session import Session


def pack_tool(session: Session, run_id: str, name: str, stdin: bytes, timeout_s: float) -> Tool:
    loaded = having(session, run_id, "tools", name)
    schema, program = loaded.pack.tools[name].input, loaded.pack.tools[name].program
    if schema and (fault := Schema(schema).fault(stdin.decode(errors="replace"))):
        raise InvalidError(f"the input of the tool {name} does not fit its schema: {fault}")
    tool = Tool(session, name, program.argv or [program.function], stdin, timeout_s or program.timeout_s or 0)
    tool.started_as = lambda: (loaded.argv(program, "tool", name), loaded.variables())
    return tool
