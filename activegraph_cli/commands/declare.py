"""What a command's declaration is made of, and how a door calls it."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.log import validate
from activegraph_cli.redaction.names import FINDABLE
from activegraph_cli.settings import one_of, whole

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, TypeAlias

    from activegraph_cli.session import Session

    # One object; or a list, as lines of JSON; or text; or a status; or a door to open.
    Result: TypeAlias = "dict[str, object] | Iterable[str] | Text | Exit | Handover"
    Function: TypeAlias = Callable[..., Result]

# In a list: nothing more for now, so the door should pass on what it has.
PAUSE = ""
DECLARED: dict[str, Command] = {}

# Sets of doors. The command line offers every command, and "shell" means the shell library's resident process.
ARGV = ("cli", "shell")
LOCAL = (*ARGV, "python")
WITH_RPC = (*LOCAL, "rpc")
EVERY_DOOR = (*WITH_RPC, "mcp")


class Text:
    """A result that is plain text: whole lines, in one piece or in many, without the last line end of each piece."""

    def __init__(self, text: str | Iterable[str]) -> None:
        self.pieces = (text,) if isinstance(text, str) else text


NOTHING = Text(())


class Exit:
    """A result that is only an exit status, of a command that has passed another program's output on.

    `stderr` is the end of what that program wrote there, if it failed.
    """

    def __init__(self, status: int, stderr: str = "") -> None:
        self.status = status
        self.stderr = stderr


class Handover:
    """A result that leaves the rest to a door: the command line calls `enter(session, **options)` in `doors.DOOR`."""

    def __init__(self, door: str, **options: object) -> None:
        self.door = door
        self.options = options


class Param:
    """One option or argument of a command.

    `spelling` is "--option METAVAR", "--flag", "ARGUMENT", or "-- REST". `short` is a second spelling of an option,
    such as "-o". `parse` checks one value, given as text. `setting` names the setting that supplies its default.

    `doors` are the doors that accept it. In those that take JSON, `field` is its name and `kind` its type.
    """

    def __init__(
        self,
        spelling: str,
        help: str,
        parse: Callable[[str], object] = str,
        *,
        kind: str = "string",
        short: str | None = None,
        name: str | None = None,
        field: str | None = None,
        doors: tuple[str, ...] = EVERY_DOOR,
        default: object = None,
        required: bool = False,
        repeats: bool = False,
        setting: str | None = None,
        from_file: bool = False,
    ) -> None:
        first, _, metavar = spelling.partition(" ")
        self.spelling = spelling
        self.is_rest = first == "--"
        self.option = first if first.startswith("--") and not self.is_rest else None
        self.short = short
        self.is_flag = bool(self.option) and not metavar
        self.metavar = metavar or first
        self.name = name or (self.option or self.metavar).strip("-.").lower().replace("-", "_")
        self.field = field or self.name
        self.doors = doors
        self.help = help
        self.parse = parse
        self.kind = "boolean" if self.is_flag else kind
        self.repeats = repeats or self.is_rest
        self.default = False if self.is_flag else default
        self.required = required
        self.setting = setting
        # The value may also be - for standard input, or @FILE.
        self.from_file = from_file

    @property
    def label(self) -> str:
        return self.option or self.metavar

    @property
    def options(self) -> list[str]:
        """Each word that names it on a command line."""
        return [word for word in (self.option, self.short) if word]

    def value(self, given: Any, session: Session, door: str) -> object:
        if given is None and not (self.setting or self.required or self.repeats):
            return self.default
        label = self.label if door in ARGV else self.field
        if given is None and self.setting:
            given = str(getattr(session.settings, self.setting) or "") or None
        if self.is_flag:
            return bool(given)
        if self.repeats:
            return [self._checked(item, label) for item in given or ()]
        if given is None and self.required:
            hint = f"give it, or set AG_{self.setting.upper()}" if self.setting and door in LOCAL else None
            raise InvalidError(f"{label} is missing", hint=hint)
        if given is None:
            return self.default
        return run_named(session, given) if self.parse is validate.run_name else self._checked(given, label)

    def _checked(self, text: str, label: str) -> object:
        try:
            return self.parse(text)
        except ValueError as expected:
            raise InvalidError(f"{label} must be {expected}, not {quoted(text)}") from None


def run_named(session: Session, name: str) -> str:
    """The id of the run that a name stands for."""
    if validate.run_name(name).startswith("r"):
        return name
    from activegraph_cli.resume.run_names import id_of

    return id_of(session, name)


def number(spelling: str, help: str, low: int = 0, high: int = 1 << 62, **more: Any) -> Param:
    return Param(spelling, help, whole(low, high), kind="integer", **more)


def choice(option: str, choices: str, help: str, **more: Any) -> Param:
    return Param(f"{option} {choices}", help, one_of(*choices.split("|")), **more)


def run_option(help: str = "The run. The default is AG_RUN.") -> Param:
    return Param("--run RUN", help, validate.run_name, required=True, setting="run")


_WRITE_FILES = ("export", "report")
_TELL_OF_THE_PROGRAM = ("help", "version", "doctor", "completion", "shell")


class Command:
    """A command's declaration, which is used as a decorator of its function.

    The function's docstring is the help: its first line the summary, and the rest the details. In `example`, $R, $B and
    $SEALED_RUN are runs. `reads_store` marks a command that adds no event and creates no store. In doors that have
    fields, a list is the result's field `lists`, and the field `stdin` holds the lines of standard input.
    """

    function: Function

    def __init__(
        self,
        name: str,
        *params: Param,
        example: str,
        reads_store: bool = False,
        doors: tuple[str, ...] = ("cli",),
        lists: str = "",
        stdin: str | None = None,
    ) -> None:
        self.name = name
        self._params = params
        self.params = self.params_at("cli")
        self.example = example
        self.reads_store = reads_store
        self.doors = doors
        self.lists = lists
        self.stdin = stdin

    def __call__(self, function: Function) -> Function:
        self.function = function
        DECLARED[self.name] = self
        return function

    @property
    def summary(self) -> str:
        return (self.function.__doc__ or "").strip().partition("\n")[0]

    @property
    def _may_keep_text(self) -> bool:
        """Whether it may put text into the store, or from there into a file."""
        return self.name in _WRITE_FILES or not (self.reads_store or self.name in _TELL_OF_THE_PROGRAM)

    def params_at(self, door: str) -> list[Param]:
        return [param for param in self._params if door in param.doors]

    def call(self, session: Session, given: Mapping[str, object], door: str = "cli") -> Result:
        """Check the values and call the function. `given` holds text, a list of texts, or True, by parameter name."""
        result = self.function(session, **self.values(session, given, door))
        if self.reads_store and not session.log.exists:  # only now, since the command may refuse to go without one
            session.warn(f"there is no store in {session.folder}, so this is the answer of an empty one")
        return result

    def values(self, session: Session, given: Mapping[str, object], door: str) -> dict[str, Any]:
        values = {param.name: param.value(given.get(param.name), session, door) for param in self._params}
        if session.settings.too_short and self._may_keep_text:
            raise InvalidError(
                f"{session.settings.too_short[0]}, which AG_REDACT names, is too short to be told from ordinary text",
                hint=f"a secret needs {FINDABLE}; make it longer, or take it out of AG_REDACT",
            )
        return values


command = Command
