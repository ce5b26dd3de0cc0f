"""Lists as tables, a page at a time, so that any length takes constant memory and a followed run shows at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rich import box
from rich.cells import cell_len
from rich.table import Table

from activegraph_cli.doors.cli.console import console
from activegraph_cli.doors.cli.terminal.cells import STATE_STYLES, ago, cell, dollars, lasting, moment, record, show
from activegraph_cli.errors import shortened
from activegraph_cli.jsontext import dumps

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from rich.text import Text

    from activegraph_cli.doors.cli.streams import Streams

_ROWS_PER_PAGE = 200
_NARROWEST_TEXT = 16
_WIDEST_FIXED = 28
_MAX_GOAL_CHARS = 100
_FILES_SHOWN = 3
_STYLES = {"type": "cyan", "id": "bold", "run": "bold", "behavior": "bold", "kind": "cyan", "actor": "magenta"}
# These take the width that is left, and wrap.
_TEXT_COLUMNS = (
    "payload",
    "data",
    "goal",
    "response",
    "match",
    "body",
    "objects",
    "row",
    "description",
    "settings",
    "glimpse",
)
# In a narrow terminal these columns are dropped, in this order.
_OPTIONAL_COLUMNS = ("time", "started", "last seq", "created by", "request hash", "actor", "cause")


def _event(row: dict[str, Any]) -> dict[str, object]:
    if "ts_ms" not in row:  # from `wait`
        return row
    shown = {"seq": row["seq"], "time": moment(row["ts_ms"], "%H:%M:%S"), "type": row["type"]}
    return shown | {"actor": row["actor"], "cause": row["caused_by"], "payload": row["payload"]}


def _run(row: dict[str, Any]) -> dict[str, object]:
    tags = [tag if isinstance(tag, str) else dumps(tag) for tag in row["tags"]]
    origin = f"(fork of {row['parent']} at {row['fork_seq']})" if row["parent"] else ""
    return {
        **{name: row[name] for name in ("run", "state", "last_seq")},
        "started": moment(row["started_ms"], "%Y-%m-%d %H:%M"),
        "active": ago(row["last_activity_ms"]),
        "cost": dollars(row["cost_usd"]),
        "goal": " ".join(
            filter(
                None,
                [*(f"[{tag}]" for tag in tags), shortened(" ".join(row["goal"].split()), _MAX_GOAL_CHARS, "…"), origin],
            )
        ),
    }


def _call(row: dict[str, Any]) -> dict[str, object]:
    shown = {
        "seq": row["seq"],
        "time": moment(row["ts_ms"], "%H:%M:%S"),
        "name": row["name"],
        "outcome": row["outcome"],
    }
    figures = {"took": lasting(row["dur_ms"]), "tokens": row["tokens"], "cost": dollars(row["cost_usd"])}
    glimpse = row["glimpse"]
    if paths := row.get("files"):
        more = int(row["files_changed"]) - len(paths[:_FILES_SHOWN])
        glimpse += f" [changed {', '.join(paths[:_FILES_SHOWN])}{f' and {more:,} more' if more else ''}]"
    return shown | figures | {"glimpse": glimpse}


def _behavior(row: dict[str, Any]) -> dict[str, object]:
    clauses = [row["match"], *(f"{name} {row[name]}" for name in ("where", "absent") if row[name])]
    name = row["behavior"] + ("" if row["enabled"] else " (off)")
    return {"behavior": name, "on": row["on"], "match": " ".join(filter(None, clauses)), "body": " ".join(row["argv"])}


def _match(row: dict[str, Any]) -> dict[str, object]:
    bound = {variable: dict(node) for variable, node in row["bind"]}
    return {"seq": row["seq"], "objects": [f"{name}: {n['id']} {dumps(n['data'])}" for name, n in bound.items()]}


def _node(row: dict[str, Any]) -> dict[str, object]:
    shown = {"id": row["id"], "version": row["version"], "created_by": row["created_by"], "seq": row["caused_seq"]}
    return shown | {"data": dumps(row["data"])}


def _edge(row: dict[str, Any]) -> dict[str, object]:
    return {**{name: row[name] for name in ("src", "kind", "dst")}, "seq": row["caused_seq"], "data": row.get("data")}


def _request(row: dict[str, Any]) -> dict[str, object]:
    return row | {"request_hash": (row["request_hash"] or "")[:12]}


def _pack(row: dict[str, Any]) -> dict[str, object]:
    shown = {"pack": row["pack"], "version": row["version"], "hash": row["hash"][:12]}
    return shown | {"description": row.get("description", "(not installed)"), "settings": dumps(row["settings"])}


def _trial(row: dict[str, Any]) -> dict[str, object]:
    figures = dict(row.get("held_out") or row.get("in_sample") or ())
    shown = {name: row.get(name) for name in ("trial", "verdict", "gate")}
    measured = {name: f"{float(figures[name]):.3g}" if figures else "" for name in ("baseline", "candidate", "p")}
    return shown | measured | {"description": ": ".join(filter(None, (row.get("label"), row["reason"])))}


# A row's layout is chosen by a field that only its kind of row has.
_LAYOUTS = {
    "glimpse": _call, "verdict": _trial, "payload": _event, "fork_seq": _run, "argv": _behavior,
    "bind": _match, "created_by": _node, "dst": _edge, "request_hash": _request, "pack": _pack,
}  # fmt: skip


def cells_of(row: dict[str, Any]) -> dict[str, Text]:
    shown = {}
    for name, value in row.items():
        if name == "objects":
            shown[name] = cell("").join([cell(line).append("\n") for line in value])[:-1]
        else:
            style = (
                STATE_STYLES.get(str(value), "")
                if name in ("status", "state", "outcome", "cache", "verdict")
                else _STYLES.get(name, "")
            )
            shown[name.replace("_", " ")] = cell(value, style)
    return shown


def _pages(lines: Iterable[str]) -> Iterator[list[dict[str, Text]]]:
    page: list[dict[str, Text]] = []
    for line in lines:
        if line:
            row = record(line)
            layout = next((layout for field, layout in _LAYOUTS.items() if field in row), None)
            page.append(cells_of(layout(row) if layout else row))
        if page and (not line or len(page) == _ROWS_PER_PAGE):
            yield page
            page = []
    if page:
        yield page


def table_of(page: list[dict[str, Text]], widths: dict[str, int], header: bool = True) -> Table:
    """A table of one page. `widths` carries over from page to page and only grows, so that their columns line up."""
    for row in page:
        for name, text in row.items():
            widest = max(map(cell_len, [name, *text.plain.split("\n")]))
            widths[name] = max(widths.get(name, 0), widest if name in _TEXT_COLUMNS else min(widest, _WIDEST_FIXED))
    names, room = list(widths), console().width

    def room_for_text() -> int:
        texts = sum(name in _TEXT_COLUMNS for name in names)
        return (room + 2 - sum(2 + (0 if name in _TEXT_COLUMNS else widths[name]) for name in names)) // max(texts, 1)

    for name in _OPTIONAL_COLUMNS:
        if name in names and room_for_text() < (_NARROWEST_TEXT if name in ("actor", "cause") else 2 * _NARROWEST_TEXT):
            names.remove(name)
    table = Table(box=box.SIMPLE_HEAD, show_header=header, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in names:
        width = max(min(widths[name], room_for_text()), 4) if name in _TEXT_COLUMNS else widths[name]
        table.add_column(cell(name), width=width, overflow="fold")
    for row in page:
        table.add_row(*(row.get(name, "") for name in names))
    return table


def draw_list(lines: Iterable[str], streams: Streams) -> None:
    widths: dict[str, int] = {}
    for n, page in enumerate(_pages(lines)):
        show(streams, table_of(page, widths, header=not n))
    if not widths:
        show(streams, cell("(none)", "dim"))
