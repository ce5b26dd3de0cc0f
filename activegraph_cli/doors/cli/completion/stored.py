"""The names that a store offers for completion. A missing, busy or damaged store offers none."""

from __future__ import annotations

import re
from contextlib import closing, suppress
from itertools import islice

from activegraph_cli.caller import Caller
from activegraph_cli.commands.declare import run_named
from activegraph_cli.errors import Error
from activegraph_cli.log import validate
from activegraph_cli.session import Session

_MAX_RUNS, _MAX_LOOKED_AT = 200, 5000
_PLAIN = re.compile(r"[\w.:/+-]+", re.ASCII)
_MAX_GOAL_CHARS = 60
_CUSTOM_TYPE_IDS = range(100, 10_000)


class StoreNames:
    """A reader of a store's names. It validates each again, since a shell puts them on the line unquoted."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder or None

    def _open(self) -> closing[Session]:
        # None of the user's settings: a bad one should not cost the answer, and a Tab should not wait for a lock.
        return closing(Session({"AG_BUSY_TIMEOUT_S": "0"}, Caller(), self._folder))

    def runs(self, start: str) -> dict[str, str]:
        """The newest ids that begin so, newest first, each with its status and goal, and then the names of runs."""
        from activegraph_cli.resume.run_names import keys_in

        ids, names = dict[str, str](), dict[str, str]()
        with suppress(Error, OSError), self._open() as session:
            for run in islice(session.log.runs.summaries(None, None, newest_first=True), _MAX_LOOKED_AT):
                goal = " ".join(str(run["goal"] or "")[:_MAX_GOAL_CHARS].split())
                text = f"{run['status']} {goal}".strip()
                if run["status"] != "purged":
                    ids[validate.run_id(run["run"])] = text
                    names = (
                        dict.fromkeys([validate.LAST, *filter(_PLAIN.fullmatch, keys_in(run["tags"]))], text) | names
                    )
        fitting = (
            [item for item in words.items() if item[0].startswith(start)]
            for words in (ids, dict(reversed(names.items())))
        )
        return {word: text for items in fitting for word, text in items[:_MAX_RUNS]}

    def patches(self, run: str) -> dict[str, str]:
        """The ids of a run's patches that wait, each with its reason."""
        from activegraph_cli.write.policy.patches import patches_of

        with suppress(Error, OSError), self._open() as session:
            found = patches_of(session.log.events, session.log.runs.get(run_named(session, run))).values()
            return {
                p.id: p.text("reason")[:_MAX_GOAL_CHARS] for p in found if not p.settlement and _PLAIN.fullmatch(p.id)
            }
        return {}

    def packs(self, run: str = "") -> dict[str, str]:
        """The names of a run's packs, or else those of the bundled and the installed ones."""
        from activegraph_cli.packformat.sources import bundled_folders
        from activegraph_cli.write.rules import rules_of

        names = [] if run else list(bundled_folders())
        with suppress(Error, OSError), self._open() as session:
            names += (
                rules_of(session, session.log.runs.get(run_named(session, run))).enabled
                if run
                else session.log.packs.newest()
            )
        return dict.fromkeys(filter(_PLAIN.fullmatch, names), "A pack.")

    def custom_types(self) -> list[str]:
        """The store's custom event types. Their numbers have no gaps, so the first without a name ends the list."""
        names: list[str] = []
        with suppress(Error, OSError), self._open() as session:
            types = session.sqlite_log().events.types
            for number in _CUSTOM_TYPE_IDS:
                names.append(validate.event_type(types[number]))  # noqa: PERF401 - those before the error count
        return names
