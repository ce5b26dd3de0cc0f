"""All that the layers above may ask of a back end. Only type checkers import this."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from activegraph_cli.log.draft import Draft
from activegraph_cli.log.erased_key import ErasedKey
from activegraph_cli.log.model import END, Event, Run
from activegraph_cli.log.run_record import RunRecord
from activegraph_cli.log.usage import Usage

# seq, type, actor, caused_by, idem, hash, chain, the hash that the payload is filed under, ctx with its checksum, and
# the payload. The last two are empty if they are no JSON.
StoredRow: TypeAlias = tuple[
    int, str, str, int | None, str | None, bytes | None, bytes | None, bytes | None, bytes | None, bytes | None
]
# name, event type, pattern, where, absent, argv as JSON, enabled
BehaviorRow: TypeAlias = tuple[str, str, str, str, str, str, int]
# An entry of a snapshot: its seq, a label that orders those at one seq, and its text
SnapshotRow: TypeAlias = tuple[int, str, str]


class Writer(Protocol):
    """One write transaction on one run. Its look-ups see the rows added so far."""

    status: str
    last_seq: int
    chain: bytes | None

    def add(
        self,
        seq: int,
        draft: Draft,
        caused_by: int | None,
        payload: str,
        digest: bytes | None,
        req_hash: bytes | None,
        chain: bytes | None,
        index_entry: tuple[str, int] | None,
    ) -> None:
        """The arguments after `draft` overrule it. `index_entry` is the event's (kind, n) in the id index."""

    def event(self, seq: int) -> Event: ...

    def has_any(self, types: Collection[str], after: int) -> bool:
        """Whether the lineage has an event of one of these types past that seq."""

    def hash_at(self, seq: int) -> bytes | None: ...

    def seq_of_idem(self, key: str, inherited: bool) -> int | None:
        """Among the run's own events, or with `inherited` among its lineage's."""

    def highest_ordinal(self, kind: str) -> int: ...

    def newest_indexed(self, kind: str, n: int) -> tuple[int, str] | None:
        """The seq and type of the lineage's newest event at that place in the id index."""

    def read(self, after: int, types: Collection[str]) -> Iterator[Event]: ...


class Runs(Protocol):
    """A store's list of runs."""

    def get(self, run_id: str, alone: bool = False) -> Run:
        """Raises NotFoundError for an unknown run, and its subclass PurgedError for a purged one.

        A run `alone` has only its own events, and costs the same however many ancestors it has.
        """

    def status(self, run: Run) -> str: ...

    def labels(self, run: Run) -> tuple[str, str]:
        """Its goal, and its tags as JSON."""

    def notes(self, rid: int) -> str | None:
        """The text that `set_notes` was last given for the run."""

    def set_notes(self, rid: int, text: str) -> None:
        """Keep a text with the run, outside its events. Erasing the run removes it, and a purged run takes none."""

    def live_with_note(self, text: str) -> list[str]:
        """The ids of the runs that are listed as live and whose notes hold this text, newest first."""

    def summaries(self, status: str | None, tag: str | None, newest_first: bool = False) -> Iterator[dict[str, Any]]:
        """What `RunRecord.summary` gives of each run, in the order in which they were started.

        That of an archived run also has `cost_usd`, so that listing runs fetches nothing.
        """

    def require_key_intact(self, tag: str, digest: str) -> None:
        """Raise DamagedError if `summaries` could miss a run that was given this key. `digest` is its `key_digest`."""

    def erased_key(self, digest: str) -> ErasedKey | None:
        """What is remembered of the key with this `key_digest`. It costs the same however many there are."""

    def erased_keys(self) -> list[ErasedKey]: ...

    def remember_keys(self, keys: Collection[ErasedKey]) -> None:
        """A key that is remembered already stays as it is."""

    def forget_keys(self, keys: Collection[ErasedKey]) -> None: ...

    def summary(self, run: Run) -> dict[str, Any]: ...

    def start(
        self, goal: str, tags: str, env: str, write_first_event: Callable[[Run], object], run_id: str | None = None
    ) -> Run:
        """Start a run, which gets `run_id` if that is free."""

    def fork(
        self, parent: Run, seq: int, goal: str, tags: str, env: str, chain_seed: bytes | None, close_parent: bool
    ) -> Run: ...

    def entries(self) -> Iterator[RunRecord]:
        """The record of every run, parents first."""

    def adopt(self, entry: RunRecord) -> None:
        """Add another store's run to the list unchanged, unless its id is here already."""

    def close(self, run: Run, status: str, ended_ms: int) -> None:
        """End a live run without an event."""

    def record_end(self, run: Run) -> None:
        """Bring the list of runs in line with the run's `run.ended`."""


class Events(Protocol):
    """The read side of a store's events."""

    def head(self, run: Run) -> int: ...

    def read(
        self, run: Run, after: int = 0, until: int = END, types: Collection[str] | None = None, actor: str | None = None
    ) -> Iterator[Event]:
        """Events in order, up to the head as it is now. No transaction is held between pages."""

    def pages(
        self, run: Run, after: int = 0, until: int = END, types: Collection[str] | None = None, actor: str | None = None
    ) -> Iterator[list[Event]]:
        """The events that `read` gives, in lists that are not empty and take bounded memory."""

    def at(self, run: Run, seq: int) -> Event: ...

    def last(self, run: Run, types: Collection[str]) -> int:
        """The seq of the lineage's newest event of one of these types, or 0."""

    def cost(self, run: Run, after: int, until: int) -> float:
        """The dollars that these events of the lineage give in their ctx."""

    def time_at(self, rid: int, segment: int, seq: int) -> int | None: ...

    def stored(self, run: Run, after: int, until: int) -> Iterator[StoredRow]:
        """The lineage as it lies in the store, damage included."""

    def first_misindexed(self, run: Run, after: int, until: int) -> int | None:
        """The first of these seqs at which the events and the indexes that find them disagree, as only damage can."""

    def fields(self, run: Run, until: int, with_values: bool = True) -> Iterator[tuple[Any, ...]]:
        """Of each event: seq, type, actor, caused_by, ts_ms, idem, model, tool, hash, req_hash, chain, ctx, payload.

        Unless `with_values` is set, the payload of a large value's chunk is given as {}.
        """

    def responses_to(self, run: Run, requests: Collection[Event]) -> dict[int, int]:
        """Map each request's seq to a response's: the one that it caused, or else the next with its hash, or else the
        first.
        """

    def responses(self, run: Run, req_hash: bytes, after: int = 0, without_failures: bool = False) -> Iterator[Event]:
        """The lineage's responses to a request, newest first, each checked against its hash.

        `without_failures` leaves out, at little cost, most of those whose `exit` is not 0 and that have no `ok_exit`.
        """

    def cached_response(self, digest: bytes, by_request: bool) -> Event | None: ...


class Behaviors(Protocol):
    """The behaviours that are registered in a store."""

    def rows(self) -> list[BehaviorRow]: ...

    def put(self, row: BehaviorRow, trusted: bool = True) -> None: ...

    def trusts(self, row: BehaviorRow) -> bool:
        """Whether it was registered on this host, and so may be started here."""

    def remove(self, name: str | None) -> int:
        """Remove one behaviour, or all. Returns how many went."""


class InstalledPacks(Protocol):
    """The packs that the operator has installed, by content hash."""

    def put(self, name: str, content_hash: str, files: Mapping[str, bytes]) -> None: ...

    def paths(self, content_hash: str) -> list[str]:
        """The paths of a pack's files, or none if it is not installed."""

    def read(self, content_hash: str, path: str) -> bytes: ...

    def hashes(self) -> list[str]: ...

    def newest(self) -> dict[str, str]:
        """By name, the hash that was put last."""

    def trust(self, digest: str) -> None:
        """Note that the operator has given a command as a pack's setting."""

    def trusts(self, digest: str) -> bool: ...


class Snapshots(Protocol):
    """What runs keep of folders, outside their events: contents by name, which all runs share, and entries."""

    def put(self, rid: int, contents: Mapping[str, bytes], entries: Collection[SnapshotRow] = ()) -> None:
        """Add the contents that the store lacks, have the run hold them all, and add entries, in one transaction.

        Erasing the run removes its entries, and the contents that no other run holds. A purged run takes none.
        """

    def content(self, name: str) -> bytes:
        """What was put under this name, or nothing."""

    def holds(self, rid: int, name: str) -> bool: ...

    def held(self, rid: int) -> list[str]: ...

    def entries(self, rid: int, first_seq: int, last_seq: int, newest_first: bool = False) -> Iterator[SnapshotRow]:
        """A run's own, read as they are asked for."""


class Log(Protocol):
    """A store's log, on either back end."""

    exists: bool
    # Whether other hosts write to it.
    is_shared: bool

    @property
    def runs(self) -> Runs: ...

    @property
    def events(self) -> Events: ...

    @property
    def behaviors(self) -> Behaviors: ...

    @property
    def packs(self) -> InstalledPacks: ...

    @property
    def snapshots(self) -> Snapshots: ...

    @property
    def identity(self) -> str: ...

    def write(
        self,
        run: Run,
        types: set[str],
        actors: set[str],
        work: Callable[[Writer], None],
        durable: bool,
        is_single: bool = False,
    ) -> None:
        """Store all that `work` adds, or nothing if it raises. It may be called from another thread.

        Work that `is_single` adds one event at most, and may be called a second time in the place of the first.
        """

    def preview(self, run: Run) -> Writer:
        """A writer's look-ups, with no lock and no `add`."""

    def sync(self, run: Run) -> None:
        """Make what was written to the run without `durable` as durable as the rest."""

    def pauses(self, timeout_s: float | None) -> Iterator[None]:
        """Yields at once, and then whenever it is worth looking for new events, until the time is up."""

    def lease(self, run: Run, job: str) -> AbstractContextManager[object]:
        """A lock that keeps any other process or thread with the same job, such as `react`, off the run."""

    def renew_leases(self) -> bool | None:
        """If the leases were lost with a connection that can now be made again: whether they were all still free."""

    def is_leased(self, run: Run, job: str) -> bool: ...

    def call_lock(self, run: Run, request_seq: int) -> AbstractContextManager[object]:
        """A lock that says that a call is running. It goes when the process that holds it dies."""

    def is_call_locked(self, run: Run, request_seq: int) -> bool: ...

    def naming_runs(self) -> AbstractContextManager[object]:
        """A lock under which no other process starts a run."""

    def usage(self, run: Run | None) -> Usage: ...

    def after_erasures(self, forget: Callable[[], None]) -> None:
        """Call `forget`, which drops what this host has derived, if a run was erased since it last did."""

    def refresh(self) -> bool:
        """Notice what other processes have done to the store's files. False if it must be opened again."""

    def close(self) -> None: ...
