"""The one time limit of a call, which its requests and the waits between them share.

It is apart from `transport.py` because `--via` needs it too, and should not wait for httpx2 to load.
"""

from __future__ import annotations

import time

from activegraph_cli.errors import BusyError

# What "no limit" comes to. Sockets and threads take no infinite timeout.
_LONGEST_S = 1e6


class Deadline:
    """The moment by which a call must be over. A timeout of 0 is no limit."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = min(timeout_s or _LONGEST_S, _LONGEST_S)
        self._ends_at = time.monotonic() + self._timeout_s

    def left_s(self) -> float:
        return max(0.0, self._ends_at - time.monotonic())

    def missed(self, who: str) -> BusyError:
        return BusyError(f"{who}: timed out after {self._timeout_s:g} s")
