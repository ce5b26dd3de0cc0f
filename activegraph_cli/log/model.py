"""The log's basic types: event types, events, runs and their lineage."""

from __future__ import annotations

import os
import time

from activegraph_cli.errors import Error, InvalidError, NotFoundError
from activegraph_cli.jsontext import quote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

TYPE_IDS = {
    "run.started": 1,
    "run.ended": 2,
    "pack.loaded": 3,
    "goal.created": 4,
    "llm.requested": 6,
    "llm.responded": 7,
    "tool.requested": 8,
    "tool.responded": 9,
    "object.created": 10,
    "object.updated": 11,
    "relation.created": 12,
    "behavior.started": 13,
    "behavior.completed": 14,
    "frame.opened": 15,
    "frame.closed": 16,
    "finding.recorded": 17,
    "object.removed": 18,
    "object.replaced": 19,
    "relation.removed": 20,
    "pack.enabled": 21,
    "pack.disabled": 22,
    "budget.set": 23,
    "budget.exhausted": 24,
    "patch.proposed": 25,
    "patch.applied": 26,
    "patch.rejected": 27,
    "promote.applied": 28,
    "trial.started": 29,
    "trial.completed": 30,
    "trial.applied": 31,
    "trial.scored": 32,
    "value.stored": 33,
    "approval.required": 34,
    "budget.charged": 35,
}
# From this number up, a catalog lists a type only once it is used. So the catalog shows when a store has no packs.
FIRST_UNLISTED_TID = 21
RESERVED = frozenset(
    name
    for name, tid in TYPE_IDS.items()
    if name.startswith(("run.", "behavior.", "frame.")) or tid >= FIRST_UNLISTED_TID
)
# The names of the tools that `exec --approve` holds.
APPROVAL_REQUIRED = "approval.required"
# What a fork has spent on the run's behalf, as that of an eval command does.
CHARGED = "budget.charged"
# These decide what a run allows.
RULE_TYPES = ("pack.enabled", "pack.disabled", "budget.set", APPROVAL_REQUIRED)
PATCH_TYPES = PROPOSED, APPLIED, REJECTED = ("patch.proposed", "patch.applied", "patch.rejected")
PROMOTED = "promote.applied"
# The first two are in a trial's parent. In its fork, the third goes before the change, and the scores follow.
TRIAL_STARTED, TRIAL_COMPLETED, TRIED, TRIAL_SCORED = (
    "trial.started",
    "trial.completed",
    "trial.applied",
    "trial.scored",
)
# A part of a call that is stored once: see `values`.
VALUE = "value.stored"
REQUESTS = ("llm.requested", "tool.requested")
RESPONSES = ("llm.responded", "tool.responded")
# Calls are hashed, and this field of their payload is indexed.
LABEL_FIELDS = {"llm.requested": "model", "llm.responded": "model", "tool.requested": "name", "tool.responded": "name"}
# The fields of a graph event's payload that hold the id of an object that should exist.
OBJECT_FIELDS = {
    "object.updated": ("id",),
    "object.replaced": ("id",),
    "object.removed": ("id",),
    "relation.created": ("src", "dst"),
    "relation.removed": ("src", "dst"),
}
GRAPH_TYPES = ("object.created", *OBJECT_FIELDS)
STATUSES = ("live", "done", "failed", "forked", "purged")
# The start of the idem keys that `exec` gives. No caller's key can hold a colon.
STEP_KEY_PREFIX = "step:"
# With a rid after it, the key of a run's notes in `config`.
NOTES_KEY = "~notes:"
CHAIN_START = bytes(32)
# Beyond any seq: where a run's own slice ends.
END = 1 << 62
_MAX_ID_DRAWS = 1000


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def new_run_ids(wanted: str | None) -> Iterator[str]:
    """Candidate ids for a new run, to be tried in turn until one is free."""
    if wanted:
        yield wanted
    for _ in range(_MAX_ID_DRAWS):
        yield f"r{now_ms() // 1000}-{os.urandom(2).hex()}"


def not_live(run: Run, status: str) -> Error:
    if status == "purged":
        return NotFoundError(f"run {run.id} was purged")
    return InvalidError(f"run {run.id} is not live: it is {status}", hint=f"`active-graph fork {run.id} SEQ` goes on")


def has_references(payload: str) -> bool:
    """Whether a call's payload may refer to values. Inside a string the quote would be escaped."""
    return '{"$' in payload


def at_work(job: str, run: Run) -> str:
    worker = {"react": "reactor", "judge": "writer"}.get(job, job)
    return f"another {worker} is at work on run {run.id}"


class Event:
    """A stored event. `payload` and `ctx` are compact JSON text."""

    __slots__ = ("actor", "caused_by", "chain", "ctx", "hash", "payload", "req_hash", "seq", "ts_ms", "type")

    def __init__(
        self,
        seq: int,
        type: str,
        actor: str,
        caused_by: int | None,
        payload: str,
        ctx: str | None,
        hash: bytes | None,
        req_hash: bytes | None,
        chain: bytes | None,
        ts_ms: int,
    ) -> None:
        self.seq = seq
        self.type = type
        self.actor = actor
        self.caused_by = caused_by
        self.payload = payload
        self.ctx = ctx
        self.hash = hash
        self.req_hash = req_hash
        self.chain = chain
        self.ts_ms = ts_ms

    def json(self) -> str:
        digest = f'"{self.hash.hex()}"' if self.hash else "null"
        return (
            f'{{"seq":{self.seq},"type":{quote(self.type)},"actor":{quote(self.actor)},'
            f'"caused_by":{self.caused_by or "null"},"payload":{self.payload},"ctx":{self.ctx or "null"},'
            f'"hash":{digest},"ts_ms":{self.ts_ms}}}'
        )


class Slice:
    """The events that one run adds to a lineage: those with `after` < seq <= `until`."""

    __slots__ = ("after", "rid", "run_id", "segment", "until")

    def __init__(self, rid: int, run_id: str, segment: int, after: int, until: int) -> None:
        self.rid = rid
        self.run_id = run_id
        self.segment = segment
        self.after = after
        self.until = until


class Run:
    """A run with its lineage, oldest slice first. Ancestors that add no event have no slice."""

    __slots__ = ("ancestors", "horizon", "id", "own", "rid", "slices")

    def __init__(self, family: list[tuple[int, str, int, int]]) -> None:
        """`family` is (rid, run id, segment, fork seq) for the run, its parent, and so on to the root."""
        self.slices: list[Slice] = []
        self.ancestors: dict[int, int] = {}  # rid -> the last of its seqs that this run sees
        until = END
        for rid, run_id, segment, fork_seq in family:
            if self.slices:
                self.ancestors[rid] = until
            if fork_seq < until:
                self.slices.append(Slice(rid, run_id, segment, fork_seq, until))
                until = fork_seq
        self.horizon = END  # reads take this for the head, if the run has gone past it
        self.own = self.slices[0]
        self.rid, self.id = self.own.rid, self.own.run_id
        self.slices.reverse()

    def slices_in(self, after: int, until: int) -> list[Slice]:
        return [
            Slice(part.rid, part.run_id, part.segment, max(part.after, after), min(part.until, until))
            for part in self.slices
            if max(part.after, after) < min(part.until, until)
        ]

    def shared_prefix(self, other: Run) -> int:
        """The last seq up to which both lineages are the same events."""
        shared = 0
        for mine, theirs in zip(self.slices, other.slices, strict=False):
            if mine.rid != theirs.rid:
                break
            shared = min(mine.until, theirs.until)
        return shared
