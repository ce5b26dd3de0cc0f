"""Prints, as JSON, the names that users rely on in the active-graph that this Python has installed.

Each entry is a command, a method or the like. It lists what the entry `offers`, which may only grow from one release
to the next, and what it `requires` of a caller, which may only shrink.
"""

import asyncio
import inspect
import json
import re
import sys
import tempfile
import tomllib
from pathlib import Path

from mcp import Client, StdioServerParameters

import activegraph_cli
from activegraph_cli import commands, errors, settings
from activegraph_cli.commands import manual

PACKAGE = Path(activegraph_cli.__file__).parent
VARIABLE = re.compile(r"\b(?:AG|OPENAI|ANTHROPIC)_[A-Z_]*[A-Z]\b|\bNO_COLOR\b|\bGITHUB_ACTIONS\b")
PLACEHOLDER = "AG_SOME_NAME"


def entry(offers, requires=()):
    return {"offers": sorted(set(offers)), "requires": sorted(requires)}


def command_line(command):
    offers, requires, position = [], [], 0
    for param in command.params:
        position += not (param.option or param.is_rest)
        name = param.option or ("--" if param.is_rest else f"argument {position}")
        offers += [f"{word} VALUE" if not param.is_flag else word for word in param.options] or [name]
        offers += [f"{name} {choice}" for choice in param.metavar.split("|") if "|" in param.metavar]
        offers += [f"{name} repeated"] * param.repeats + [f"{name} @FILE"] * param.from_file
        requires += [name] * param.required
    return entry(offers, requires)


def fields(command, door):
    params = command.params_at(door)
    offers = [f"{param.field}: {param.kind}" for param in params]
    offers += [f"{command.stdin}: array"] * bool(command.stdin) + [f"-> {command.lists}"] * bool(command.lists)
    return entry(offers, [param.field for param in params if param.required])


def declared_commands():
    yield "common options", entry(spelling for spelling, _ in manual.COMMON_OPTIONS)
    for command in commands.every_command():
        yield f"command {command.name}", command_line(command)
        if "rpc" in command.doors:
            yield f"rpc ag.{command.name.replace('-', '_')}", fields(command, "rpc")
        if "python" in command.doors:
            yield f"python Store.command({command.name})", fields(command, "python")
    yield "rpc methods", entry(re.findall(r"\bag\.\w+", manual.page("rpc")))


def bundled_packs():
    for path in PACKAGE.glob("packs/*/pack.toml"):
        manifest = tomllib.loads(path.read_text())
        offers = [f"{table}.{name}" for table in ("commands", "tools", "settings") for name in manifest.get(table, ())]
        yield f"pack {manifest['pack']['name']}", entry(offers)


def variables_and_statuses():
    yield "settings", entry(settings.TABLE)
    # The variables that are set for a child process, or read for a provider, are declared in no table.
    sources = "\n".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    yield "variables", entry(set(VARIABLE.findall(sources)) - {PLACEHOLDER})
    yield "exit statuses", entry(f"{kind.status} {kind.code} {kind.__name__}" for kind in errors.BY_STATUS)


async def mcp_tools(*options):
    with tempfile.TemporaryDirectory() as folder:
        server = StdioServerParameters(
            command=str(Path(sys.executable).parent / "active-graph"), args=["mcp", "--dir", folder, *options]
        )
        async with Client(server) as client:
            return (await client.list_tools()).tools


def mcp():
    yield "mcp without --write", entry(tool.name for tool in asyncio.run(mcp_tools()))
    for tool in asyncio.run(mcp_tools("--write")):
        offers = []
        for name, schema in tool.input_schema["properties"].items():
            kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
            offers += [f"{name}: {kind}" for kind in kinds] + [f"{name}={value}" for value in schema.get("enum", ())]
        yield f"mcp {tool.name}", entry(offers, tool.input_schema["required"])


def signature(function):
    offers, requires = [], []
    for position, param in enumerate(list(inspect.signature(function).parameters.values())[1:], 1):
        if param.kind in (param.VAR_POSITIONAL, param.VAR_KEYWORD):
            offers.append("*" if param.kind == param.VAR_POSITIONAL else "**")
            continue
        name = f"argument {position}" if param.kind == param.POSITIONAL_ONLY else param.name
        offers += [name] + [f"{name} as argument {position}"] * (param.kind == param.POSITIONAL_OR_KEYWORD)
        if param.default is param.empty:
            requires.append(name)
        elif not callable(param.default):
            offers.append(f"{name}={param.default!r}")
    return entry(offers, requires)


def python():
    yield "python names", entry(activegraph_cli.__all__)
    for name in activegraph_cli.__all__:
        kind = getattr(activegraph_cli, name)
        if inspect.isfunction(kind):
            yield f"python {name}", signature(kind)
            continue
        methods = {
            key: value
            for key, value in vars(kind).items()
            if inspect.isfunction(value) and (key[0] != "_" or key in ("__init__", "__enter__", "__exit__"))
        }
        attributes = re.findall(r"\bself\.([a-z]\w*)(?:: [^=\n]+)? = ", inspect.getsource(kind))
        members = [key for key in vars(kind) if key[0] != "_"]
        bases = [f"is a {base.__name__}" for base in kind.__mro__[1:-1]]
        yield f"python {name}", entry([*attributes, *members, *bases])
        for key, method in methods.items():
            # A pack is handed its Context, and never makes one.
            if (name, key) != ("Context", "__init__"):
                yield f"python {name}.{key}", signature(method)


if __name__ == "__main__":
    parts = (declared_commands, bundled_packs, variables_and_statuses, mcp, python)
    entries = sorted(item for part in parts for item in part())
    print("{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries) + "\n}")
