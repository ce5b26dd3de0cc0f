"""Trials as the parent's log has them: `trial.started`, again at each resume, and then `trial.completed`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from activegraph_cli.jsontext import members
from activegraph_cli.log.model import TRIAL_COMPLETED, TRIAL_STARTED

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.graph.changes import Fields
    from activegraph_cli.log.interface import Events
    from activegraph_cli.log.model import Run
    from activegraph_cli.trials.cases import Cases

_NOT_LISTED = ("request", "sketch")


@dataclass
class Record:
    """`fields` are those of its events, as text."""

    first_seq: int
    last_seq: int = 0
    fields: dict[str, Any] = field(default_factory=dict)

    def value(self, name: str) -> Any:
        return json.loads(self.fields.get(name, "null"))

    @property
    def is_complete(self) -> bool:
        return "verdict" in self.fields

    def described(self) -> Fields:
        shown = {name: value for name, value in self.fields.items() if name not in _NOT_LISTED}
        return {"verdict": "unfinished", "trial": None, "gate": None, "reason": None} | shown | {"seq": self.last_seq}


def records_of(events: Events, run: Run) -> list[Record]:
    found: dict[str, Record] = {}
    for event in events.read(run, types=(TRIAL_STARTED, TRIAL_COMPLETED)):
        fields = members(event.payload)
        record = found.setdefault(fields.get("trial", ""), Record(event.seq))
        record.fields |= fields
        record.last_seq = event.seq
    return list(found.values())


def listed(events: Events, run: Run) -> Iterator[Fields]:
    """One that was held also says what has become of its patch."""
    from activegraph_cli.runtime.policy.patches import patches_of

    patches = patches_of(events, run)
    for record in records_of(events, run):
        patch = patches.get(str(record.value("patch")))
        yield record.described() | ({"patch_status": patch.status} if patch else {})


def looks_at(holdout: Cases, records: list[Record]) -> int:
    """How often these cases have been asked since they last showed a significant gain."""
    count = 0
    for record in records:
        if isinstance(figures := record.value("held_out"), dict) and holdout.overlaps(record.value("sketch") or []):
            was_taken = figures.get("significant") and record.value("verdict") != "rejected"
            count = 0 if was_taken else count + 1
    return count
