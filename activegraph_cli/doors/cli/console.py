"""The Rich console that tables, reports and the progress bar are drawn on."""

from __future__ import annotations

import os

from rich.console import Console


def console(stderr: bool = False) -> Console:
    # With NO_COLOR, Rich on its own would still send bold and dim.
    plain = bool(os.environ.get("NO_COLOR"))
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, color_system=None if plain else "auto")
