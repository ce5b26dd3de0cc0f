"""What a pack declares."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.graph.view import View

OBJECT_ACTIONS, EDGE_ACTIONS = ("create", "update", "remove"), ("link", "unlink")
ACTIONS = (*OBJECT_ACTIONS, *EDGE_ACTIONS, "call", "load")


class Program(NamedTuple):
    """Something of a pack's to run: an argv, or else a Python function as MODULE:NAME."""

    argv: list[str]
    function: str
    timeout_s: float | None


class Llm(NamedTuple):
    """A body that asks a model.

    `prompt` and `system` are templates, `schema` is JSON text, and `emit` holds templates of batch lines.
    """

    prompt: str
    system: str
    model: str
    schema: str | None
    tools: list[str]
    max_turns: int
    max_tokens: int | None
    temperature: float | None
    emit: list[dict[str, Any]]


class BehaviorSpec(NamedTuple):
    """A `[behaviors.NAME]` table."""

    on: str
    match: str
    where: str
    absent: list[str]
    after: int
    view: View | None
    program: Program
    llm: Llm | None


class ToolSpec(NamedTuple):
    """A `[tools.NAME]` table. `input` is a JSON Schema, as text. Without `once` it is repeatable."""

    description: str
    input: str | None
    program: Program
    once: bool


class ServerSpec(NamedTuple):
    """A `[servers.NAME]` table: an MCP server to start, or else its `url`. Without `tools`, all of its tools count."""

    program: Program
    url: str
    tools: list[str]
    once: bool


class GateSpec(NamedTuple):
    """A `[gates.NAME]` table."""

    view: View | None
    program: Program


class CommandSpec(NamedTuple):
    """A `[commands.NAME]` table."""

    help: str
    needs_run: bool
    program: Program


class Policy(NamedTuple):
    """A `[[policies]]` table.

    `kinds` and `actors` are patterns as the shell has them. `require` is allow, deny, approval or gates. `when`
    names the setting that must be true for it to apply, or is empty.
    """

    kinds: list[str]
    actions: list[str]
    actors: list[str]
    require: str
    gates: list[str]
    reason: str
    when: str

    def covers(self, action: str, kind: str, actor: str) -> bool:
        return action in self.actions and fits(kind, self.kinds) and fits(actor, self.actors)

    @property
    def narrowness(self) -> tuple[int, int, int]:
        return _narrowness(self.actors), _narrowness(self.kinds), -len(self.actions)


def fits(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _narrowness(patterns: list[str]) -> int:
    return 0 if "*" in patterns else 1 if any(mark in "".join(patterns) for mark in "*?[") else 2


class Pack(NamedTuple):
    """A pack: its files, and all that its manifest declares.

    `kinds` holds JSON Schemas as text, and `settings` the defaults.
    """

    name: str
    version: str
    description: str
    hash: str
    files: Mapping[str, bytes]
    needs: list[str]
    provides: list[str]
    settings: dict[str, Any]
    command_settings: list[str]  # the settings that name commands
    kinds: dict[str, str]
    own_ids: frozenset[str]  # the kinds whose ids its behaviours may choose
    hidden: frozenset[str]  # the kinds that listings and pictures leave out
    prompts: dict[str, str]
    tools: dict[str, ToolSpec]
    servers: dict[str, ServerSpec]
    gates: dict[str, GateSpec]
    policies: list[Policy]
    behaviors: dict[str, BehaviorSpec]
    commands: dict[str, CommandSpec]

    @property
    def tool_names(self) -> list[str]:
        """The names that it declares for calls. A call by a server's own name lists that server's tools."""
        return [*self.tools, *self.servers, *(name for server in self.servers.values() for name in server.tools)]

    @property
    def roles(self) -> list[str]:
        """The names by which another pack may need it."""
        return [self.name, *self.provides]
