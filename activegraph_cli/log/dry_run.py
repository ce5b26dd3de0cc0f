"""An append that stores nothing, and shows each event as it would be: with its seq, its id and its names resolved."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.log.model import Event

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator

    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.interface import Writer


class Placed(NamedTuple):
    """An event as it would be stored. `minted` is a creation's new id, which is in `payload` but not in the draft's."""

    seq: int
    draft: Draft
    caused_by: int | None
    payload: str
    req_hash: bytes | None
    minted: str | None


class DryRun:
    """A `Writer` that passes each event to `see` and stores nothing. A draft whose idem key is used is not passed."""

    def __init__(self, stored: Writer, see: Callable[[Placed], None]) -> None:
        self._stored = stored
        self._see = see
        self._keys: dict[str, int] = {}
        self._keyed: dict[int, Event] = {}
        self.status, self.last_seq = stored.status, stored.last_seq
        self.chain: bytes | None = None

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
        if draft.idem:
            self._keys[draft.idem] = seq
            self._keyed[seq] = Event(seq, draft.type, draft.actor, caused_by, payload, None, digest, req_hash, None, 0)
        minted = None
        if draft.type == "object.created" and not draft.ids and index_entry:
            minted = f"{index_entry[0]}#{index_entry[1]}"
        self._see(Placed(seq, draft, caused_by, payload, req_hash, minted))

    def event(self, seq: int) -> Event:
        return self._keyed.get(seq) or self._stored.event(seq)

    def has_any(self, types: Collection[str], after: int) -> bool:
        return self._stored.has_any(types, after)

    def hash_at(self, seq: int) -> bytes | None:
        return self._stored.hash_at(seq) if seq <= self.last_seq else None

    def seq_of_idem(self, key: str, inherited: bool) -> int | None:
        return self._keys.get(key) or self._stored.seq_of_idem(key, inherited)

    def highest_ordinal(self, kind: str) -> int:
        return self._stored.highest_ordinal(kind)

    def newest_indexed(self, kind: str, n: int) -> tuple[int, str] | None:
        return self._stored.newest_indexed(kind, n)

    def read(self, after: int, types: Collection[str]) -> Iterator[Event]:
        return self._stored.read(after, types)
