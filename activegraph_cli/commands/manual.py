"""The help pages, made from the declarations."""

from __future__ import annotations

import textwrap

from activegraph_cli.commands import GROUPS, MODULES, every_command, find
from activegraph_cli.commands.topics import TOPICS
from activegraph_cli.errors import InvalidError, quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.commands.declare import Command, Param

WIDTH = 80
EVERYDAY = ("exec", "call", "llm", "export", "check", "runs", "show", "calls", "report", "fork", "diff", "approve")
COMMON_OPTIONS = (
    ("--dir DIR", "The store. The default is AG_DIR, or the nearest .activegraph in the git work tree."),
    ("--json", "Print JSON in a terminal too, as in a pipe."),
)


def columns(rows: Iterable[tuple[str, str]], width: int = 18) -> str:
    """Terms with their explanations beside them, or below a term that is too long."""
    indent, lines = " " * (width + 4), []
    for term, text in rows:
        wrapped = textwrap.fill(text, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
        lines.append(f"  {term:{width}}  {wrapped.lstrip()}" if len(term) <= width else f"  {term}\n{wrapped}")
    return "\n".join(lines)


def _names_in(group: dict[str, str]) -> list[str]:
    return " ".join(group.values()).split()


def _with_summaries(heading: str, names: Iterable[str]) -> str:
    summaries = {command.name: command.summary for command in every_command()}
    return f"{heading}:\n" + columns(((name, summaries[name]) for name in names), 15)


def overview() -> str:
    """The everyday commands, and only the names of the others, so that its start does not scroll out of sight."""
    others = (
        (heading, ", ".join(name for name in _names_in(group) if name not in EVERYDAY))
        for heading, group in GROUPS.items()
    )
    return "\n\n".join(
        [
            "usage: active-graph [--dir DIR] [--json] COMMAND [OPTIONS]",
            "Resume an agent that crashed, and check it in CI from one text file. Its history\n"
            "is an append-only log, which you can read as a graph, react to and fork.",
            _with_summaries("Most people need these", EVERYDAY),
            "The others:\n" + columns(others, max(map(len, GROUPS))),
            "`help <command>` gives a command's options and an example, and `help all` says\n"
            "what each command does. More topics:\n  " + ", ".join(TOPICS),
        ]
    )


def unknown(
    what: str, name: str, known: Iterable[str], otherwise: str = "`active-graph help` lists them"
) -> InvalidError:
    from difflib import get_close_matches

    close = get_close_matches(name, list(known), 3)
    hint = f"did you mean {' or '.join(close)}?" if close else otherwise
    return InvalidError(f"unknown {what} {quoted(name)}", hint=hint)


def page(name: str) -> str:
    if command := find(name):
        return command_page(command)
    if name == "all":
        return "\n\n".join(_with_summaries(heading, _names_in(group)) for heading, group in GROUPS.items())
    if name in TOPICS:
        return "\n\n".join(part if isinstance(part, str) else columns(part) for part in TOPICS[name]())
    raise unknown("topic", name, [*MODULES, *TOPICS, "all"])


def _usage_of(param: Param) -> str:
    spelled = param.spelling if param.required or param.is_rest else f"[{param.spelling}]"
    return spelled + "..." if param.repeats and not param.is_rest else spelled


def command_page(command: Command) -> str:
    usage = [f"usage: {command.name}"]
    for word in map(_usage_of, command.params):
        if len(usage[-1]) + len(word) >= WIDTH:
            usage.append(" " * len("usage: "))
        usage[-1] += " " + word
    paragraphs = [" ".join(part.split()) for part in (command.function.__doc__ or "").split("\n\n")]
    options = {", ".join(filter(None, (param.short, param.spelling))): param.help for param in command.params}
    options |= {spelling: text for spelling, text in COMMON_OPTIONS if spelling not in options}
    example = "active-graph " + command.example.strip()
    return "\n\n".join(
        [
            "\n".join(usage),
            *(textwrap.fill(paragraph, WIDTH, break_on_hyphens=False) for paragraph in paragraphs),
            "Options:\n" + columns(options.items()),
            # Only its first line is indented, so that a here-document still ends when it is pasted.
            f"Example:\n  {example}",
        ]
    )
