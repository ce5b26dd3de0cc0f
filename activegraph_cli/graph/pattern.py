"""The syntax of patterns: `(a:kind)-[:edge]->(b)<-[:edge]-(c)`, and of absent edges: `a-[:edge]->`."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError, quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

MAX_NODES = 200
_KIND_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_"


class Pattern:
    """A parsed pattern: a chain of variables, the edges that link them, and the edges that must be absent.

    `links[i]` is (edge kind, whether it points right) between `chain[i]` and `chain[i + 1]`.
    """

    def __init__(self, text: str, absent: Iterable[str] = ()) -> None:
        self.chain: list[str] = []
        self.kinds: dict[str, str | None] = {}  # by variable, in the order of their first use
        self.links: list[tuple[str, bool]] = []
        self.absent: list[tuple[str, str, bool]] = []  # variable, edge kind, whether it is outgoing
        reader = _PatternReader(text, "pattern")
        self._read_node(reader)
        while not reader.at_end():
            self.links.append(reader.link())
            self._read_node(reader)
        for edges in absent:
            self._read_absent(_PatternReader(edges, "absent"))

    def _read_node(self, reader: _PatternReader) -> None:
        reader.expect("(")
        if len(self.chain) == MAX_NODES:
            raise reader.fault(f"a pattern has at most {MAX_NODES} nodes")
        variable = reader.variable()
        # SQL, and so --where, could not tell them apart.
        if variable not in self.kinds and variable.lower() in map(str.lower, self.kinds):
            raise reader.fault(f"{variable} differs from another variable only in case", len(variable))
        kind = known = self.kinds.get(variable)
        if reader.accept(":"):
            kind = reader.word("a kind in lower case", _KIND_CHARACTERS.__contains__)
            if known not in (None, kind):
                raise reader.fault(f"{variable} is already a {known}", len(kind))
        reader.expect(")")
        self.kinds[variable] = kind
        self.chain.append(variable)

    def _read_absent(self, reader: _PatternReader) -> None:
        while True:
            variable = reader.variable()
            if variable not in self.kinds:
                raise reader.fault(f"the pattern has no variable {variable}", len(variable))
            self.absent.append((variable, *reader.link()))
            if reader.at_end():
                return
            reader.expect(",")


class _PatternReader:
    """A cursor over a pattern's text, whose errors point at the column."""

    def __init__(self, text: str, field: str) -> None:
        self._text = text
        self._field = field
        self._at = 0

    def at_end(self) -> bool:
        while self._text[self._at : self._at + 1].isspace():
            self._at += 1
        return self._at == len(self._text)

    def accept(self, token: str) -> bool:
        found = not self.at_end() and self._text.startswith(token, self._at)
        self._at += len(token) if found else 0
        return found

    def expect(self, token: str, wanted: str | None = None) -> None:
        if not self.accept(token):
            raise self._unexpected(wanted or f"'{token}'")

    def word(self, wanted: str, belongs: Callable[[str], bool]) -> str:
        self.at_end()
        start = self._at
        while self._at < len(self._text) and belongs(self._text[self._at]):
            self._at += 1
        if start == self._at:
            raise self._unexpected(wanted)
        return self._text[start : self._at]

    def variable(self) -> str:
        name = self.word("a variable", lambda mark: mark.isascii() and (mark.isalnum() or mark == "_"))
        if name[0].isdigit():
            raise self.fault("a variable cannot start with a digit", len(name))
        return name

    def link(self) -> tuple[str, bool]:
        points_right = not self.accept("<-")
        if points_right:
            self.expect("-", "'-[' or '<-['")
        self.expect("[")
        self.expect(":")
        kind = self.word("an edge kind", lambda mark: mark.isalnum() or mark in "_.:-/")
        self.expect("]")
        self.expect("->" if points_right else "-")
        return kind, points_right

    def fault(self, reason: str, back: int = 0) -> InvalidError:
        at = self._at - back
        start = max(0, at - 60)
        shown = "".join(mark if mark.isprintable() else " " for mark in self._text[start : at + 15])
        return InvalidError(f"{self._field}: column {at + 1}: {reason}", hint=f"{shown}\n{' ' * (at - start)}^")

    def _unexpected(self, wanted: str) -> InvalidError:
        found = "the end" if self.at_end() else quoted(self._text[self._at])
        return self.fault(f"expecting {wanted}, found {found}")
