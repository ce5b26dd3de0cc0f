"""All that a store knows of a run, beside its events."""

from __future__ import annotations

from typing import NamedTuple

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import Raw


class RunRecord(NamedTuple):
    """One entry in a store's list of runs. `tags` and `env` are JSON text."""

    id: str
    parent: str | None
    fork_seq: int | None
    goal: str
    tags: str
    env: str
    status: str
    started_ms: int
    ended_ms: int | None
    chain_seed: bytes | None

    def summary(self, last_seq: int | None, last_ms: int | None) -> dict[str, object]:
        labels = {"run": self.id, "status": self.status, "goal": self.goal, "tags": Raw(self.tags)}
        place = {"parent": self.parent, "fork_seq": self.fork_seq, "last_seq": last_seq}
        times = {"started_ms": self.started_ms, "ended_ms": self.ended_ms}
        return {**labels, **place, **times, "last_activity_ms": max(self.started_ms, self.ended_ms or 0, last_ms or 0)}


def forks_in_the_way(run_id: str, forks: list[str]) -> None:
    """Raise if a run that is to be erased alone has forks."""
    if forks:
        named = ", ".join(forks[:5]) + (f" and {len(forks) - 5} more" if len(forks) > 5 else "")
        hint = f"purge them first, or use `active-graph purge --run {run_id} --with-forks`"
        raise InvalidError(f"run {run_id} has forks that need its events: {named}", hint=hint)
