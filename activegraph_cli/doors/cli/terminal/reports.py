"""Drawings of single results that are too long to read as one line of JSON, such as a diff."""

from __future__ import annotations

from os.path import commonprefix
from typing import TYPE_CHECKING, Any

from rich.text import Text
from rich.tree import Tree

from activegraph_cli.doors.cli.terminal.cells import as_json, cell, dollars, record, records, show
from activegraph_cli.doors.cli.terminal.lists import cells_of, table_of
from activegraph_cli.jsontext import Pairs, dumps
from activegraph_cli.jsontext.compare import MISSING, differences

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from rich.console import RenderableType

    from activegraph_cli.doors.cli.streams import Streams

_SIGNS = {"removed": ("-", "red"), "added": ("+", "green"), "changed": ("~", "yellow")}
_CAUSES_SHOWN = 6
_CONTEXT_CHARS = 30


def _diff(result: dict[str, Any]) -> Iterator[RenderableType]:
    yield Text.assemble(("--- ", "red"), result["a"], ("\n+++ ", "green"), result["b"])
    changes = [
        (change, item)
        for part in ("objects", "relations")
        for change in _SIGNS
        for item in records(dict(result[part])[change])
    ]
    for change, item in changes:
        sign, colour = _SIGNS[change]
        name = item.get("id") or f"{item['src']} -[:{item['kind']}]-> {item['dst']}"
        yield Text.assemble(cell(f"{sign} {name} ", colour), as_json(item["data"]) if "data" in item else "")
        if change == "changed":
            yield from (_changed_field(*found) for found in differences(item["from"], item["to"]))
    if not changes:
        yield cell("The graphs are the same. `diff --calls` compares the runs' calls.")
    for change, packs in result.get("packs", ()):
        sign, colour = _SIGNS[change]
        for pack in records(packs):
            yield cell(f"{sign} pack {pack['pack']} {pack.get('version', '')}", colour)
            if change == "changed":
                yield from (_changed_field(*found) for found in differences(pack["from"], pack["to"]))


def _changed_field(path: str, old: object, new: object) -> Text:
    label = cell(f"    {path.removeprefix('$').removeprefix('.') or 'data'}: ")
    if old is MISSING:
        return Text.assemble(label, ("+ ", "green"), as_json(new, "green"))
    if new is MISSING:
        return Text.assemble(label, ("- ", "red"), as_json(old, "red"))
    if type(old) is str and type(new) is str and (same := len(commonprefix([old, new]))) > 2 * _CONTEXT_CHARS:  # noqa: RUF071
        old, new = ("…" + text[same - _CONTEXT_CHARS :] for text in (old, new))
    return Text.assemble(label, as_json(old, "red"), " → ", as_json(new, "green"))


def _step(step: dict[str, Any]) -> Text:
    line = Text.assemble(
        (f"seq {step['seq']} ", "dim"), cell(step["type"], "cyan"), " by ", cell(step["actor"], "magenta")
    )
    return Text.assemble(line, " ", as_json(step["patch"])) if "patch" in step else line


def _explain(result: dict[str, Any]) -> Iterator[RenderableType]:
    node = dict(result["object"])
    state = cell("removed", "red") if result.get("removed") else as_json(node["data"])
    tree = Tree(Text.assemble(cell(node["id"], "bold"), f" version {node['version']} ", state), guide_style="dim")
    for change in records(result["history"]):
        branch, causes = tree.add(_step(change)), records(change["causes"])
        if approval := dict(change.get("approval", ())):
            asked = Text.assemble(cell(approval["patch"], "bold"), " asked by ", cell(approval["author"], "magenta"))
            branch.add(
                Text.assemble(asked, ", approved by ", cell(approval["by"], "magenta"), ": ", cell(approval["reason"]))
            )
        for cause in reversed(causes[-_CAUSES_SHOWN:]):
            branch = branch.add(Text.assemble("because of ", _step(cause)))
        if len(causes) > _CAUSES_SHOWN:
            branch.add(cell("and earlier causes, which --json lists", "dim"))
    yield tree
    if result["calls"]:
        yield Text("\nThe calls behind it:", "bold")
        rows = [
            {name: call[name] for name in ("seq", "name", "outcome", "link", "glimpse")}
            for call in records(result["calls"])
        ]
        yield table_of(list(map(cells_of, rows)), {})


def _summary(result: dict[str, Any]) -> Iterator[RenderableType]:
    """Plain fields as lines, and then each list of objects as a table."""
    tables = {
        name: rows for name, rows in result.items() if isinstance(rows, list) and rows and isinstance(rows[0], Pairs)
    }
    for name, value in result.items():
        if name == "unpriced":
            yield from [Text.assemble(("no price   ", "bold"), f"{value} of the calls, which the cost leaves out")] * (
                value != "0"
            )
        elif name not in tables and value != []:
            colour = {True: "green", False: "red"}[value] if name.endswith("ok") else ""
            text = ", ".join(f"{key} {cell(item)}" for key, item in value) if isinstance(value, Pairs) else value
            yield Text.assemble((f"{name.replace('_', ' '):<10} ", "bold"), cell(text, colour))
    for rows in tables.values():
        yield ""
        yield table_of([cells_of(_for_people(dict(row))) for row in rows], {})


def _for_people(row: dict[str, Any]) -> dict[str, Any]:
    """A model or a tool is shown with its calls, and not with its events, of which a call has two."""
    hidden = ("n", "dur_ms_min", "unpriced") if "calls" in row else ()
    shown = {
        name.replace("dur_ms", "ms").removesuffix("_usd"): value for name, value in row.items() if name not in hidden
    }
    return shown | ({"cost": dollars(shown["cost"])} if "cost" in shown else {})


def draw_report(command: str, result: dict[str, object], streams: Streams) -> None:
    drawing: Callable[[dict[str, Any]], Iterator[RenderableType]]
    drawing = {"diff": _diff, "explain": _explain}.get(command, _summary)
    if command in ("show", "calls") or (command == "diff" and "calls" in result):
        from activegraph_cli.doors.cli.terminal import inspection

        drawing = {"show": inspection.summary, "calls": inspection.call, "diff": inspection.comparison}[command]
    show(streams, *drawing(record(dumps(result))))
