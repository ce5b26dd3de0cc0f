"""Which runs another run needs, in order to be read or resumed."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.errors import PurgedError
from activegraph_cli.resume.run_names import keys_in
from activegraph_cli.steps.notes import Notes, notes_of

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.log.interface import Log

_ANCESTOR, _CHILD = "ancestor of a kept fork", "child of a kept run"


class Families:
    """The runs of a store that are not purged, parents first, and for each key the run that it names."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.runs = {entry.id: entry for entry in log.runs.entries() if entry.status != "purged"}
        self.run_of_key: dict[str, str] = {}
        for run in self.runs.values():
            for tag in keys_in(run.tags):
                if tag not in self.run_of_key or (run.parent and self._notes(run.id).took_key):
                    self.run_of_key[tag] = run.id

    def children_of(self, run_id: str) -> list[str]:
        """The runs that its script has started, and any fork that has taken the key of one since."""
        children = self._notes(run_id).children
        found = [*children.values(), *(self.run_of_key.get(name, "") for name in children)]
        return [child for child in found if child in self.runs]

    def below(self, run_id: str) -> set[str]:
        """Its children, and theirs."""
        found, waiting = set[str](), [run_id]
        while waiting:
            new = set(self.children_of(waiting.pop())) - found
            found |= new
            waiting += new
        return found

    def needed_by(self, kept: Iterable[str]) -> dict[str, tuple[str, str]]:
        """The other runs that these need, at any depth. Each comes with the reason, and the one that needs it."""
        waiting = [(run_id, run_id) for run_id in kept]
        seen = {run_id for run_id, _ in waiting}
        needed = {}
        for run_id, root in waiting:  # it grows by each run once at most
            relatives = [(self.runs[run_id].parent or "", _ANCESTOR)]
            relatives += [(child, _CHILD) for child in self.children_of(run_id)]
            for other, reason in relatives:
                if other in self.runs and other not in seen:
                    seen.add(other)
                    needed[other] = (reason, root)
                    waiting.append((other, root))
        return needed

    def _notes(self, run_id: str) -> Notes:
        with suppress(PurgedError):
            return notes_of(self._log, self._log.runs.get(run_id, alone=True))
        return Notes()
