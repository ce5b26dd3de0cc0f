"""A drawing as a Mermaid flowchart."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from activegraph_cli.pictures.diagram import COLOURS, Arrow

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from activegraph_cli.pictures.diagram import Part

# Mermaid's defaults for maxEdges and maxTextSize.
_MAX_EDGES = 500
_MAX_CHARS = 50_000
# A label is read as Mermaid, as Markdown and as HTML, so only what is plain in all three is left as it is.
_NOT_PLAIN = re.compile(
    r"""
    [^\w ,.?'/…-]
    | (?<![a-z])_ | _(?![a-z])  # emphasis
    | ^\W | ^\d+(?=\.)          # a list, or an indented block
    | (?<=direction)[ ]         # a statement, even between quotes
    | (?<=www)\.                # a link
    """,
    re.VERBOSE,
)
# Mermaid 11 acts on these pairs even as entities: maths, a line break, an icon, and its own marks for an entity.
_INSIDE_A_PAIR = re.compile(r"(?<=\$)(?=\$)|(?<=\\)(?=n)|(?<=:)(?=fa-)|(?<=\ufb02)(?=°)|(?<=¶)(?=ß)")
_WORD_JOINER = "\u2060"


def lines(parts: Iterable[Part], warn: Callable[[str], None]) -> Iterator[str]:
    edges = chars = 0
    for statement, is_edge in _statements(parts):
        edges += is_edge
        chars += len(statement) + 1
        yield statement
    if edges > _MAX_EDGES or chars > _MAX_CHARS:
        warn(
            f"by default Mermaid draws up to {_MAX_EDGES} edges and {_MAX_CHARS} characters, and this has {edges}"
            f" and {chars}; narrow it with --kind or --id, or use --format dot"
        )


def _statements(parts: Iterable[Part]) -> Iterator[tuple[str, bool]]:
    yield "flowchart LR", False
    classes: dict[str, str] = {}
    for part in parts:
        if isinstance(part, Arrow):
            yield f'  {part.src} -->|"{_quoted(part.label)}"| {part.dst}', True
            continue
        rows = [f"{_quoted(name)}: {_quoted(value)}" if name else _quoted(value) for name, value in part.fields]
        if part.colour is None:
            name, look = "missing", "fill:none,stroke:#64748b,stroke-dasharray:4"
        else:
            name, look = f"kind{part.colour}", "fill:{},stroke:{},color:#0f172a".format(*COLOURS[part.colour])
        classes[name] = look
        yield f'  {part.name}("{"<br>".join([_quoted(part.title), *rows])}"):::{name}', False
    for name, look in classes.items():
        yield f"  classDef {name} {look}", False


def _quoted(text: str) -> str:
    text = _INSIDE_A_PAIR.sub(_WORD_JOINER, text)
    return _NOT_PLAIN.sub(lambda found: "".join(f"#{ord(mark)};" for mark in found[0]), text)
