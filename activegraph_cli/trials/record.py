"""Trials as the parent's log has them: `trial.started`, again at each resume, and then `trial.completed`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from activegraph_cli.jsontext import raw_members
from activegraph_cli.log.model import END, TRIAL_COMPLETED, TRIAL_STARTED
from activegraph_cli.write.policy.patches import patches_of

if TYPE_CHECKING:
    from activegraph_cli.graph.changes import Fields
    from activegraph_cli.log.interface import Events
    from activegraph_cli.log.model import Run
    from activegraph_cli.trials.cases import Cases

_NOT_LISTED = ("request", "sketch")


@dataclass
class TrialRecord:
    """One trial in the log.

    `fields` are those of its events, as JSON text. `patch_status` is what has become of a promotion that was held.
    """

    first_seq: int
    last_seq: int = 0
    patch_status: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)

    def value(self, name: str) -> Any:
        return json.loads(self.fields.get(name, "null"))

    @property
    def is_complete(self) -> bool:
        return "verdict" in self.fields

    @property
    def was_taken(self) -> bool:
        return self.value("verdict") == "promoted" or self.patch_status == "applied"

    def described(self) -> Fields:
        shown = {name: value for name, value in self.fields.items() if name not in _NOT_LISTED}
        shown |= {"patch_status": self.patch_status} if self.patch_status else {}
        return {"verdict": "unfinished", "trial": None, "gate": None, "reason": None} | shown | {"seq": self.last_seq}


def records_of(events: Events, run: Run, until: int = END) -> list[TrialRecord]:
    found: dict[str, TrialRecord] = {}
    for event in events.read(run, 0, until, types=(TRIAL_STARTED, TRIAL_COMPLETED)):
        fields = raw_members(event.payload)
        record = found.setdefault(fields.get("trial", ""), TrialRecord(event.seq))
        record.fields |= fields
        record.last_seq = event.seq
    held = [record for record in found.values() if "patch" in record.fields]
    patches = patches_of(events, run) if held else {}
    for record in held:
        if patch := patches.get(str(record.value("patch"))):
            is_later = patch.settlement and patch.settlement.seq > until
            record.patch_status = "pending" if is_later else patch.status
    return list(found.values())


def looks_at(holdout: Cases, records: list[TrialRecord]) -> int:
    """How many trials have used these held-out cases since they last showed a significant gain that was promoted."""
    count = 0
    for record in records:
        if isinstance(figures := record.value("held_out"), dict) and holdout.overlaps(record.value("sketch") or []):
            count = 0 if figures.get("significant") and record.was_taken else count + 1
    return count
