"""A behaviour: what it subscribes to, and the program that it starts."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError, UnauthorizedError
from activegraph_cli.graph.match import Matcher
from activegraph_cli.jsontext import Raw, compact, dumps, parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.graph.view import View
    from activegraph_cli.log.interface import BehaviorRow
    from activegraph_cli.packformat.loaded import Loaded
    from activegraph_cli.packformat.model import Program

# The Bash port's table also allows '', for any event.
_SHAPE_TYPES = ("object.created", "relation.created", "")


class Behavior:
    """A behaviour of the store or of a pack, in the form of a row of the store's table.

    `absent` may hold several edges, with commas between them.
    """

    # Only a pack's behaviours have these.
    after = 0
    view: View | None = None
    loaded: Loaded | None = None
    program: Program | None = None

    def __init__(self, row: BehaviorRow) -> None:
        self.row = row
        self.name, self.on, self.pattern, self.where, self.absent, self._argv, self.enabled = row
        self.watches_shape = bool(self.pattern) and self.on in _SHAPE_TYPES
        # Everything that decides what the behaviour matches.
        self.definition = dumps([self.on, self.pattern, self.where, self.absent])

    @classmethod
    def new(
        cls, name: str, on: str, pattern: str | None, where: str | None, absent: list[str], argv: list[str]
    ) -> Behavior:
        """Make a behaviour from `behavior-add`'s options. The pattern is compiled, so that a mistake shows at once."""
        absent = [edges for edges in absent if edges]
        if not argv or not argv[0]:
            raise InvalidError("the body is missing", hint="put the program and its arguments after --")
        if pattern:
            Matcher(pattern, where, absent)
        elif where or absent:
            raise InvalidError("--where and --absent need --match")
        return cls((name, on, pattern or "", where or "", ", ".join(absent), dumps(argv), 1))

    @classmethod
    def of_pack(cls, loaded: Loaded, name: str) -> Behavior:
        spec = loaded.pack.behaviors[name]
        row = (f"{loaded.pack.name}.{name}", spec.on, spec.match, spec.where, ", ".join(spec.absent), "[]", 1)
        behavior = cls(row)
        behavior.after, behavior.view, behavior.loaded, behavior.program = spec.after, spec.view, loaded, spec.program
        return behavior

    @property
    def is_resident(self) -> bool:
        """Whether its body is a function or a prompt, and so runs in a worker."""
        return bool(self.program and not self.program.argv)

    @property
    def argv(self) -> list[str]:
        if self.loaded and self.program:
            return self.loaded.argv(self.program, "body")
        return [str(argument) for argument in parse(self._argv)]

    def matcher(self) -> Matcher | None:
        return Matcher(self.pattern, self.where, [self.absent] if self.absent else []) if self.pattern else None

    def refusal(self) -> UnauthorizedError:
        """The error for a behaviour that was registered on another host, with the command that registers it here."""
        import shlex

        options = {
            "--name": self.name,
            "--on": self.on,
            "--match": self.pattern,
            "--where": self.where,
            "--absent": self.absent,
        }
        words = [word for option, value in options.items() if value for word in (option, value)]
        line = shlex.join(["active-graph", "behavior-add", *words, "--", *self.argv])
        return UnauthorizedError(
            f"the behaviour {self.name} is not registered on this host; if you trust it, run: {line}"
        )

    def described(self) -> dict[str, object]:
        return {
            "behavior": self.name,
            "on": self.on,
            "match": self.pattern or None,
            "where": self.where or None,
            "absent": self.absent or None,
            "argv": Raw(compact(self._argv)),
            "enabled": bool(self.enabled),
        }
