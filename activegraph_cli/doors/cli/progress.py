"""A progress bar on stderr, which is erased when it stops."""

from __future__ import annotations

import time

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from activegraph_cli.doors.cli.console import console

_REDRAW_S = 0.1


class Meter:
    """A running progress bar, redrawn at most ten times a second."""

    def __init__(self) -> None:
        columns = (BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn())
        self._bar = Progress(
            *columns, console=console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
        )
        self._task = self._bar.add_task("", total=None)
        self._drawn_at = 0.0
        self._bar.start()

    def show(self, done: int, total: int | None) -> None:
        if (now := time.monotonic()) - self._drawn_at > _REDRAW_S:
            self._drawn_at = now
            label = f"{done:,}" if total is None else f"{done:,} of {total:,}"
            self._bar.update(self._task, completed=done, total=total, description=label, refresh=True)

    def stop(self) -> None:
        self._bar.stop()
