"""The words that may come next on a command line.

They follow from the declarations, so a new command needs no code here.
"""

from __future__ import annotations

from activegraph_cli import commands
from activegraph_cli.commands.declare import Param
from activegraph_cli.commands.setup import SHELLS
from activegraph_cli.doors.cli.completion.stored import StoreNames
from activegraph_cli.log import validate
from activegraph_cli.log.model import RESERVED, TYPE_IDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.commands.declare import Command

_FOLDER = Param("--dir DIR", "The store.", kind="path")
_ANYWHERE = (_FOLDER, Param("--json", "Print JSON in a terminal too."), Param("--help", "Show the help."))
_VERSION = Param("--version", "Print the version.")
_FOLDER_METAVARS = ("DIR", "SRC", "DEST")


class Completions:
    """An answer for the shell: the kind of completion, the start of the last word that stays, and the candidates."""

    def __init__(self, kind: str = "words", kept: str = "", words: dict[str, str] | None = None) -> None:
        self.kind = kind
        self.kept = kept
        self.words = words or {}


class TypedLine:
    """The parser's state after a line's finished words. It follows the rules of `CommandLine`, but raises no error."""

    def __init__(self, words: list[str]) -> None:
        self.name: str | None = None
        self.command: Command | None = None
        self.options = {param.option: param for param in _ANYWHERE}
        self.used: set[str] = set()
        self.folder: str | None = None
        self.run = ""
        self.awaited: Param | None = None
        self.arguments: list[Param] = []
        self.rest: list[str] | None = None
        for word in words:
            self._read(word)

    def _read(self, word: str) -> None:
        if self.rest is not None:
            self.rest.append(word)
        elif self.awaited:
            self.folder = word if self.awaited is _FOLDER else self.folder
            self.run = word if self.awaited.option == "--run" else self.run
            self.awaited = None
        elif word == "--":
            self.rest = []
        elif word.startswith("-"):
            option, equals, value = word.partition("=")
            param = self.options.get(option)
            self.used.add(param.label if param else option.partition("@")[0])
            self.awaited = param if param and not param.is_flag else None
            if equals and self.awaited:
                self._read(value)
        elif self.name is None:
            self.name, self.command = word, commands.find(word)
            params = self.command.params if self.command else []
            self.options |= {param.option: param for param in params if param.option}
            self.options |= {param.short: param for param in params if param.short}
            self.arguments = [param for param in params if not param.option and not param.is_rest]
        elif self.arguments and not self.arguments[0].repeats:
            del self.arguments[0]


def offer_for(words: list[str] | None, environment: Mapping[str, str]) -> Completions:
    if words is None:
        return Completions("files")
    variables = dict(environment)
    while len(words) > 1 and "=" in words[0] and words[0].partition("=")[0].isidentifier():
        variable, _, variables[variable] = words.pop(0).partition("=")
    line, typed = TypedLine(words[1:-1]), words[-1]
    line.run = line.run or variables.get("AG_RUN", "")
    stored = StoreNames(line.folder or variables.get("AG_DIR"))
    if line.rest is not None:
        takes_program = line.command and any(param.is_rest for param in line.command.params)
        return Completions("words" if not takes_program else "files" if line.rest or "/" in typed else "programs")
    if line.awaited:
        return _values(line, line.awaited, "", typed, stored)
    if typed.startswith("-"):
        return _option_or_its_value(line, typed, stored)
    if line.name is None:
        offer = _matching("", typed, _commands())
        return offer if offer.words else _matching("", typed, stored.packs())
    if line.arguments:
        return _values(line, line.arguments[0], "", typed, stored)
    return _matching("", typed, _options(line) if line.command else {})


def _matching(kept: str, typed: str, words: Mapping[str, str]) -> Completions:
    return Completions("words", kept, {word: text for word, text in words.items() if word.startswith(typed)})


def _commands() -> dict[str, str]:
    return {command.name: command.summary for command in commands.every_command()}


def _options(line: TypedLine) -> dict[str, str]:
    params = [*line.options.values(), *([_VERSION] if line.name is None else [])]
    return {param.label: param.help for param in params if param.repeats or param.option not in line.used}


def _option_or_its_value(line: TypedLine, typed: str, stored: StoreNames) -> Completions:
    option, equals, value = typed.partition("=")
    if equals and (param := line.options.get(option)):
        return _values(line, param, option + equals, value, stored)
    option, at, _ = typed.partition("@")
    if at and (param := line.options.get(option)) and param.from_file:
        return Completions("files", option + at)
    return _matching("", typed, _options(line))


def _values(line: TypedLine, param: Param, kept: str, typed: str, stored: StoreNames) -> Completions:
    if param.metavar == "PACK" or (line.name, param.metavar) in (("pack-unload", "NAME"), ("pack-load", "NAME")):
        offer = _matching(kept, typed, stored.packs(line.run if param.metavar == "NAME" else ""))
        return offer if offer.words or param.kind != "path" else Completions("files", kept)
    if param.metavar == "PATCH":
        return _matching(kept, typed, stored.patches(line.run))
    if param.kind == "path":
        return Completions("folders" if param.metavar in _FOLDER_METAVARS else "files", kept)
    if param.from_file and typed.startswith("@"):
        return Completions("files", kept + "@")
    if param.parse is validate.run_name or param.metavar == "RUN":
        return Completions("words", kept, stored.runs(typed))
    if param.option == "--types":
        listed, comma, typed = typed.rpartition(",")
        unlisted = [name for name in (*TYPE_IDS, *stored.custom_types()) if name not in listed.split(",")]
        return _matching(kept + listed + comma, typed, dict.fromkeys(unlisted, ""))
    if param.metavar == "TYPE":
        built_in = [name for name in TYPE_IDS if line.name != "emit" or name not in RESERVED]
        return _matching(kept, typed, dict.fromkeys((*built_in, *stored.custom_types()), ""))
    if param.metavar == "TOPIC":
        from activegraph_cli.commands.topics import TOPICS

        return _matching(kept, typed, _commands() | dict.fromkeys(TOPICS, "A help topic."))
    choices = SHELLS if param.metavar == "SHELL" else param.metavar.split("|") if "|" in param.metavar else ()
    return _matching(kept, typed, dict.fromkeys(choices, ""))
