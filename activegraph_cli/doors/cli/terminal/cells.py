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
STATE_STYLES = {
    **dict.fromkeys(("live", "hit", "promoted", "running", "ok"), "green"),
    **dict.fromkeys(("failed", "miss", "rejected", "stopped", "unanswered"), "red"),
    **dict.fromkeys(("forked", "held"), "yellow"),
    "purged": "dim",
}


def show(streams: Streams, *drawings: RenderableType) -> None:
    screen = console()
    with screen.capture() as captured:
        for drawing in drawings:
            screen.print(drawing, soft_wrap=isinstance(drawing, Text) and drawing.no_wrap is True)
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


def lasting(ms: str | int | None) -> str:
    if ms is None:
        return ""
    units = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000))
    unit, size = next(((unit, size) for unit, size in units if int(ms) >= size), ("ms", 1))
    return f"{int(ms) / size:.{int(int(ms) < 10 * size and size > 1)}f} {unit}"


def ago(epoch_ms: str) -> str:
    passed_ms = int(1000 * time.time()) - int(epoch_ms)
    return f"{lasting(passed_ms).replace('.0 ', ' ')} ago" if passed_ms >= 10_000 else "just now"


def dollars(usd: str | None) -> str:
    if usd is None:
        return ""
    digits = 6 if 0 < float(usd) < 0.001 else 4 if 0 < float(usd) < 1 else 2
    return f"${float(usd):.{digits}f}"
