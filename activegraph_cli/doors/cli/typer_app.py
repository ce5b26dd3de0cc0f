"""The commands as a Typer app, which words the usage errors. Values stay text, for the declarations to check."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Annotated, Any

import typer

from activegraph_cli.errors import InvalidError

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.commands.declare import Command, Param


def _parameter(param: Param) -> inspect.Parameter:
    if param.option:
        declared = typer.Option(*param.options, help=param.help)
    else:
        declared = typer.Argument(metavar=param.metavar, help=param.help)
    kind: Any = bool if param.is_flag else list[str] | None if param.repeats else str | None
    default = False if param.is_flag else None
    return inspect.Parameter(
        param.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, declared]
    )


def build(declared: Iterable[Command]) -> typer.Typer:
    """Build an app whose commands return their parsed values, and run nothing."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    for command in declared:

        def collect(**values: object) -> dict[str, object]:
            return {name: value for name, value in values.items() if value not in (None, False, [])}

        parameters = [_parameter(param) for param in command.params if not param.is_rest]
        collect.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        collect.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(command.name, help=command.summary, add_help_option=False)(collect)
    return app


def bind(command: Command, words: list[str]) -> dict[str, object]:
    try:
        given: dict[str, object] = typer.main.get_command(build([command])).main(
            words, command.name, standalone_mode=False
        )
    except typer.TyperException as usage:
        message = usage.format_message()
        hint = f"see `active-graph help {command.name}`"
        raise InvalidError(f"{command.name}: {message[0].lower()}{message[1:]}", hint=hint) from None
    return given
