"""Checking a lineage against its own hashes, numbering and causes."""

from __future__ import annotations

from activegraph_cli.hashing import sha3
from activegraph_cli.log.model import CHAIN_START, LABEL_FIELDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run

FAULTS = {
    "gap": "is missing",
    "blob": "has lost its payload",
    "hash": "does not match its hash",
    "cause": "names a cause that is not before it",
    "chain": "breaks the hash chain, or has none",
}


def first_fault(log: Log, run: Run, check_chain: bool, progress: Callable[[int, int], None]) -> tuple[int, str] | None:
    """(seq, kind). A broken chain is reported only if nothing else is wrong, since other faults break it too."""
    last_seq, link, broken_link = 0, CHAIN_START, None
    head = log.events.head(run)
    for seq, type, caused_by, digest, chain, filed_under, payload in log.events.stored(run):
        if seq != last_seq + 1:
            return last_seq + 1, "gap"
        last_seq = seq
        progress(seq, head)
        if not payload:
            return seq, "blob" if payload is None else "hash"
        if check_chain or filed_under or type in LABEL_FIELDS or digest:
            actual = sha3(payload)
            if ((digest or type in LABEL_FIELDS) and digest != actual) or (filed_under or actual) != actual:
                return seq, "hash"
            if check_chain and broken_link is None:
                link = sha3(link + actual)
                broken_link = None if link == chain else (seq, "chain")
        if caused_by is not None and not 0 < caused_by < seq:
            return seq, "cause"
    if last_seq < run.own.after:
        return last_seq + 1, "gap"
    return broken_link
