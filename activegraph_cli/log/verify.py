"""Checking a lineage against its own hashes, numbering and causes."""

from __future__ import annotations

from activegraph_cli.hashing import sha3
from activegraph_cli.log.model import CHAIN_START, LABEL_FIELDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run

    Links = tuple[bytes, ...]

FAULTS = {
    "gap": "is missing",
    "blob": "has lost its payload",
    "hash": "does not match its hash",
    "cause": "names a cause that is not before it",
    "chain": "breaks the hash chain, or has none",
    "digest": "and the events before it do not match the digest",
}


def writer_of(log: Log, run_id: str, seq: int) -> Run:
    """The run, or its nearest ancestor, that has a seq among its own. Reading whole lineages would be quadratic."""
    while (run := log.runs.get(run_id, alone=True)).own.after >= seq:
        run_id = log.runs.summary(run)["parent"]
    return run


def first_fault(
    log: Log, run: Run, progress: Callable[[int, int], None], chain: str, after: int = 0, seeds: Links = (CHAIN_START,)
) -> tuple[int, str] | None:
    """The (seq, kind) of the first fault past `after`, where the chain goes on from one of `seeds`.

    `chain` is "required", "optional" or "ignored". A broken chain is reported only if nothing else is wrong, since
    other faults break it too.
    """
    last_seq, links, broken_link = after, seeds, None
    head = log.events.head(run)
    for seq, type, caused_by, digest, link, filed_under, payload in log.events.stored(run, after):
        if seq != last_seq + 1:
            return last_seq + 1, "gap"
        last_seq = seq
        progress(seq, head)
        if not payload:
            return seq, "blob" if payload is None else "hash"
        is_linked = chain == "required" or (link and chain == "optional")
        if is_linked or filed_under or type in LABEL_FIELDS or digest:
            actual = sha3(payload)
            if ((digest or type in LABEL_FIELDS) and digest != actual) or (filed_under or actual) != actual:
                return seq, "hash"
            if is_linked and not any(sha3(previous + actual) == link for previous in links):
                broken_link = broken_link or (seq, "chain")
        # The Bash port chains only while AG_CHAIN is set, so a chain may start again after a break.
        links = (link,) if link else (links[0], CHAIN_START)
        if caused_by is not None and not 0 < caused_by < seq:
            return seq, "cause"
    if last_seq < run.own.after:
        return last_seq + 1, "gap"
    return broken_link
