"""Users' values as Rich text. None of it is ever read as markup or as an escape sequence."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType
from rich.text import Text

from activegraph_cli.doors.cli.console import console
from activegraph_cli.doors.cli.streams import printable
from activegraph_cli.errors import shortened
from activegraph_cli.jsontext import Pairs, Raw, dumps, parse

if TYPE_CHECKING:
    from activegraph_cli.doors.cli.streams import Streams

MAX_CELL_CHARS = 300


def show(streams: Streams, *drawings: RenderableType) -> None:
    screen = console()
    with screen.capture() as captured:
        for drawing in drawings:
            screen.print(drawing)
    streams.print(captured.get())


def record(line: str) -> dict[str, Any]:
    return dict(parse(line))


def records(items: list[Pairs]) -> list[dict[str, Any]]:
    return [dict(item) for item in items]


def as_json(value: object, style: str = "") -> Text:
    return cell(Raw(dumps(value)), style)


def cell(value: object, style: str = "") -> Text:
    """A string without its quotes, null as nothing, and anything else as JSON."""
    text = "" if value is None else value if isinstance(value, str) else dumps(value)
    return Text(printable(shortened(text, MAX_CELL_CHARS, "…")), style)


def moment(epoch_ms: str | None, form: str) -> str:
    return time.strftime(form, time.localtime(int(epoch_ms) / 1000)) if epoch_ms else ""
