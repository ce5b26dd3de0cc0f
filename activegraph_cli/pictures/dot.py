"""A drawing in Graphviz's language."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.pictures.diagram import COLOURS, Arrow

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.pictures.diagram import Box, Part

# Graphviz expands entities, and escapes such as \N, in plain labels too.
_QUOTED = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "<": "&lt;", ">": "&gt;"})


def lines(parts: Iterable[Part]) -> Iterator[str]:
    yield "digraph {"
    yield "  rankdir=LR"
    yield '  node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11, margin="0.15,0.08"]'
    yield '  edge [color="#64748b", fontname=Helvetica, fontsize=10]'
    for part in parts:
        if isinstance(part, Arrow):
            yield f'  {part.src} -> {part.dst} [label="{part.label.translate(_QUOTED)}"]'
        else:
            yield _box(part)
    yield "}"


def _box(box: Box) -> str:
    rows = [box.title, *(f"{name}: {value}" if name else value for name, value in box.fields)]
    label = "".join(row.translate(_QUOTED) + "\\l" for row in rows)
    look = 'style="rounded,dashed"' if box.colour is None else 'fillcolor="{}", color="{}"'.format(*COLOURS[box.colour])
    return f'  {box.name} [label="{label}", {look}]'
