"""The run ids and event types that a store offers for completion. A missing, busy or damaged store offers none."""

from __future__ import annotations

from collections import deque
from contextlib import closing, suppress

from activegraph_cli.caller import Caller
from activegraph_cli.errors import Error
from activegraph_cli.log import validate
from activegraph_cli.session import Session

_MAX_RUNS = 200
_MAX_GOAL_CHARS = 60
_CUSTOM_TYPE_IDS = range(100, 10_000)


class Stored:
    """A reader of a store's names. It validates each again, since a shell puts them on the line unquoted."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder or None

    def _open(self) -> closing[Session]:
        # None of the user's settings: a bad one should not cost the answer, and a Tab should not wait for a lock.
        return closing(Session({"AG_BUSY_TIMEOUT_S": "0"}, Caller(), self._folder))

    def runs(self, start: str) -> dict[str, str]:
        """The newest ids that begin so, newest first, each with its status and goal."""
        newest: deque[tuple[str, str]] = deque(maxlen=_MAX_RUNS)
        with suppress(Error, OSError), self._open() as session:
            for run in session.log.runs.summaries(None, None):
                if run["status"] != "purged" and str(run["run"]).startswith(start):
                    goal = " ".join(str(run["goal"] or "")[:_MAX_GOAL_CHARS].split())
                    newest.append((validate.run_id(str(run["run"])), f"{run['status']} {goal}".strip()))
        return dict(reversed(newest))

    def custom_types(self) -> list[str]:
        """The store's custom event types. Their numbers have no gaps, so the first without a name ends the list."""
        names: list[str] = []
        with suppress(Error, OSError), self._open() as session:
            types = session.sqlite_log().events.types
            for number in _CUSTOM_TYPE_IDS:
                names.append(validate.event_type(types[number]))  # noqa: PERF401 - those before the error count
        return names
