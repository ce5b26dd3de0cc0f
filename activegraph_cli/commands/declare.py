"""What a command's declaration is made of, and how a door calls it."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.log import shapes
from activegraph_cli.settings import one_of, whole

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, TypeAlias

    from activegraph_cli.runtime.session import Session

    # One object; or a list, as lines of JSON; or text.
    Result: TypeAlias = "dict[str, object] | Iterable[str] | Text"
    Function: TypeAlias = Callable[..., Result]

# In a list: nothing more for now, so the door should pass on what it has.
PAUSE = ""
DECLARED: dict[str, Command] = {}


class Text:
    """Whole lines, in one piece or in many, without the last line end of each piece."""

    def __init__(self, text: str | Iterable[str]) -> None:
        self.pieces = (text,) if isinstance(text, str) else text


NOTHING = Text(())


class Param:
    """
    `spelling` is "--option METAVAR", "--flag", "ARGUMENT", or "-- REST". `parse` checks one value, given as text.
    `kind` is the value's JSON type, for doors that have types. `setting` names the setting that stands in for it.
    """

    def __init__(
        self,
        spelling: str,
        help: str,
        parse: Callable[[str], object] = str,
        *,
        kind: str = "string",
        name: str | None = None,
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
        self.is_flag = bool(self.option) and not metavar
        self.metavar = metavar or first
        self.name = name or (self.option or self.metavar).strip("-.").lower().replace("-", "_")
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

    def value(self, given: Any, session: Session) -> object:
        if given is None and self.setting:
            given = str(getattr(session.settings, self.setting) or "") or None
        if self.is_flag:
            return bool(given)
        if self.repeats:
            return [self._checked(item) for item in given or ()]
        if given is None and self.required:
            hint = f"give it, or set AG_{self.setting.upper()}" if self.setting else None
            raise InvalidError(f"{self.label} is missing", hint=hint)
        return self.default if given is None else self._checked(given)

    def _checked(self, text: str) -> object:
        try:
            return self.parse(text)
        except ValueError as expected:
            raise InvalidError(f"{self.label} must be {expected}, not {quoted(text)}") from None


def number(spelling: str, help: str, low: int = 0, high: int = 1 << 62, **more: Any) -> Param:
    return Param(spelling, help, whole(low, high), kind="integer", **more)


def choice(option: str, choices: str, help: str, **more: Any) -> Param:
    return Param(f"{option} {choices}", help, one_of(*choices.split("|")), **more)


def run_option(help: str = "The run. The default is AG_RUN.") -> Param:
    return Param("--run RUN", help, shapes.run_id, required=True, setting="run")


class Command:
    """The function's docstring is the help: its first line the summary, and the rest the details."""

    def __init__(
        self, name: str, function: Function, params: tuple[Param, ...], example: str, reads_store: bool
    ) -> None:
        self.name = name
        self.function = function
        self.params = params
        self.example = example
        self.reads_store = reads_store

    @property
    def summary(self) -> str:
        return (self.function.__doc__ or "").strip().partition("\n")[0]

    def call(self, session: Session, given: Mapping[str, object]) -> Result:
        """`given` holds text, or a list of texts, or True for a flag, by parameter name."""
        values = {param.name: param.value(given.get(param.name), session) for param in self.params}
        if self.reads_store and not session.store().exists:
            session.warn(f"there is no store in {session.folder}, so this is the answer of an empty one")
        return self.function(session, **values)


def command(name: str, *params: Param, example: str, reads_store: bool = False) -> Callable[[Function], Function]:
    """`reads_store` marks a command that creates no store. In `example`, $R, $B and $SEALED_RUN are runs."""

    def declare(function: Function) -> Function:
        DECLARED[name] = Command(name, function, params, example, reads_store)
        return function

    return declare
