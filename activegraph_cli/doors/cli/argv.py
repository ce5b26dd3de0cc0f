"""The fast parser, which binds a well-formed command line from the declarations. Any other is left to Typer."""

from __future__ import annotations

import os

from activegraph_cli import commands
from activegraph_cli.errors import InvalidError, quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.commands.declare import Command


class CommandLine:
    """A command line, split into the command, the global options and the command's own words.

    `words` are those before --, and `rest` are those after it.
    """

    def __init__(self) -> None:
        self.command: Command | None = None
        self.folder: str | None = None
        self.json = False
        self.words: list[str] = []
        self.rest: list[str] = []

    def read(self, argv: list[str]) -> Command:
        takes_value: set[str] = set()
        wants_help = False
        words = iter(argv)
        for word in words:
            if word == "--":
                self.rest = list(words)
            elif word == "--dir" or word.startswith("--dir="):
                self.folder = next(words, "") if word == "--dir" else word.removeprefix("--dir=")
            elif word == "--json":
                self.json = True
            elif word in ("-h", "--help"):
                wants_help = True
            elif self.command is None and word not in commands.MODULES and word[:1].isalpha():
                self.command = _find("pack-run")
                self._read_pack_line(word, words)
            elif self.command is None:
                self.command = _find("version" if word == "--version" else word)
                takes_value = {name for param in self.command.params if not param.is_flag for name in param.options}
            elif word.startswith("--payload@"):
                self.words += ["--payload", word.removeprefix("--payload")]
            else:
                self.words.append(word)
                if word in takes_value and (value := next(words, None)) is not None:
                    self.words.append(value)
        if wants_help:
            self.words, self.rest = [self.command.name] if self.command else [], []
            self.command = _find("help")
        if self.command is None:
            raise InvalidError("no command given", hint="`active-graph help` lists them")
        return self.command

    def _read_pack_line(self, pack: str, words: Iterator[str]) -> None:
        """Read the words after a pack's name. All go to the pack's command, except --dir, --run and --json."""
        self.words = [pack]
        for word in words:
            option, equals, value = word.partition("=")
            if option == "--dir":
                self.folder = value if equals else next(words, "")
            elif option == "--run":
                self.words += [option, value if equals else next(words, "")]
            elif word != "--json":
                self.rest += [word, *words] if word == "--" else [word]

    def given(self, command: Command) -> dict[str, object]:
        """The text of each parameter on the line, by name."""
        rest = next((param for param in command.params if param.is_rest), None)
        words = self.words if rest or not self.rest else [*self.words, "--", *self.rest]
        given = bind(command, words)
        if given is None:
            from activegraph_cli.doors.cli import typer_app

            given = typer_app.bind(command, words)
        if self.json:
            given["json"] = True  # for a command that has a text form too
        return given | {rest.name: self.rest} if rest else given


def _find(name: str) -> Command:
    if command := commands.find(name):
        return command
    from activegraph_cli.commands.manual import unknown

    raise unknown("command", name, commands.MODULES)


def bind(command: Command, words: list[str]) -> dict[str, object] | None:
    """Match words to the command's parameters, or return None if they do not plainly fit."""
    options = {name: param for param in command.params for name in param.options}
    arguments = iter([param for param in command.params if not param.option and not param.is_rest])
    given: dict[str, object] = {}
    lists: dict[str, list[str]] = {}
    remaining, argument, options_ended = iter(words), None, False
    for word in remaining:
        if word == "--" and not options_ended:
            options_ended = True
            continue
        if options_ended or word == "-" or not word.startswith("-"):
            if (argument := argument if argument and argument.repeats else next(arguments, None)) is None:
                return None
            if argument.repeats:
                lists.setdefault(argument.name, []).append(word)
            else:
                given[argument.name] = word
            continue
        option, equals, attached = word.partition("=")
        param = options.get(option)
        # After a short option, an equals sign would be part of the value.
        if param is None or (equals and (param.is_flag or option == param.short)):
            return None
        if param.is_flag:
            given[param.name] = True
        elif (value := attached if equals else next(remaining, None)) is None:
            return None
        elif param.repeats:
            lists.setdefault(param.name, []).append(value)
        else:
            given[param.name] = value
    return given | lists


def as_text(word: str, label: str) -> str:
    """An argument as the UTF-8 that it was typed in, whatever the locale made of it."""
    try:
        word.encode()
    except UnicodeEncodeError:
        try:
            return os.fsencode(word).decode()
        except UnicodeError:
            raise InvalidError(f"{label} is not valid UTF-8: {quoted(word)}") from None
    return word
