"""Held patches, drawn for a reviewer. Nothing is shortened, since the reviewer approves what is shown."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rich.text import Text

from activegraph_cli.doors.cli.streams import printable
from activegraph_cli.doors.cli.terminal.cells import cell, record, records, show
from activegraph_cli.jsontext import dumps
from activegraph_cli.jsontext.compare import MISSING, differences

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.doors.cli.streams import Streams


def draw_patches(lines: Iterable[str], streams: Streams) -> None:
    show(streams, *([part for line in lines for part in patch_lines(record(line))] or [cell("(none)", "dim")]))


def patch_lines(patch: dict[str, Any]) -> Iterator[Text]:
    settler = dict(patch.get("settlement", ())).get("by")
    state = "stale" if patch.get("stale") else patch["status"] + (f" by {settler}" if settler else "")
    heading = (
        cell(patch["patch"], "bold"),
        f" of {patch['run']} ",
        cell(state, "red" if patch.get("stale") else "yellow"),
    )
    yield Text.assemble(
        *heading, ", asked by ", cell(patch["author"], "magenta"), ": ", printable(str(patch["reason"]))
    )
    for change in records(patch["diff"]):
        subject = change.get("id") or (f"{change['src']} → {change['dst']}" if "src" in change else "")
        yield Text(printable(f"  {change['action']} {change['kind']} {subject}".rstrip()))
        old = change.get("from", MISSING)
        new = next((change[part] for part in ("to", "request", "payload", "pack") if part in change), MISSING)
        for path, *values in differences(old, new):
            label = f"{path.removeprefix('$').removeprefix('.')}: ".removeprefix(": ")
            for sign, colour, value in zip("-+", ("red", "green"), values, strict=True):
                if value is not MISSING:
                    yield Text(printable(f"    {sign} {label}{dumps(value)}"), colour)
